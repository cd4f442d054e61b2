/* What the functions that formula.c writes are made of. Needs WIDTH and NUMBERS. */
#include "kernels/reducers.cuh"

template <class T> using run = pack<T, WIDTH>;

template <class T, class Function> DEVICE run<T> each(Function function) {
    run<T> values;
    UNROLL for (int i = 0; i < WIDTH; i++) values.at[i] = narrow<T>(function(i));
    return values;
}

template <class T> DEVICE run<T> repeat(const T *value) {
    run<T> values;
    UNROLL for (int i = 0; i < WIDTH; i++) values.at[i] = *value;
    return values;
}

template <class T, int KIND, int LENGTH, class Read> DEVICE run<T> reduce_row(Read run_at) {
    typedef fold<T, KIND> reducer;
    typename reducer::state total = reducer::start();
    UNROLL for (int column = 0; column < LENGTH; column += WIDTH) {
        const run<T> values = run_at(column);
        UNROLL for (int i = 0; i < WIDTH; i++) total = reducer::join(total, widen(values.at[i]));
    }
    T result;
    reducer::finish(&result, 0, total, LENGTH);
    return repeat(&result);
}

/* Sizes and strides. */
struct numbers {
    u32 at[NUMBERS];
};

/* Returns position % size, and leaves position / size. The three numbers are a `divider`. */
DEVICE u32 split_off(u32 &position, const u32 *size) {
    const u32 whole = position;
    position = whole / divider{size[0], size[1], size[2]};
    return whole - position * size[0];
}
