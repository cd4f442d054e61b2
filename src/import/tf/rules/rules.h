/* One rule for each TensorFlow operator, and the shorthands that rules are written in. */
#ifndef KILN_IMPORT_TF_RULES_RULES_H
#define KILN_IMPORT_TF_RULES_RULES_H

#include "import/tf/graph.h"
#include "ops/emit.h"

/* One node being emitted. Errors go to the builder, whose calls then give a scalar in place of
 * their results: a rule must stay in bounds whatever ranks it meets. */
typedef struct kiln_tf_call {
    struct kiln_tf_importer *im;
    kiln_builder *b;
    const kiln_tf_node *node;
    int variant; /* The rule's. */
    kiln_value **in;
    int count;
    kiln_value **out; /* See kiln_tf_reserve_outputs(). */
    int out_count;
} kiln_tf_call;

typedef struct kiln_tf_rule {
    const char *op;
    int input_count; /* The fewest that it takes. */
    /* Returns output 0. NULL for a node that passes on its input 0, or whose role says more. */
    kiln_value *(*emit)(kiln_tf_call *c);
    int variant;
    const char *outputs; /* If there are several: their names in functions, joined by spaces. */
    kiln_tf_role role;
    bool takes_lists;
} kiln_tf_rule;

/* Each family ends with a NULL `op`, and the list of them with NULL. */
extern const kiln_tf_rule *const kiln_tf_rule_families[];
extern const kiln_tf_rule kiln_tf_structure_rules[], kiln_tf_elementwise_rules[],
    kiln_tf_reduction_rules[], kiln_tf_shape_rules[], kiln_tf_slice_rules[], kiln_tf_index_rules[],
    kiln_tf_segment_rules[], kiln_tf_conv_rules[], kiln_tf_pool_rules[], kiln_tf_block_rules[],
    kiln_tf_norm_rules[], kiln_tf_image_rules[], kiln_tf_filter_rules[], kiln_tf_selection_rules[],
    kiln_tf_quantize_rules[], kiln_tf_recurrent_rules[], kiln_tf_list_rules[];

/* Accepts NULL. */
bool kiln_tf_is_elementwise(const kiln_tf_rule *rule);

/* ---- Errors and operands. ---- */

KILN_PRINTF(3, 4)
kiln_value *kiln_tf_fail(kiln_tf_call *c, kiln_status status, const char *format, ...);
/* Makes room for the outputs after the first in `c->out`. False once the builder has failed. */
bool kiln_tf_reserve_outputs(kiln_tf_call *c, int64_t count);
/* Each is false, with the builder failed, unless `x` is as asked. */
bool kiln_tf_has_rank(kiln_tf_call *c, const kiln_value *x, int least, int most);
bool kiln_tf_fixed_size(kiln_tf_call *c, const kiln_value *x, int axis, int64_t *out);
/* Input `index`, which must be known at build time. */
kiln_ints kiln_tf_input_ints(kiln_tf_call *c, int index);
int64_t kiln_tf_input_int(kiln_tf_call *c, int index);
int kiln_tf_input_axis(kiln_tf_call *c, int index, int rank);
kiln_ints kiln_tf_ints(kiln_tf_call *c, const char *attr);
kiln_dtype kiln_tf_type(kiln_tf_call *c, const char *attr, kiln_dtype absent);

static inline int64_t int_attr(const kiln_tf_call *c, const char *name, int64_t absent) {
    return kiln_tf_attr_int(c->node->proto, name, absent);
}

static inline float float_attr(const kiln_tf_call *c, const char *name, float absent) {
    return kiln_tf_attr_float(c->node->proto, name, absent);
}

static inline bool attr_is(const kiln_tf_call *c, const char *name, const char *text) {
    return kiln_tf_attr_is(c->node->proto, name, text);
}

/* ---- Arithmetic. ---- */

#define UNARY(fn, x) kiln_emit_unary(c->b, KILN_FN_##fn, x)
#define BINARY(fn, x, y) kiln_emit_binary(c->b, KILN_FN_##fn, x, y)
#define WITH_SCALAR(fn, x, y) kiln_emit_with_scalar(c->b, KILN_FN_##fn, x, y)
/* A list of kiln_dim, and its length. */
#define DIMS(...)                                                                                  \
    (kiln_dim[]){__VA_ARGS__}, (int)(sizeof((kiln_dim[]){__VA_ARGS__}) / sizeof(kiln_dim))

static inline kiln_value *scalar_like(kiln_tf_call *c, const kiln_value *x, double value) {
    return kiln_emit_scalar(c->b, x->type.dtype, value);
}

/* ---- Shapes. ---- */

kiln_value *kiln_tf_flatten(kiln_tf_call *c, kiln_value *x);
/* An integer tensor of one element as int64[]. */
kiln_value *kiln_tf_index(kiln_tf_call *c, kiln_value *x);
/* Element `index` of an integer tensor as int64[1]. */
kiln_value *kiln_tf_element(kiln_tf_call *c, kiln_value *x, int64_t index);
/* int64 0..size-1. */
kiln_value *kiln_tf_iota(kiln_tf_call *c, kiln_dim size);
/* `x` with axes of size 1 in front, so that its first is `axis`, and behind, up to `rank`. */
kiln_value *kiln_tf_place(kiln_tf_call *c, kiln_value *x, int axis, int rank);
kiln_value *kiln_tf_filled(kiln_tf_call *c, kiln_dtype dtype, double value, const kiln_dim *dims,
                           int rank);
kiln_value *kiln_tf_reduce(kiln_tf_call *c, kiln_reduction reduction, kiln_value *x, int axis,
                           bool keep_dims);
/* `count` axes from `first` on get these int64[count] pads of zeroes; negative ones crop. */
kiln_value *kiln_tf_pad_axes(kiln_tf_call *c, kiln_value *x, int first, int count,
                             kiln_value *fronts, kiln_value *backs);
kiln_value *kiln_tf_pad_back(kiln_tf_call *c, kiln_value *x, int axis, kiln_value *size);
/* Column 0 or 1 of an [n, 2] table of pads, as int64[n]. */
kiln_value *kiln_tf_pad_column(kiln_tf_call *c, kiln_value *table, int column);
/* Pads by an [rank, 2] table. `value` may be NULL. */
kiln_value *kiln_tf_pad(kiln_tf_call *c, kiln_value *x, kiln_value *table, kiln_pad_mode mode,
                        kiln_value *value);
/* The positions of a vector's true elements, as int64[found]. */
kiln_value *kiln_tf_true_positions(kiln_tf_call *c, kiln_value *mask);

/* ---- Windows. ---- */

/* These follow the node's data_format. */
bool kiln_tf_is_channels_first(kiln_tf_call *c);
kiln_value *kiln_tf_to_channels_last(kiln_tf_call *c, kiln_value *x);
kiln_value *kiln_tf_from_channels_last(kiln_tf_call *c, kiln_value *x);
/* The spatial part of a list with one entry for each axis. Empty gives ones. */
kiln_ints kiln_tf_spatial(kiln_tf_call *c, kiln_ints all, int spatial_rank);
/* The node's padding, with the given strides and dilations for every axis. */
kiln_window kiln_tf_window(kiln_tf_call *c, kiln_ints strides, kiln_ints dilations,
                           int spatial_rank);
/* If the node, a BatchToSpaceND, ends a dilated convolution: that convolution. Else NULL. */
kiln_value *kiln_tf_dilated_conv(kiln_tf_call *c);
/* Bilinear resizing as ResizeBilinear does it. */
kiln_value *kiln_tf_resize_linear(kiln_tf_call *c, kiln_value *x, kiln_value *size,
                                  bool align_corners);

#endif
