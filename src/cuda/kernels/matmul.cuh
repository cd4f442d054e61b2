/* One element of any matrix product. Needs A, B, Bias and factor_space, which gives the start of
 * the element's row in `a` and of its column in `b`. */
#include "kernels/functions.cuh"

struct product_shape {
    i64 columns, depth, a_step, b_step;
};

DEVICE sum_of<A> product_sum(i64 position, const A *a, const B *b, const Bias *bias,
                             const factor_space &factors, const product_shape &shape) {
    typedef sum_of<A> Sum;
    /* Adding in stretches keeps the rounding error of a long sum small. */
    enum { STRETCH = 256 };
    i64 at[2];
    factors.locate(position, at);
    Sum sum = 0;
    for (i64 k = 0; k < shape.depth;) {
        Sum part = 0;
        for (i64 end = smaller(k + STRETCH, shape.depth); k < end; k++) {
            Sum factor = (Sum)widen(b[at[1] + k * shape.b_step]);
            part = fn_add(part, fn_mul((Sum)widen(a[at[0] + k * shape.a_step]), factor));
        }
        sum = fn_add(sum, part);
    }
    return bias ? fn_add(sum, (Sum)widen(bias[split_off(position, shape.columns)])) : sum;
}
