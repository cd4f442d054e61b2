/* The skeleton of every matrix product: tiles of up to TILE_ROWS x TILE_PANELS panels, whose sums
 * stay in registers. Words of every kind travel as floats. A file that includes this defines the
 * three functions that are only declared here. */
#ifndef KILN_CPU_KERNELS_TILES_H
#define KILN_CPU_KERNELS_TILES_H

#include <assert.h>

#include "cpu/kernels/vector.h"

enum {
    TILE_VECTORS = TILE_PANELS * PANEL_VECTORS,
    TILE_COLUMNS = TILE_PANELS * KILN_PANEL,
    LINE = 16 /* Words in a cache line. */
};

/* An AVX2 tile has only 12 multiplications to a step, so the loop's own instructions and a miss in
 * the first-level cache both show. What is done about them was measured on Zen 3. */
#if defined(KILN_FAMILY_AVX2)
enum { HAS_SHORT_STEPS = true };
#else
enum { HAS_SHORT_STEPS = false };
#endif

/* Rows of bytes may start anywhere. */
typedef float word __attribute__((may_alias, aligned(1)));
typedef vec tile_sums[TILE_ROWS][TILE_VECTORS];

/* How a tile goes along the depth. */
typedef enum tile_loop {
    PLAIN_LOOP,
    UNROLLED_LOOP,
    STREAMING_LOOP,  /* It fetches a part of every run of the lookahead. */
    HALF_VECTOR_LOOP /* It leaves out the upper half of its last vector. */
} tile_loop;

/* Constants in each specialised function. */
typedef struct tile_size {
    int rows, vectors;
    tile_loop loop;
} tile_size;

/* `sums` plus, in each lane, the dot product of two words. */
INLINE vec add_words(vec x, vec weights, vec sums);
/* Both are for the tile whose first sum is that at `row` and `column` of the block. */
INLINE void prefetch_results(const kiln_gemm_block *block, tile_size size, int64_t row,
                             int64_t column);
INLINE void store_results(const kiln_gemm_block *block, tile_size size, int64_t row, int64_t column,
                          tile_sums sums);

/* Zen 4 takes half as long over half a vector, which widths such as 24 and 40 end in. This is in
 * assembly so that the sums stay in their wide register. */
#if defined(KILN_FAMILY_AVX512) && defined(WORDS_ARE_FLOATS)
enum { HAS_HALF_VECTORS = true };
INLINE vec add_half_words(vec x, vec weights, vec sums) {
    __asm__("vfmadd231ps %t2, %t1, %t0" : "+v"(sums) : "v"(x), "v"(weights));
    return sums;
}
#else
enum { HAS_HALF_VECTORS = false };
INLINE vec add_half_words(vec x, vec weights, vec sums) {
    return add_words(x, weights, sums);
}
#endif

/* Walks through a block's lookahead, of which each tile takes a share. */
typedef struct prefetcher {
    const char *run;
    int64_t stride;
    int runs_left, tiles_per_run, tile_in_run;
    int64_t step, share; /* Bytes for each step of the depth, and for each tile. */
    bool streams;        /* There are too few tiles to give each run its own. */
} prefetcher;

/* Tiles of one size, one below the other. */
typedef struct stack {
    int64_t row, column, count;
    prefetcher ahead;
} stack;

/* Only a tile's last vector can be cut short. */
INLINE int64_t lanes_in(tile_size size, int v, int64_t columns) {
    return v < size.vectors - 1 ? LANES : columns - v * LANES;
}

#define EACH_VECTOR(v, size) UNROLL for (int v = 0; v < (size).vectors; v++)
#define EACH_PANEL(p, size) UNROLL for (int p = 0; p * PANEL_VECTORS < (size).vectors; p++)
#define EACH_ROW(r, size) UNROLL for (int r = 0; r < (size).rows; r++)

INLINE void start_from_bias(tile_sums sums, tile_size size, const float *bias, int64_t columns) {
    EACH_VECTOR(v, size) {
        vec first = bias ? load_some(bias + v * LANES, lanes_in(size, v, columns)) : splat(0);
        EACH_ROW(r, size) sums[r][v] = first;
    }
}

INLINE void add_step(tile_sums sums, tile_size size, const word *const *a, int64_t k,
                     const float *b, int64_t panel_stride) {
    vec weights[TILE_VECTORS];
    EACH_VECTOR(v, size)
    weights[v] = load(b + v / PANEL_VECTORS * panel_stride + v % PANEL_VECTORS * LANES);
    EACH_ROW(r, size) {
        vec x = splat(a[r][k]);
        EACH_VECTOR(v, size) {
            sums[r][v] = size.loop == HALF_VECTOR_LOOP && v == size.vectors - 1
                             ? add_half_words(x, weights[v], sums[r][v])
                             : add_words(x, weights[v], sums[r][v]);
        }
    }
}

/* Rows that are whole pages apart share a set of the first-level cache, where the next tile's would
 * push this one's out. Such rows are fetched a little further along instead. */
INLINE uintptr_t prefetch_distance(const void *row, const word *next) {
    enum { PAGE = 4096 };
    const uintptr_t distance = (uintptr_t)next - (uintptr_t)row;
    return HAS_SHORT_STEPS && distance % PAGE == 0 ? sizeof(word) * 2 * LINE : distance;
}

INLINE void prefetch_line(tile_size size, const word *const *a, int64_t k, uintptr_t distance) {
    EACH_ROW(r, size) __builtin_prefetch((const char *)(a[r] + k) + (ptrdiff_t)distance);
}

/* Hides a value, from which the compiler would otherwise derive and spill others for each tile. */
#define HIDE(value) __asm__("" : "+r"(value))

/* How far a tile has come through the weights and its share of the lookahead. */
typedef struct cursor {
    const float *b;
    const char *ahead;
    int64_t ahead_step;
} cursor;

/* A line's lookahead is fetched in one burst, which has to be short. */
INLINE void add_run_unrolled(tile_sums sums, tile_size size, const kiln_gemm_block *block,
                             const word **a, uintptr_t distance, cursor *at) {
    const int64_t stride = block->panel_stride;
    for (int64_t left = block->depth;; left -= LINE) {
        EACH_ROW(r, size) HIDE(a[r]);
        HIDE(left);
        HIDE(at->b);
        prefetch_line(size, a, 0, distance);
        for (int64_t i = 0; i < LINE * at->ahead_step; i += sizeof(word[LINE]))
            __builtin_prefetch(at->ahead + i, 0, 2);
        if (left < LINE) {
            UNROLL for (int i = 0; i < LINE - 1; i++) {
                if (i == left) break;
                add_step(sums, size, a, i, at->b + i * KILN_PANEL, stride);
            }
            at->b += left * KILN_PANEL;
            at->ahead += left * at->ahead_step;
            return;
        }
        UNROLL for (int i = 0; i < LINE; i++, at->b += KILN_PANEL)
            add_step(sums, size, a, i, at->b, stride);
        at->ahead += LINE * at->ahead_step;
        if (left == LINE) return;
        EACH_ROW(r, size) a[r] += LINE;
    }
}

INLINE void add_run(tile_sums sums, tile_size size, const kiln_gemm_block *block, const word **a,
                    uintptr_t distance, cursor *at) {
    const int64_t stride = block->panel_stride;
    const int runs = size.loop == STREAMING_LOOP ? size.vectors / PANEL_VECTORS : 1;
    int64_t k = -block->depth;
    EACH_ROW(r, size) a[r] -= k;
    do {
        prefetch_line(size, a, k, distance);
        const int64_t end = kiln_min(k + LINE, 0);
        do {
            UNROLL for (int i = 0; i < runs; i++)
                __builtin_prefetch(at->ahead + i * block->lookahead.stride, 0, 2);
            add_step(sums, size, a, k, at->b, stride);
            at->ahead += at->ahead_step;
            at->b += KILN_PANEL;
        } while (++k != end);
    } while (k);
}

/* The next tile's rows of `a` are fetched on the way. After the last come the next block's. */
INLINE void add_products(tile_sums sums, tile_size size, const kiln_gemm_block *block, int64_t row,
                         cursor at) {
    const bool is_last = row + size.rows == block->rows;
    const int64_t below = is_last ? -row : size.rows, beyond = is_last ? block->a_lookahead : 0;
    const void *const *runs = block->a + row;
    for (int64_t s = block->segments; s > 0; s--, runs += block->a_stride) {
        if (is_all_padding(block, runs, size.rows)) {
            at.b += block->depth * KILN_PANEL;
            at.ahead += block->depth * at.ahead_step;
            continue;
        }
        const word *a[TILE_ROWS];
        EACH_ROW(r, size) a[r] = (const word *)runs[r] + block->a_offset;
        const uintptr_t distance = prefetch_distance(runs[0], (const word *)runs[below] + beyond);
        if (size.loop == UNROLLED_LOOP) {
            add_run_unrolled(sums, size, block, a, distance, &at);
        } else {
            add_run(sums, size, block, a, distance, &at);
        }
    }
}

INLINE void compute_stack(const kiln_gemm_block *block, stack *at, tile_size size) {
    const kiln_finish *finish = &block->finish;
    const int64_t column = at->column, columns = block->columns - column;
    const float *b = (const float *)block->b + column / KILN_PANEL * block->panel_stride;
    const float *bias = finish->bias && !block->accumulates ? finish->bias + column : NULL;
    prefetcher *ahead = &at->ahead;
    for (; at->count > 0; at->count--, at->row += size.rows) {
        int64_t row = at->row;
        prefetch_results(block, size, row, column);
        tile_sums sums;
        start_from_bias(sums, size, bias, columns);
        const bool looks_ahead = ahead->runs_left > 0;
        add_products(sums, size, block, row,
                     (cursor){b,
                              looks_ahead ? ahead->run + ahead->tile_in_run * ahead->share
                                          : (const char *)block,
                              looks_ahead ? ahead->step : 0});
        if (size.loop == UNROLLED_LOOP) HIDE(row);
        store_results(block, size, row, column, sums);
        if (looks_ahead && ++ahead->tile_in_run == ahead->tiles_per_run) {
            ahead->tile_in_run = 0;
            ahead->run += ahead->stride;
            ahead->runs_left--;
        }
    }
}

/* Each loop is compiled only for the families and sizes on which it gains. */
INLINE void choose_loop(const kiln_gemm_block *block, stack *at, int rows, int vectors) {
    if (HAS_SHORT_STEPS && rows > TILE_ROWS / 2 && at->ahead.step <= 16) {
        compute_stack(block, at, (tile_size){rows, vectors, UNROLLED_LOOP});
    } else if (vectors > 2 * PANEL_VECTORS && at->ahead.streams) {
        compute_stack(block, at, (tile_size){rows, vectors, STREAMING_LOOP});
    } else if (HAS_HALF_VECTORS && rows > TILE_ROWS / 2 &&
               block->columns - at->column <= vectors * LANES - LANES / 2) {
        compute_stack(block, at, (tile_size){rows, vectors, HALF_VECTOR_LOOP});
    } else {
        compute_stack(block, at, (tile_size){rows, vectors, PLAIN_LOOP});
    }
}

/* A function for each size of tile, so that each has the registers to itself. */
#define EACH_HEIGHT(X, vectors)                                                                    \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define EACH_SIZE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#define DEFINE_STACK(rows, vectors)                                                                \
    static void stack_##rows##x##vectors(const kiln_gemm_block *block, stack *at) {                \
        if ((rows) <= TILE_ROWS && (vectors) <= TILE_VECTORS)                                      \
            choose_loop(block, at, rows, vectors);                                                 \
    }
#define LIST_STACK(rows, vectors) [(vectors)-1][(rows)-1] = stack_##rows##x##vectors,

EACH_SIZE(DEFINE_STACK)
static void (*const stacks[4][6])(const kiln_gemm_block *, stack *) = {EACH_SIZE(LIST_STACK)};

/* Spreads the lookahead over as many tiles as there are. */
static prefetcher prefetcher_for(const kiln_gemm_block *block, int64_t tiles) {
    const kiln_lookahead *ahead = &block->lookahead;
    prefetcher p = {ahead->start, ahead->stride, ahead->runs, 1, 0, ahead->step};
    /* A lone tile that reads whole lines is better left to the processor's own prefetcher. */
    p.streams = tiles < ahead->runs && ahead->step < tiles * (int64_t)sizeof(word[LINE]);
    if (p.streams) {
        p.tiles_per_run = (int)tiles;
        p.step = kiln_ceil_div(p.step, tiles);
    }
    for (; p.step > 2 && 2 * (int64_t)p.tiles_per_run * p.runs_left <= tiles; p.step /= 2)
        p.tiles_per_run *= 2;
    p.share = p.step * block->segments * block->depth;
    return p;
}

/* A single row waits for memory, which is a quarter faster when a strip's panels stream together.
 */
static void multiply_row(const kiln_gemm_block *block) {
    enum { TILES = KILN_STRIP / TILE_COLUMNS };
    const tile_size size = {1, TILE_VECTORS};
    const kiln_lookahead ahead = block->lookahead;
    const char *next = ahead.runs ? ahead.start : (const char *)block;
    const float *b = block->b, *bias = block->accumulates ? NULL : block->finish.bias;
    const int64_t stride = block->panel_stride;
    tile_sums sums[TILES];
    UNROLL for (int64_t t = 0; t < TILES; t++)
        start_from_bias(sums[t], size, bias ? bias + t * TILE_COLUMNS : NULL, TILE_COLUMNS);
    for (int64_t s = 0; s < block->segments; s++) {
        const word *a = (const word *)block->a[s * block->a_stride] + block->a_offset;
        for (int64_t k = 0; k < block->depth; k++, b += KILN_PANEL, next += ahead.step) {
            UNROLL for (int64_t t = 0; t < TILES; t++) {
                __builtin_prefetch(next + t * ahead.stride, 0, 2);
                add_step(sums[t], size, &a, k, b + t * TILE_PANELS * stride, stride);
            }
        }
    }
    UNROLL for (int64_t t = 0; t < TILES; t++)
        store_results(block, size, 0, t * TILE_COLUMNS, sums[t]);
}

static void multiply_block(const kiln_gemm_block *block) {
    if (HAS_SHORT_STEPS && block->rows == 1 && block->columns == KILN_STRIP) {
        multiply_row(block);
        return;
    }
    /* Tiles are evened out, because a very low one cannot keep the multipliers busy. */
    const int64_t tiles = (block->rows + TILE_ROWS - 1) / TILE_ROWS;
    int64_t height = TILE_ROWS;
    while ((height - 1) * tiles >= block->rows) height--;
    const int64_t lower_tiles = height * tiles - block->rows;
    assert(height >= 1 + (lower_tiles != 0));
    stack at = {.ahead = prefetcher_for(
                    block, tiles * ((block->columns + TILE_COLUMNS - 1) / TILE_COLUMNS))};
    for (; at.column < block->columns; at.column += TILE_COLUMNS) {
        const int64_t last_vector =
            (kiln_min(block->columns - at.column, TILE_COLUMNS) - 1) / LANES;
        at.row = 0;
        at.count = tiles - lower_tiles;
        stacks[last_vector][height - 1](block, &at);
        at.count = lower_tiles;
        if (lower_tiles) stacks[last_vector][height - 2](block, &at);
    }
}

#endif
