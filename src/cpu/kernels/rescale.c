/* From the sums of a product of bytes to its result. */
#include "cpu/kernels/vector.h"

/* Constants in each specialised loop, or else tested in it. */
typedef struct dtypes {
    kiln_dtype sums, residual;
    bool gives_bytes;
} dtypes;

/* One vector of columns, from column `offset` of the sums on. */
INLINE void rescale_columns(const kiln_rescaling *to, const kiln_sums *sums, dtypes of,
                            int64_t offset, int64_t count) {
    const int64_t column = sums->column + offset, pitch = sums->pitch;
    const int64_t y_pitch = to->y_pitch, residual_pitch = to->residual_pitch;
    const vec scale = numbers_at(to->scale, column, count),
              shift = numbers_at(to->shift, column, count);
    const vec residual_scale =
        of.residual ? numbers_at(to->residual_scale, column, count) : splat(0);
    const vec low = splat(to->low), high = splat(to->high);
    const float *from = (const float *)sums->data + offset;
    const void *residuals = to->residual;
    void *y = to->y;
    int64_t y_at = sums->row * y_pitch + column, residual_at = sums->row * residual_pitch + column;
    for (int64_t r = sums->rows; r > 0;
         r--, from += pitch, y_at += y_pitch, residual_at += residual_pitch) {
        vec x = multiply_add(of.sums == KILN_I32 ? to_floats((ivec)load(from)) : load(from), scale,
                             shift);
        if (of.residual) {
            const vec residual =
                of.residual == KILN_F32
                    ? load_some((const float *)residuals + residual_at, count)
                    : to_floats(
                          load_bytes(of.residual, (const uint8_t *)residuals + residual_at, count));
            x = multiply_add(residual, residual_scale, x);
        }
        x = at_most(at_least(x, low), high);
        if (of.gives_bytes) {
            store_bytes((uint8_t *)y + y_at, to_integers(x), count);
        } else {
            store_some((float *)y + y_at, x, count);
        }
    }
}

INLINE void rescale_block(const kiln_rescaling *to, const kiln_sums *sums, dtypes of) {
    const int64_t columns = sums->columns;
    int64_t c = 0;
    for (; c + LANES <= columns; c += LANES) rescale_columns(to, sums, of, c, LANES);
    if (c < columns) rescale_columns(to, sums, of, c, columns - c);
}

static void store_bare_sums(const kiln_rescaling *to, const kiln_sums *sums) {
    for (int64_t r = 0; r < sums->rows; r++) {
        const float *from = (const float *)sums->data + r * sums->pitch;
        float *y = (float *)to->y + (sums->row + r) * to->y_pitch + sums->column;
        for (int64_t c = 0; c < sums->columns; c += LANES) {
            const vec x = load(from + c);
            store_some(y + c, sums->dtype == KILN_I32 ? x : (vec)to_integers(x), sums->columns - c);
        }
    }
}

void KILN_KERNEL(rescale)(const kiln_rescaling *rescaling, const kiln_sums *sums) {
    const dtypes of = {sums->dtype, rescaling->residual_dtype, kiln_is_byte(rescaling->dtype)};
    if (rescaling->is_usual && !of.residual) {
        rescale_block(rescaling, sums, (dtypes){of.sums, KILN_DTYPE_NONE, true});
    } else if (rescaling->dtype == KILN_I32) {
        store_bare_sums(rescaling, sums);
    } else {
        rescale_block(rescaling, sums, of);
    }
}
