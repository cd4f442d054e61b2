/* Expansions that the rules of more than one family use. */
#ifndef KILN_IMPORT_ONNX_EXPANSIONS_H
#define KILN_IMPORT_ONNX_EXPANSIONS_H

#include "import/onnx/rule.h"

/* ---- rules/reshape.c. `axes` is an int64 vector of `count` elements, known only in the run. ----
 */

/* bool[rank]: which axes are among `axes`. */
kiln_value *kiln_onnx_axis_flags(kiln_builder *b, kiln_value *axes, int rank);
kiln_value *kiln_onnx_squeeze_at_run_time(kiln_builder *b, kiln_value *x, kiln_value *axes,
                                          int count);
/* `x` as [the axes before, the axis, the axes after], for an int64 scalar `axis`. */
kiln_value *kiln_onnx_isolate_axis(kiln_builder *b, kiln_value *x, kiln_value *axis);

/* ---- rules/slice.c ---- */

/* Pads the end of an axis with `value`, or crops it, to `size`. */
kiln_value *kiln_onnx_fit_axis(kiln_builder *b, kiln_value *x, int axis, kiln_dim size,
                               double value);

/* ---- rules/conv.c and matrix.c: these read the call's attributes. ---- */

kiln_window kiln_onnx_window(const kiln_onnx_call *c, int spatial_rank);
/* On ONNX's layouts. `bias` may be NULL. */
kiln_value *kiln_onnx_conv(const kiln_onnx_call *c, kiln_value *x, kiln_value *weights,
                           kiln_value *bias);
kiln_value *kiln_onnx_gemm(const kiln_onnx_call *c, kiln_value *x, kiln_value *y, kiln_value *bias);

/* ---- rules/quantized.c. Vectors of scales and zero points lie along `axis`, or the last. ---- */

/* Gives float32. `zero` may be NULL. */
kiln_value *kiln_onnx_dequantize(kiln_builder *b, kiln_value *x, kiln_value *scale,
                                 kiln_value *zero, int axis);
/* From float32 to the dtype of `zero`, or if that is NULL, to `dtype`. */
kiln_value *kiln_onnx_quantize(kiln_builder *b, kiln_value *x, kiln_value *scale, kiln_value *zero,
                               kiln_dtype dtype);

/* ---- rules/loop.c ---- */

/* A loop that also collects one value from each iteration into each of its lists. */
typedef struct kiln_onnx_fold {
    kiln_value *trips, *condition; /* Scalars; either may be NULL. */
    kiln_value *const *initial;
    int carried_count, collected_count;
    /* Gets (iteration, carried...) and gives (go on, carried..., collected...). A NULL "go on"
     * means true. */
    kiln_region_fn *step;
    void *user;
    bool keeps_lists; /* Otherwise each list is stacked along a new first axis. */
} kiln_onnx_fold;

/* Returns the last carried values and then the collections, or NULL if the builder has failed. */
kiln_value **kiln_onnx_emit_fold(const kiln_onnx_call *c, const kiln_onnx_fold *fold);

/* ---- rules/attention.c ---- */

/* [B, S, heads * D] as [B, S, heads, D], and back. */
kiln_value *kiln_onnx_split_heads(kiln_builder *b, kiln_value *x, int64_t heads);
kiln_value *kiln_onnx_merge_heads(kiln_builder *b, kiln_value *x);
/* Between [B, S, H, D] and [B, H, S, D]. */
kiln_value *kiln_onnx_swap_heads(kiln_builder *b, kiln_value *x);
/* Copies each head of x[B, S, G, D] so that there are `heads`. */
kiln_value *kiln_onnx_repeat_heads(kiln_builder *b, kiln_value *x, kiln_dim heads);
/* Appends x[B, S, H, D] to past[B, H, T, D], which may be NULL. Gives the whole in both layouts. */
kiln_value *kiln_onnx_extend_cache(kiln_builder *b, kiln_value *past, kiln_value *x,
                                   kiln_value **out_present);

/* The operands are laid out as for kiln_op_attention. */
typedef struct kiln_onnx_attention {
    kiln_value *q, *k, *v;
    kiln_value *bias, *allowed; /* Float and bool, broadcast to [B, H, S, T]. May be NULL. */
    /* The position of the first query among the keys: an int64 scalar, or [B, 1, 1, 1]. */
    kiln_value *offset;
    bool causal;
    int64_t left_window, right_window; /* -1 for no bound. */
    float scale;                       /* 0 for 1 / sqrt(D). */
    float softcap;
    /* If not NULL, gets the scores: raw, capped, masked, and as probabilities. */
    kiln_value **stages;
} kiln_onnx_attention;

/* Gives [B, S, H, E]. */
kiln_value *kiln_onnx_attend(kiln_builder *b, kiln_onnx_attention a);
/* Turns the first 2 * F features of x[B, S, H, D] by cosines and sines of shape [B or 1, S, F]. */
kiln_value *kiln_onnx_rotate(kiln_builder *b, kiln_value *x, kiln_value *cosines, kiln_value *sines,
                             bool interleaved);

#endif
