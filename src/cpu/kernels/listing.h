/* The skeleton that lists the steps at which a pair of rows is not zero. A file that includes this
 * defines the type `element` of the rows and the entries in a GROUP first, and the two functions
 * that are only declared here. */
#ifndef KILN_CPU_KERNELS_LISTING_H
#define KILN_CPU_KERNELS_LISTING_H

#include "cpu/kernels/vector.h"

/* The same place in two rows, and its step in the block. */
typedef struct place {
    const element *upper, *lower;
    int64_t step;
} place;

/* Each writes entries from `at` on, and returns how many of them count. */
INLINE int list_element(place from, kiln_nonzeros to, int64_t at);
#if defined(__AVX2__)
INLINE int list_piece(place from, kiln_nonzeros to, int64_t at);

enum { PIECE = LANES };
#endif

#if defined(KILN_FAMILY_AVX2)
/* For each mask of eight bits, the numbers of those that are set, in bytes from the lowest on. */
#define BELOW(mask, bit) __builtin_popcount((mask) & ((1 << (bit)) - 1))
#define BIT(mask, bit) ((uint64_t)((mask) >> (bit)&1) * (bit) << 8 * BELOW(mask, bit))
#define SET_BITS(m)                                                                                \
    (BIT(m, 1) | BIT(m, 2) | BIT(m, 3) | BIT(m, 4) | BIT(m, 5) | BIT(m, 6) | BIT(m, 7))
#define FROM_4(m) SET_BITS(m), SET_BITS((m) + 1), SET_BITS((m) + 2), SET_BITS((m) + 3)
#define FROM_16(m) FROM_4(m), FROM_4((m) + 4), FROM_4((m) + 8), FROM_4((m) + 12)
#define FROM_64(m) FROM_16(m), FROM_16((m) + 16), FROM_16((m) + 32), FROM_16((m) + 48)
static const uint64_t set_bits[256] = {FROM_64(0), FROM_64(64), FROM_64(128), FROM_64(192)};

INLINE __m128i lanes_of(unsigned mask) {
    return _mm_loadl_epi64((const __m128i *)&set_bits[mask]);
}

INLINE int list_steps(unsigned mask, int64_t first, uint8_t *steps) {
    const uint64_t numbers = set_bits[mask] + (uint64_t)first * 0x0101010101010101U;
    memcpy(steps, &numbers, sizeof numbers);
    return __builtin_popcount(mask);
}
#endif

INLINE place further(place from, int64_t steps) {
    return (place){from.upper + steps, from.lower + steps, from.step + steps};
}

/* Appends to the `count` entries that there are, and returns the new count. */
INLINE int64_t list_run(place from, int64_t length, kiln_nonzeros to, int64_t count) {
    int64_t k = 0;
#if defined(__AVX2__)
    for (; k + PIECE <= length; k += PIECE) count += list_piece(further(from, k), to, count);
#endif
    for (; k < length; k++) count += list_element(further(from, k), to, count);
    return count;
}

static int64_t list_pairs(const kiln_row_runs *from, int64_t first, int64_t length,
                          kiln_nonzeros to) {
    enum { ROWS_AHEAD = 4, LINE = 64 / sizeof(element) };
    const int64_t rows = from->rows, depth = from->depth, first_offset = first % depth;
    const void *const *first_runs = from->runs + first / depth * rows;
    int64_t count = 0;
    for (int64_t r = 0; r < rows; r += 2) {
        const void *const *run = first_runs + r;
        const int64_t before = count, below = r + 1 < rows,
                      ahead = r + ROWS_AHEAD + 1 < rows ? ROWS_AHEAD : 0;
        for (int64_t step = 0, offset = first_offset; step < length; offset = 0, run += rows) {
            const int64_t part = kiln_min(length - step, depth - offset);
            for (int64_t k = offset; k < offset + part; k += LINE) {
                __builtin_prefetch((const element *)run[ahead] + k);
                __builtin_prefetch((const element *)run[ahead + below] + k);
            }
            count = list_run((place){(const element *)run[0] + offset,
                                     (const element *)run[below] + offset, step},
                             part, to, count);
            step += part;
        }
        /* Zeroes fill the last group. */
        memset((element *)to.upper + count, 0, (GROUP - 1) * sizeof(element));
        memset((element *)to.lower + count, 0, (GROUP - 1) * sizeof(element));
        memset(to.steps + count, 0, GROUP - 1);
        count = (count + GROUP - 1) & -GROUP;
        to.counts[r / 2] = (uint8_t)((count - before) / GROUP);
    }
    return count;
}

#endif
