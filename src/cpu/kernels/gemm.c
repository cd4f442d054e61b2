/* The matrix product: tiles of TILE_ROWS x TILE_PANELS panels, whose sums stay in registers. */
#include "cpu/kernels/vector.h"

enum { TILE_VECTORS = TILE_PANELS * PANEL_VECTORS, TILE_COLUMNS = TILE_PANELS * KILN_PANEL };

typedef struct tile {
    int64_t row, column;
    const char *lookahead;
    int64_t lookahead_step;
} tile;

typedef vec tile_sums[TILE_ROWS][TILE_VECTORS];

/* Only a tile's last panel can be cut short. */
INLINE int64_t lanes_in(const kiln_gemm_block *block, int64_t column, int v, int panels) {
    return v < (panels - 1) * PANEL_VECTORS ? LANES : block->columns - column - v * LANES;
}

INLINE void start_sums(const kiln_gemm_block *block, const tile *at, tile_sums sums, int rows,
                       int panels) {
    const float *c = block->c + at->row * block->c_pitch + at->column;
    if (block->accumulates) {
        UNROLL for (int r = 0; r < rows; r++, c += block->c_pitch) {
            UNROLL for (int v = 0; v < panels * PANEL_VECTORS; v++) {
                sums[r][v] = load_some(c + v * LANES, lanes_in(block, at->column, v, panels));
            }
        }
        return;
    }
    UNROLL for (int v = 0; v < panels * PANEL_VECTORS; v++) {
        vec bias =
            bias_of(&block->finish, at->column + v * LANES, lanes_in(block, at->column, v, panels));
        UNROLL for (int r = 0; r < rows; r++) sums[r][v] = bias;
    }
}

INLINE void prefetch_tile(const float *base, int64_t pitch, const tile *at, int rows, int panels) {
    base += at->row * pitch + at->column;
    UNROLL for (int r = 0; r < rows; r++, base += pitch) {
        UNROLL for (int p = 0; p < panels; p++) __builtin_prefetch(base + p * KILN_PANEL);
    }
}

INLINE void add_products(const kiln_gemm_block *block, const tile *at, tile_sums sums, int rows,
                         int panels) {
    const int64_t depth = block->depth, stride = block->panel_stride, step = at->lookahead_step;
    const float *b = block->b + at->column / KILN_PANEL * stride;
    const float *const *runs = block->a + at->row;
    const char *lookahead = at->lookahead;
    for (int64_t s = block->segments; s > 0; s--, runs += block->a_stride) {
        const float *a[TILE_ROWS];
        UNROLL for (int r = 0; r < rows; r++) a[r] = runs[r] + block->a_offset + depth;
        int64_t k = -depth;
        do {
            vec weights[TILE_VECTORS];
            UNROLL for (int v = 0; v < panels * PANEL_VECTORS; v++) {
                weights[v] = load(b + v / PANEL_VECTORS * stride + v % PANEL_VECTORS * LANES);
            }
            __builtin_prefetch(lookahead, 0, 2);
            UNROLL for (int r = 0; r < rows; r++) {
                vec x = splat(a[r][k]);
                UNROLL for (int v = 0; v < panels * PANEL_VECTORS; v++) {
                    sums[r][v] = multiply_add(x, weights[v], sums[r][v]);
                }
            }
            b += KILN_PANEL;
            lookahead += step;
        } while (++k);
    }
}

INLINE void store_sums(const kiln_gemm_block *block, const tile *at, tile_sums sums, int rows,
                       int panels) {
    const kiln_finish finish = block->finish;
    const int64_t pitch = block->c_pitch, row = at->row, column = at->column;
    float *c = block->c + row * pitch + column;
    int64_t counts[TILE_VECTORS];
    UNROLL for (int v = 0; v < panels * PANEL_VECTORS; v++) {
        counts[v] = lanes_in(block, column, v, panels);
    }
    UNROLL for (int r = 0; r < rows; r++, c += pitch) {
        UNROLL for (int v = 0; v < panels * PANEL_VECTORS; v++) {
            vec y = finished(&finish, sums[r][v], row + r, column + v * LANES, counts[v]);
            store_some(c + v * LANES, y, counts[v]);
        }
    }
}

INLINE void compute_tile(const kiln_gemm_block *block, const tile *at, int rows, int panels) {
    if (rows > TILE_ROWS || panels > TILE_PANELS) return;
    tile_sums sums;
    start_sums(block, at, sums, rows, panels);
    if (!block->accumulates) prefetch_tile(block->c, block->c_pitch, at, rows, panels);
    if (block->finish.residual) {
        prefetch_tile(block->finish.residual, block->finish.residual_pitch, at, rows, panels);
    }
    add_products(block, at, sums, rows, panels);
    store_sums(block, at, sums, rows, panels);
}

/* A function for each size of tile, so that each has the registers to itself. */
#define EACH_HEIGHT(X, panels)                                                                     \
    X(1, panels) X(2, panels) X(3, panels) X(4, panels) X(5, panels) X(6, panels)
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#define DEFINE_TILE(rows, panels)                                                                  \
    static void tile_##rows##x##panels(const kiln_gemm_block *block, const tile *at) {             \
        compute_tile(block, at, rows, panels);                                                     \
    }
#define LIST_TILE(rows, panels) [(panels)-1][(rows)-1] = tile_##rows##x##panels,

EACH_TILE(DEFINE_TILE)
static void (*const tiles[4][6])(const kiln_gemm_block *, const tile *) = {EACH_TILE(LIST_TILE)};

void KILN_KERNEL(gemm)(const kiln_gemm_block *block) {
    const int64_t row_tiles = (block->rows + TILE_ROWS - 1) / TILE_ROWS;
    const int64_t tile_count = row_tiles * ((block->columns + TILE_COLUMNS - 1) / TILE_COLUMNS);
    /* The lookahead is spread over as many tiles as there are: 1 << spread share each run. */
    const kiln_lookahead *ahead = &block->lookahead;
    int spread = 0;
    while (spread < 4 && (int64_t)ahead->runs << (spread + 1) <= tile_count) spread++;
    const int64_t step = ahead->step >> spread, share = step * block->segments * block->depth;

    tile at = {0};
    int64_t number = 0;
    for (int64_t tiles_left = row_tiles; tiles_left > 0; tiles_left--) {
        /* The last tiles are evened out, because a very low one cannot keep the multipliers busy.
         */
        int64_t left = block->rows - at.row, rows = TILE_ROWS;
        while ((rows - 1) * tiles_left >= left) rows--;
        for (at.column = 0; at.column < block->columns; at.column += TILE_COLUMNS, number++) {
            int64_t run = number >> spread, part = number - (run << spread);
            bool looks_ahead = run < ahead->runs;
            at.lookahead = looks_ahead ? ahead->start + run * ahead->stride + part * share
                                       : (const char *)block;
            at.lookahead_step = looks_ahead ? step : 0;
            int64_t columns = kiln_min(block->columns - at.column, TILE_COLUMNS);
            tiles[(columns - 1) / KILN_PANEL][rows - 1](block, &at);
        }
        at.row += rows;
    }
}
