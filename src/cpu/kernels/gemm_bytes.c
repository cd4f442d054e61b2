/* The product of matrices of bytes, with int32 sums. */
#include <stdalign.h>

#include "cpu/kernels/dot.h"
#include "cpu/kernels/tiles.h"
/* After the size of a tile. */
#include "cpu/kernels/requantise.h"

#if !defined(IN_PLACE)
#define IN_PLACE KILN_DTYPE_NONE
#endif
#if !defined(SPARSE_BYTES)
#define SPARSE_BYTES NULL
#endif

/* NOLINTNEXTLINE(misc-redundant-expression): IN_PLACE differs between instruction sets. */
enum { QUAD = 4, WORD_LENGTH = IN_PLACE == KILN_DTYPE_NONE ? 2 : QUAD, TOP_BIT = 0x80, PIECE = 16 };

INLINE vec add_words(vec x, vec weights, vec sums) {
    return (vec)add_dot((ivec)x, (ivec)weights, (ivec)sums);
}

INLINE void prefetch_rows(tile_size size, const char *data, kiln_dtype dtype, int64_t first,
                          int64_t pitch) {
    if (kiln_is_byte(dtype)) {
        EACH_ROW(r, size) __builtin_prefetch(data + first + r * pitch);
        return;
    }
    for (int r = 0; r < size.rows; r++, first += pitch) {
        EACH_PANEL(p, size)
        __builtin_prefetch(data + 4 * (first + p * KILN_PANEL));
    }
}

INLINE void prefetch_results(const kiln_gemm_block *block, tile_size size, int64_t row,
                             int64_t column) {
    const kiln_rescaling *to = block->rescaling;
    prefetch_rows(size, to->y, to->dtype, row * to->y_pitch + column, to->y_pitch);
    if (!to->residual) return;
    prefetch_rows(size, to->residual, to->residual_dtype, row * to->residual_pitch + column,
                  to->residual_pitch);
}

INLINE void store_results(const kiln_gemm_block *block, tile_size size, int64_t row, int64_t column,
                          tile_sums sums) {
    const kiln_rescaling *to = block->rescaling;
    const int64_t columns = kiln_min(block->columns - column, TILE_COLUMNS);
    if (size.rows >= TILE_ROWS - 2 && columns == (int64_t)size.vectors * LANES && to->is_usual) {
        rescale_in_registers(to, row, column, size.rows, size.vectors, sums);
        return;
    }
    tile_sums stored;
    EACH_ROW(r, size) {
        EACH_VECTOR(v, size) stored[r][v] = sums[r][v];
    }
    KILN_KERNEL(rescale)
    (to, &(kiln_sums){stored, KILN_I32, TILE_COLUMNS, row, column, size.rows, columns});
}

static bool is_flipped(kiln_dtype dtype) {
    return WORD_LENGTH == QUAD && dtype != IN_PLACE;
}

/* Flipping adds the same to every row: the product of a row of flipped zeroes. */
static void cancel_flipping(const kiln_gemm_block *block, float *out_starts) {
    enum { STREAMS = 4 };
    const ivec zeroes = (ivec)((uvec){0} + TOP_BIT * 0x01010101U);
    const int64_t words = block->segments * block->depth;
    for (int64_t column = 0; column < block->columns; column += LANES) {
        const float *b = (const float *)block->b + column / KILN_PANEL * block->panel_stride +
                         column % KILN_PANEL;
        ivec sums[STREAMS] = {{0}};
        for (int64_t k = 0; k < words; k += STREAMS) {
            UNROLL for (int i = 0; i < STREAMS; i++) {
                if (k + i < words)
                    sums[i] = add_dot(zeroes, (ivec)load(b + (k + i) * KILN_PANEL), sums[i]);
            }
        }
        uvec start = {0};
        UNROLL for (int i = 0; i < STREAMS; i++) start -= (uvec)sums[i];
        store(out_starts + column, (vec)start);
    }
}

static void multiply_bytes(const kiln_gemm_block *given) {
    alignas(vec) float starts[KILN_STRIP];
    kiln_gemm_block block = *given;
    if (is_flipped(block.a_dtype)) {
        cancel_flipping(&block, starts);
        block.finish.bias = starts;
    }
    multiply_block(&block);
}

INLINE void encode_piece(kiln_dtype dtype, const uint8_t *from, char *to, int count) {
    typedef uint8_t bytes __attribute__((vector_size(PIECE)));
    typedef int16_t halves __attribute__((vector_size(2 * PIECE)));
    typedef uint64_t longs __attribute__((vector_size(PIECE)));
    /* A short copy into the vector itself would go through memory, and stall. */
    bytes x = (bytes)(longs){read_bytes(from, count, PIECE / 2)};
    if (count == PIECE) memcpy(&x, from, PIECE);
    if (WORD_LENGTH == QUAD) {
        x ^= (uint8_t)(is_flipped(dtype) ? TOP_BIT : 0);
        memcpy(to, &x, (size_t)count);
    } else {
        const int16_t sign = dtype == KILN_I8 ? TOP_BIT : 0;
        const halves wide = (__builtin_convertvector(x, halves) ^ sign) - sign;
        memcpy(to, &wide, (size_t)count * sizeof(int16_t));
    }
}

/* In pieces of `length`, of which the last overlaps the one before. */
INLINE void encode_in_pieces(kiln_row_runs from, uint32_t *to, int64_t to_pitch, int length) {
    const int64_t size = sizeof *to / WORD_LENGTH, last = from.depth - length;
    for (int64_t r = 0; r < from.rows; r++, to += to_pitch) {
        char *out = (char *)to;
        to[(from.segments * from.depth - 1) / WORD_LENGTH] = 0;
        for (int64_t s = 0; s < from.segments; s++, out += from.depth * size) {
            const uint8_t *x = from.runs[s * from.rows + r];
            for (int64_t k = 0; k < last; k += length)
                encode_piece(from.dtype, x + k, out + k * size, length);
            encode_piece(from.dtype, x + last, out + last * size, length);
        }
    }
}

static void encode_rows(const kiln_row_runs *from, uint32_t *to, int64_t to_pitch) {
    if (from->depth >= PIECE) {
        encode_in_pieces(*from, to, to_pitch, PIECE);
    } else if (from->depth >= PIECE / 2) {
        encode_in_pieces(*from, to, to_pitch, PIECE / 2);
    } else {
        encode_in_pieces(*from, to, to_pitch, 1);
    }
}

static void widen_weights(const void *from, uint32_t *to, int64_t depth) {
    for (const float *quads = from; depth > 0;
         depth -= QUAD, quads += KILN_PANEL, to += 2 * KILN_PANEL) {
        UNROLL for (int c = 0; c < KILN_PANEL; c += LANES) {
            ivec steps[QUAD];
            UNROLL for (int k = 0; k < QUAD; k++) steps[k] =
                (ivec)((uvec)load(quads + c) << (24 - 8 * k)) >> 24;
            store((float *)to + c, (vec)pair_up(steps[0], steps[1]));
            if (depth > 2) store((float *)to + KILN_PANEL + c, (vec)pair_up(steps[2], steps[3]));
        }
    }
}

const kiln_multiplier BYTE_MULTIPLIER = {WORD_LENGTH,
                                         IN_PLACE,
                                         multiply_bytes,
                                         encode_rows,
                                         WORD_LENGTH == QUAD ? KILN_PACKING_WORDS16
                                                             : KILN_PACKING_PLAIN,
                                         widen_weights,
                                         SPARSE_BYTES};
