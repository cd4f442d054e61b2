/* The microkernels: each is written once, in this folder, and compiled for every family.
 *
 * They run on one thread, and never allocate, fail, or touch memory outside their operands. Sizes,
 * strides and pitches count elements. A pitch is the distance from one row to the next. */
#ifndef KILN_CPU_KERNELS_KERNELS_H
#define KILN_CPU_KERNELS_KERNELS_H

#include "ir/weight.h"
#include "ops/ops.h"

enum {
    KILN_PANEL = 16, /* Output channels that KILN_PACKING_PANEL16 keeps side by side. */
    KILN_STRIP = 64  /* The most columns in one block of a product. */
};

/* The most words along the depth that a product takes at once, unless they are bytes. Two blocks of
 * b, this one and the next, then take 384 KiB of a second-level cache that has 1 MiB on Zen 4. */
enum { KILN_CPU_BLOCK_DEPTH = 768 };

/* The part of an epilogue that kernels apply while the sums are in registers:
 * clamp(sum + bias + residual, low, high), or a hard swish in place of the clamp. Pointers may be
 * NULL, and are indexed as the output. */
typedef struct kiln_finish {
    const float *bias;
    const float *residual;
    int64_t residual_pitch;
    float low, high;
    bool has_hard_swish;
} kiln_finish;

/* ---- Matrix products. ---- */

/* One number for each column, or one for all. */
typedef struct kiln_per_column {
    const float *data;
    bool is_broadcast;
} kiln_per_column;

/* What becomes of the integer sums of a product of bytes:
 * y = clamp(sum * scale + shift + residual * residual_scale, low, high). */
typedef struct kiln_rescaling {
    kiln_per_column scale, shift, residual_scale;
    const void *residual; /* Bytes or float32, or NULL. */
    int64_t residual_pitch;
    kiln_dtype residual_dtype;
    kiln_dtype dtype; /* Float32; or bytes, whose range holds the bounds; or int32 for bare sums. */
    float low, high;
    void *y;
    int64_t y_pitch;
    /* The result and any residual are uint8, and the bounds are those of the type. */
    bool is_usual;
} kiln_rescaling;

/* Int32 or float32 sums, whose rows are padded to whole panels, and their place in the result. */
typedef struct kiln_sums {
    const void *data;
    kiln_dtype dtype;
    int64_t pitch;
    int64_t row, column, rows, columns;
} kiln_sums;
typedef void kiln_rescale_fn(const kiln_rescaling *rescaling, const kiln_sums *sums);

/* Memory to bring into the cache during a block: `runs` runs, `stride` bytes apart, each with
 * `step` bytes for every step of the block's depth. */
typedef struct kiln_lookahead {
    const char *start;
    int64_t stride;
    int runs, step;
} kiln_lookahead;

/* c[rows, columns] = a b, in words of four bytes: a float, or narrower numbers that follow each
 * other along the depth. A row of `a` is `segments` runs of `depth` words, such as the pixels under
 * a convolution's taps: run s of row r starts `a_offset` words after a[s * a_stride + r]. */
typedef struct kiln_gemm_block {
    const void *const *a;
    int64_t a_stride, a_offset;
    int64_t segments, depth;
    const void
        *padding;  /* Zeroes, or NULL. A tile leaves out a segment whose runs are all these. */
    const void *b; /* Panels of [segments * depth][KILN_PANEL]. */
    int64_t panel_stride;
    float *c;
    int64_t c_pitch;
    int64_t rows, columns;
    bool accumulates; /* The sums start from `c` instead of the bias. */
    kiln_finish finish;
    kiln_lookahead lookahead;
    int64_t a_lookahead; /* From this block's rows of `a` to the next block's, if that is known. */
    /* For bytes, in place of `c` and `finish`. The block has at most KILN_STRIP columns. */
    const kiln_rescaling *rescaling;
    kiln_dtype a_dtype; /* Before it was encoded. */
} kiln_gemm_block;
typedef void kiln_gemm_fn(const kiln_gemm_block *block);

/* Rows of `segments` runs of `depth` elements: run s of row r is at runs[s * rows + r]. */
typedef struct kiln_row_runs {
    const void *const *runs;
    kiln_dtype dtype;
    int64_t rows, segments, depth;
} kiln_row_runs;

/* For each pair of rows in turn, `counts` groups of entries: a step along the block's depth at
 * which either row is not zero, and their values there. An odd last row pairs with itself. */
typedef struct kiln_nonzeros {
    void *upper, *lower;
    uint8_t *steps, *counts;
} kiln_nonzeros;

/* One part of the depth of a product of such lists. */
typedef struct kiln_sparse_block {
    kiln_nonzeros a;
    const void *b; /* Panels of float32, or of bytes in words of four. */
    int64_t panel_stride;
    int64_t rows, depth, columns;
    /* The first part's sums start from `starts`, and the last's are finished into `c`. Between
     * parts they are in `partial`. Those two have whole panels, and `partial` whole pairs. */
    bool is_first, is_last;
    const float *starts;
    float *partial, *c;
    int64_t c_pitch;
    kiln_finish finish;              /* But for its bias. */
    const kiln_rescaling *rescaling; /* For bytes, in place of `c` and `finish`. */
    kiln_lookahead lookahead;        /* With a run for each panel. */
} kiln_sparse_block;

enum { KILN_SPARE_ENTRIES = 8 };

/* A way to multiply that leaves out the zeroes of `a`. */
typedef struct kiln_sparse_multiplier {
    int panels, depth; /* The most in a block. */
    size_t value_size;
    int entries_per_step; /* At most. */
    /* Fitted on Zen 3 and 4, in the dense product's multiplications: one that is not left out, the
     * listing of an element, and what each result takes more. */
    struct {
        double product, element, result;
    } cost;
    /* Lists `length` elements from `first` on of each row's joined runs, and returns the number of
     * entries. The lists need KILN_SPARE_ENTRIES more for each pair than it can have. */
    int64_t (*list)(const kiln_row_runs *from, int64_t first, int64_t length, kiln_nonzeros to);
    void (*gemm)(const kiln_sparse_block *block);
} kiln_sparse_multiplier;

extern const kiln_sparse_multiplier kiln_u8_sparse_avx2;

/* A way to multiply numbers that are narrower than float32. */
typedef struct kiln_multiplier {
    int word_length;     /* How many of them a word holds. */
    kiln_dtype in_place; /* The dtype, if any, whose rows are words as they are. */
    kiln_gemm_fn *gemm;
    /* Joins each row's runs into words. The last is padded with zeroes. */
    void (*encode_rows)(const kiln_row_runs *from, uint32_t *to, int64_t to_pitch);
    kiln_packing weights_in_place; /* The packing, if not the plain one, that it reads as it is. */
    /* Makes words of `depth` elements of each column of a panel in the other packing. */
    void (*encode_weights)(const void *from, uint32_t *to, int64_t depth);
    const kiln_sparse_multiplier *sparse; /* For uint8, or NULL. */
} kiln_multiplier;

extern const kiln_multiplier kiln_bf16_multiplier_avx512;
extern const kiln_multiplier kiln_i8_multiplier_avx512_vnni, kiln_i8_multiplier_avx512;
extern const kiln_multiplier kiln_i8_multiplier_avx2, kiln_i8_multiplier_scalar;
extern const kiln_multiplier kiln_i8_multiplier_neon_dot, kiln_i8_multiplier_neon;

/* ---- Moving and converting. ---- */

/* From any dtype, as Cast converts. */
typedef void kiln_widen_fn(kiln_dtype dtype, const void *from, float *to, int64_t count);
/* `count` steps of the depth, from `first` on, of a panel of bfloat16 in words. */
typedef void kiln_widen_pairs_fn(const uint16_t *panel, int64_t first, int64_t count, float *to);
/* To bytes or bools, from whole numbers in their range. */
typedef void kiln_narrow_fn(const float *from, uint8_t *to, int64_t count);
/* to[c, r] = from[r, c], for any elements of four bytes. */
typedef void kiln_transpose_fn(const float *from, int64_t from_pitch, float *to, int64_t to_pitch,
                               int64_t rows, int64_t columns);
/* Cuts from[depth, columns] into panels of [depth][KILN_PANEL], padded with zeroes. */
typedef void kiln_pack_fn(const float *from, int64_t pitch, float *panels, int64_t depth,
                          int64_t columns);

/* ---- Pointwise functions. Bools are the floats 0 and 1. ---- */

typedef struct kiln_map_operand {
    const float *data;
    int64_t pitch;
    bool is_broadcast; /* One value serves a whole row. */
} kiln_map_operand;

/* The result may be in the place of an operand that has the same layout. */
typedef struct kiln_map_block {
    kiln_map_operand operands[3];
    float *result;
    int64_t result_pitch;
    int64_t rows, columns;
} kiln_map_block;

/* The functions that have vector code, and their arities. CAST copies, and is the only function of
 * one operand that may be given a broadcast one. MULTIPLY_ADD borrows an id that needs no code.
 * SATURATE takes the least byte as a second operand. */
#define KILN_FN_MULTIPLY_ADD KILN_FN_CONSTANT
// clang-format off
#define KILN_MAPPED_FUNCTIONS(X) \
    X(MULTIPLY_ADD, 3) X(CAST, 1) X(NEG, 1) X(ABS, 1) X(FLOOR, 1) \
    X(CEIL, 1) X(ROUND, 1) X(SQRT, 1) X(RSQRT, 1) X(EXP, 1) \
    X(TANH, 1) X(ERF, 1) X(RELU, 1) X(SIGMOID, 1) X(SOFTPLUS, 1) \
    X(SILU, 1) X(HARD_SWISH, 1) X(GELU, 1) X(GELU_TANH, 1) X(NOT, 1) \
    X(IS_NAN, 1) X(IS_INF, 1) X(ADD, 2) X(SUB, 2) X(MUL, 2) \
    X(DIV, 2) X(MIN, 2) X(MAX, 2) X(PRELU, 2) X(EQUAL, 2) \
    X(NOT_EQUAL, 2) X(LESS, 2) X(LESS_EQUAL, 2) X(SELECT, 3) X(CLAMP, 3) \
    X(SATURATE, 2) X(LOG, 1) X(SIN, 1) X(COS, 1) X(EXPM1, 1) \
    X(SIGN, 1)
// clang-format on
typedef void kiln_map_fn(kiln_fn fn, const kiln_map_block *block);

/* ---- Windows. ---- */

/* One line of the output of a window operator that keeps channels apart. */
typedef struct kiln_window_line {
    const void *x;               /* The first input line under the window that is not padding. */
    int64_t lines;               /* How many such lines there are, */
    int64_t line_pitch;          /* and the distance between them. */
    int64_t planes, plane_pitch; /* Likewise. Pools take them all, and convolutions the first. */
    int64_t x_pitch, x_width;
    int64_t kernel, stride, dilation, front; /* Along the line. */
    void *y;
    int64_t y_pitch, y_width;
    int64_t channels;
} kiln_window_line;

/* A convolution whose groups have `group` inputs and as many outputs; `group` divides the family's
 * `lanes`. `weights` are panels of [lines][kernel][group][KILN_PANEL]. */
typedef void kiln_depthwise_fn(const kiln_window_line *line, const float *weights,
                               int64_t panel_stride, int group, const kiln_finish *finish);
/* The same for bytes, whose sums have to be exact as floats. The results go where `rescaling` says,
 * a row for each pixel. */
typedef void kiln_depthwise_bytes_fn(const kiln_window_line *line, kiln_dtype dtype,
                                     const float *weights, int64_t panel_stride, int group,
                                     const kiln_rescaling *rescaling);
/* The maximum if `scales` is NULL; else pixel i is the sum times scales[i] * line_scale. */
typedef void kiln_pool_fn(const kiln_window_line *line, const float *scales, float line_scale);
typedef void kiln_max_pool_bytes_fn(const kiln_window_line *line, kiln_dtype dtype);

/* ---- Winograd's F(4x4, 3x3). A tile has 6x6 positions, `position_stride` apart. ---- */

enum { KILN_WINOGRAD_TILE = 4, KILN_WINOGRAD_SIDE = 6, KILN_WINOGRAD_POSITIONS = 36 };
/* Weights are transformed a third of the positions at a time. */
enum { KILN_WINOGRAD_PARTS = 3, KILN_WINOGRAD_PART = 12 };

/* `pixels` are the tile's 6x6 inputs; padding points at zeroes. */
typedef void kiln_winograd_input_fn(const float *const *pixels, int64_t channels, float *out,
                                    int64_t position_stride);
/* Takes [depth][KILN_PANEL] weights for each of nine taps, and gives as many for each position. */
typedef void kiln_winograd_weights_fn(kiln_dtype dtype, const void *weights, int64_t tap_stride,
                                      int64_t depth, int part, float *out, int64_t position_stride);

typedef struct kiln_winograd_tile {
    const float *sums;
    int64_t position_stride, channels;
    float *y;
    int64_t y_pitch;
    int64_t row_step, column_step; /* In pixels of the image. */
    int height, width;             /* Of the part of the tile that is inside it. */
    kiln_finish finish;
} kiln_winograd_tile;
typedef void kiln_winograd_output_fn(const kiln_winograd_tile *tile);

/* ---- Reductions: SUM, MIN or MAX, of at least one element. ---- */

/* With a `centre`, sums the squared distances from it. */
typedef float kiln_reduce_row_fn(kiln_reduction reduction, const float *x, int64_t count,
                                 const float *centre);
/* y[c] = scale * the reduction of column c. With `centres`, of its squared distances from them. */
typedef void kiln_reduce_columns_fn(kiln_reduction reduction, const float *x, int64_t pitch,
                                    int64_t rows, int64_t columns, const float *centres,
                                    float scale, float *y);
/* For each row, y = exp(x - max(x)), in place if need be, with the maximum and the sum of y. */
typedef struct kiln_exponentials {
    const float *x;
    float *y;
    int64_t pitch, rows, columns;
    float *maxima, *sums;
} kiln_exponentials;
typedef void kiln_exponentiate_fn(const kiln_exponentials *block);
/* One row of a Norm. `scale` and `bias` have `count` elements, or are NULL. */
typedef void kiln_normalise_fn(const kiln_norm_attrs *attrs, const float *x, const float *scale,
                               const float *bias, float *y, int64_t count);
/* y = the sum of weights[i] * rows[i]. */
typedef void kiln_blend_fn(const float *const *rows, const float *weights, int64_t row_count,
                           float *y, int64_t count);
typedef void kiln_blend_bytes_fn(const uint8_t *const *rows, const float *weights,
                                 int64_t row_count, float *y, int64_t count);

#define KILN_CPU_KERNELS(X)                                                                        \
    X(gemm)                                                                                        \
    X(rescale)                                                                                     \
    X(widen)                                                                                       \
    X(widen_pairs)                                                                                 \
    X(narrow)                                                                                      \
    X(transpose)                                                                                   \
    X(pack)                                                                                        \
    X(map)                                                                                         \
    X(depthwise)                                                                                   \
    X(depthwise_bytes)                                                                             \
    X(pool)                                                                                        \
    X(max_pool_bytes)                                                                              \
    X(winograd_input)                                                                              \
    X(winograd_weights)                                                                            \
    X(winograd_output)                                                                             \
    X(reduce_row)                                                                                  \
    X(reduce_columns)                                                                              \
    X(exponentiate)                                                                                \
    X(normalise)                                                                                   \
    X(blend)                                                                                       \
    X(blend_bytes)

/* One family's kernels. */
typedef struct kiln_cpu_kernels {
    int lanes;
    const kiln_sparse_multiplier *sparse;
#define KILN_KERNEL_FIELD(job) kiln_##job##_fn *job; // NOLINT(bugprone-macro-parentheses)
    KILN_CPU_KERNELS(KILN_KERNEL_FIELD)
} kiln_cpu_kernels;

extern const kiln_cpu_kernels kiln_f32_kernels_avx512, kiln_f32_kernels_avx2;
extern const kiln_cpu_kernels kiln_f32_kernels_neon, kiln_f32_kernels_scalar;

#endif
