/* Products of uint8 that leave out zeroes, for AVX2. Entries are taken four at a time: their values
 * make a word, and their weights are interleaved to match.
 *
 * vpmaddubsw adds two products in 16 bits, which is exact only for values up to 128. So a greater
 * one, which is rare after a ReLU, is listed twice: as 128, and as the rest. */
#include "cpu/kernels/vector.h"

#if defined(KILN_FAMILY_AVX2)
#include <stdalign.h>

typedef uint8_t element;
typedef ivec sum;
enum { GROUP = 4, TILE_VECTORS = SPARSE_PANELS * PANEL_VECTORS };
#include "cpu/kernels/listing.h"
#include "cpu/kernels/pairs.h"
#include "cpu/kernels/requantise.h"

enum { MOST_EXACT = 128, MOST_DEPTH = 256 };

INLINE int list_values(int upper, int lower, int64_t step, kiln_nonzeros to, int64_t at) {
    ((uint8_t *)to.upper)[at] = (uint8_t)upper;
    ((uint8_t *)to.lower)[at] = (uint8_t)lower;
    to.steps[at] = (uint8_t)step;
    return (upper | lower) != 0;
}

INLINE int list_element(place from, kiln_nonzeros to, int64_t at) {
    const int upper = (int)kiln_min(*from.upper, MOST_EXACT),
              lower = (int)kiln_min(*from.lower, MOST_EXACT);
    const int count = list_values(upper, lower, from.step, to, at);
    return count + list_values(*from.upper - upper, *from.lower - lower, from.step, to, at + count);
}

/* `both` has a piece of the upper row and then one of the lower. */
INLINE int list_both(__m128i both, int64_t step, kiln_nonzeros to, int64_t at) {
    const unsigned zeroes = (unsigned)_mm_movemask_epi8(_mm_cmpeq_epi8(both, _mm_setzero_si128()));
    const unsigned mask = UINT8_MAX ^ (zeroes & zeroes >> PIECE);
    _mm_storel_epi64((__m128i *)((uint8_t *)to.upper + at), _mm_shuffle_epi8(both, lanes_of(mask)));
    _mm_storel_epi64((__m128i *)((uint8_t *)to.lower + at),
                     _mm_shuffle_epi8(_mm_unpackhi_epi64(both, both), lanes_of(mask)));
    return list_steps(mask, step, to.steps + at);
}

INLINE int list_piece(place from, kiln_nonzeros to, int64_t at) {
    const __m128i both = _mm_set_epi64x((int64_t)read_bytes(from.lower, PIECE, PIECE),
                                        (int64_t)read_bytes(from.upper, PIECE, PIECE));
    if (!_mm_movemask_epi8(both)) return list_both(both, from.step, to, at);
    const __m128i exact = _mm_min_epu8(both, _mm_set1_epi8((char)MOST_EXACT));
    const int count = list_both(exact, from.step, to, at);
    return count + list_both(_mm_sub_epi8(both, exact), from.step, to, at + count);
}

INLINE __m256i word_at(const void *values, int64_t entry) {
    float word; /* Which a load can broadcast by itself. */
    memcpy(&word, (const uint8_t *)values + entry, sizeof word);
    return (__m256i)splat(word);
}

/* `b` is what spread_weights() makes. */
INLINE void add_entries(const kiln_sparse_block *block, pair_sums sums, int panels, int64_t first,
                        int64_t end) {
    const __m256i *b = block->b, ones = _mm256_set1_epi16(1);
    const uint8_t *steps = block->a.steps;
    for (int64_t i = first; i < end; i += GROUP) {
        const __m256i words[2] = {word_at(block->a.upper, i), word_at(block->a.lower, i)};
        UNROLL for (int p = 0; p < panels; p++) {
            __asm__ volatile("" : "+r"(b)); /* Loading the weights again spares four registers. */
            __m256i twos[2];
            UNROLL for (int k = 0; k < 2; k++) {
                const __m256i even = b[steps[i + 2 * k]], odd = b[steps[i + 2 * k + 1]];
                twos[k] = p ? _mm256_unpackhi_epi8(even, odd) : _mm256_unpacklo_epi8(even, odd);
            }
            UNROLL for (int v = 0; v < 2; v++) {
                const __m256i quads = v ? _mm256_unpackhi_epi16(twos[0], twos[1])
                                        : _mm256_unpacklo_epi16(twos[0], twos[1]);
                UNROLL for (int r = 0; r < 2; r++) {
                    /* In assembly, or GCC moves the sums from register to register. */
                    __asm__ volatile(
                        "vpaddd %1, %0, %0"
                        : "+x"(sums[r][2 * p + v])
                        : "x"(_mm256_madd_epi16(_mm256_maddubs_epi16(words[r], quads), ones)));
                }
            }
        }
    }
}

INLINE void prefetch_pair(const void *rows, kiln_dtype dtype, int64_t pitch, int64_t row) {
    const int64_t size = kiln_is_byte(dtype) ? 1 : sizeof(float);
    UNROLL for (int r = 0; r < 2; r++)
        __builtin_prefetch((const char *)rows + (row + r) * pitch * size, 0, 2);
}

INLINE void prefetch_results(const kiln_sparse_block *block, int panels, int64_t row) {
    (void)panels;
    const kiln_rescaling *to = block->rescaling;
    prefetch_pair(to->y, to->dtype, to->y_pitch, row);
    if (to->residual) prefetch_pair(to->residual, to->residual_dtype, to->residual_pitch, row);
}

INLINE void store_results(const kiln_sparse_block *block, pair_sums sums, int panels, int64_t row) {
    const int64_t rows = kiln_min(block->rows - row, 2), width = (int64_t)panels * KILN_PANEL;
    if (rows == 2 && block->columns == width && block->rescaling->is_usual) {
        vec bits[2][TILE_VECTORS];
        EACH_SUM(r, v, panels) bits[r][v] = (vec)sums[r][v];
        rescale_in_registers(block->rescaling, row, 0, 2, panels * PANEL_VECTORS, bits);
        return;
    }
    store_partial(block, sums, panels, row);
    KILN_KERNEL(rescale)
    (block->rescaling,
     &(kiln_sums){block->partial + row * width, KILN_I32, width, row, 0, rows, block->columns});
}

/* Makes a vector for each step of the depth from two panels of words: what the interleaving in
 * add_entries() undoes. */
static void spread_weights(const __m256i *left, const __m256i *right, int64_t depth, __m256i *to) {
    const __m256i by_step = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    for (; depth > 0; depth -= GROUP, left += 2, right += 2, to += GROUP) {
        __m256i x[4];
        UNROLL for (int v = 0; v < 4; v++) x[v] =
            _mm256_shuffle_epi8(_mm256_loadu_si256((v < 2 ? left : right) + v % 2), by_step);
        const __m256i early[] = {_mm256_unpacklo_epi32(x[0], x[1]),
                                 _mm256_unpacklo_epi32(x[2], x[3])},
                      late[] = {_mm256_unpackhi_epi32(x[0], x[1]),
                                _mm256_unpackhi_epi32(x[2], x[3])};
        to[0] = _mm256_unpacklo_epi64(early[0], early[1]);
        to[1] = _mm256_unpackhi_epi64(early[0], early[1]);
        to[2] = _mm256_unpacklo_epi64(late[0], late[1]);
        to[3] = _mm256_unpackhi_epi64(late[0], late[1]);
    }
}

static void multiply_bytes(const kiln_sparse_block *given) {
    alignas(KILN_ALIGNMENT) __m256i weights[MOST_DEPTH];
    const int64_t panels = kiln_ceil_div(given->columns, KILN_PANEL);
    spread_weights(given->b,
                   (const __m256i *)((const float *)given->b + (panels - 1) * given->panel_stride),
                   given->depth, weights);
    kiln_sparse_block block = *given;
    block.b = weights;
    multiply_block(&block);
}

const kiln_sparse_multiplier kiln_u8_sparse_avx2 = {.panels = SPARSE_PANELS,
                                                    .depth = MOST_DEPTH,
                                                    .value_size = sizeof(uint8_t),
                                                    .entries_per_step = 2,
                                                    .cost = {0.9, 22, 12},
                                                    .list = list_pairs,
                                                    .gemm = multiply_bytes};
#endif
