/* Converting, transposing and packing. */
#include "cpu/kernels/vector.h"

/* Converts whole vectors, and returns how many elements that is. */
INLINE int64_t widen_vectors(kiln_dtype dtype, const void *from, float *to, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        store(to + i, kiln_is_byte(dtype)
                          ? to_floats(load_bytes(dtype, (const uint8_t *)from + i, LANES))
                          : load_as(dtype, from, i));
    }
    return i;
}

void KILN_KERNEL(widen)(kiln_dtype dtype, const void *from, float *to, int64_t count) {
    int64_t i = 0;
    switch (dtype) {
    case KILN_F32: memcpy(to, from, (size_t)count * sizeof(float)); return;
    case KILN_F16: i = widen_vectors(KILN_F16, from, to, count); break;
    case KILN_BF16: i = widen_vectors(KILN_BF16, from, to, count); break;
    case KILN_I8: i = widen_vectors(KILN_I8, from, to, count); break;
    case KILN_BOOL:
    case KILN_U8:
        for (i = widen_vectors(KILN_U8, from, to, count); i < count; i++) {
            to[i] = ((const uint8_t *)from)[i];
        }
        break;
    default: break;
    }
    for (; i < count; i++) to[i] = (float)kiln_load_float(dtype, from, i);
}

void KILN_KERNEL(widen_pairs)(const uint16_t *panel, int64_t first, int64_t count, float *to) {
    for (int64_t k = first; k < first + count; k++, to += KILN_PANEL) {
        UNROLL for (int c = 0; c < KILN_PANEL; c += LANES) {
            const uvec pairs = (uvec)load((const float *)panel + (k >> 1) * KILN_PANEL + c);
            store(to + c, (vec)(k & 1 ? pairs >> 16 << 16 : pairs << 16));
        }
    }
}

void KILN_KERNEL(narrow)(const float *from, uint8_t *to, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) store_bytes(to + i, to_integers(load(from + i)), LANES);
    if (i < count) store_bytes(to + i, to_integers(load_some(from + i, count - i)), count - i);
}

/* Zipping row i with row i + LANES / 2 rotates the bits of an element's index by one. */
INLINE void transpose_square(const float *from, int64_t from_pitch, float *to, int64_t to_pitch,
                             int64_t rows, int64_t columns) {
    vec square[LANES], zipped[LANES];
    UNROLL for (int r = 0; r < LANES; r++) {
        square[r] = r < rows ? load_some(from + r * from_pitch, columns) : splat(0);
    }
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        UNROLL for (int r = 0; r < LANES; r += 2) {
            zipped[r] = zip_low(square[r / 2], square[(r + LANES) / 2]);
            zipped[r + 1] = zip_high(square[r / 2], square[(r + LANES) / 2]);
        }
        UNROLL for (int r = 0; r < LANES; r++) square[r] = zipped[r];
    }
    UNROLL for (int c = 0; c < LANES; c++) {
        if (c < columns) store_some(to + c * to_pitch, square[c], rows);
    }
}

/* Three planes become pixels, as at the start of most image models. Returns the pixels done. */
static int64_t interleave_three(const float *from, int64_t pitch, float *to, int64_t count) {
    ivec pixels[3], planes[3];
    for (int v = 0; v < 3; v++) {
        pixels[v] = (lane_numbers() + v * LANES) / 3;
        planes[v] = (lane_numbers() + v * LANES) % 3;
    }
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec a = load(from + i), b = load(from + pitch + i), c = load(from + 2 * pitch + i);
        UNROLL for (int v = 0; v < 3; v++) {
            vec later = choose(planes[v] == 1, permute(b, pixels[v]), permute(c, pixels[v]));
            store(to + 3 * i + v * LANES, choose(planes[v] == 0, permute(a, pixels[v]), later));
        }
    }
    return i;
}

/* As when channels are shuffled. */
static void interleave_two(const float *from, int64_t pitch, float *to, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec a = load_some(from + i, count - i), b = load_some(from + pitch + i, count - i);
        store_some(to + 2 * i, zip_low(a, b), 2 * (count - i));
        store_some(to + 2 * i + LANES, zip_high(a, b), 2 * (count - i) - LANES);
    }
}

void KILN_KERNEL(transpose)(const float *from, int64_t from_pitch, float *to, int64_t to_pitch,
                            int64_t rows, int64_t columns) {
    if (rows == 2 && to_pitch == 2) {
        interleave_two(from, from_pitch, to, columns);
        return;
    }
    int64_t c = rows == 3 && to_pitch == 3 ? interleave_three(from, from_pitch, to, columns) : 0;
    for (; c < columns; c += LANES) {
        for (int64_t r = 0; r < rows; r += LANES) {
            const float *source = from + r * from_pitch + c;
            float *target = to + c * to_pitch + r;
            if (rows - r >= LANES && columns - c >= LANES) {
                transpose_square(source, from_pitch, target, to_pitch, LANES, LANES);
            } else {
                transpose_square(source, from_pitch, target, to_pitch, rows - r, columns - c);
            }
        }
    }
}

void KILN_KERNEL(pack)(const float *from, int64_t pitch, float *panels, int64_t depth,
                       int64_t columns) {
    for (int64_t k = 0; k < depth; k++, from += pitch) {
        for (int64_t first = 0; first < columns; first += KILN_PANEL) {
            UNROLL for (int c = 0; c < KILN_PANEL; c += LANES) {
                store(panels + first * depth + k * KILN_PANEL + c,
                      load_some(from + first + c, columns - first - c));
            }
        }
    }
}
