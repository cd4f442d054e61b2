/* Reading and changing shapes, joining tensors, and making new ones. */
#include "import/formulas.h"
#include "import/tf/importer.h"
#include "import/tf/rules/rules.h"

static kiln_value *as_out_type(kiln_tf_call *c, kiln_value *sizes) {
    return kiln_emit_cast(c->b, sizes, kiln_tf_type(c, "out_type", KILN_I32));
}

static kiln_value *shape(kiln_tf_call *c) {
    if (!kiln_tf_reserve_outputs(c, c->count)) return NULL;
    for (int i = 0; i < c->count; i++) c->out[i] = as_out_type(c, kiln_emit_shape(c->b, c->in[i]));
    return c->out[0];
}

static kiln_value *size(kiln_tf_call *c) {
    const kiln_type *type = &c->in[0]->type;
    return as_out_type(c, kiln_emit_dim(c->b, kiln_dim_product(type->dims, type->rank)));
}

static kiln_value *rank(kiln_tf_call *c) {
    return kiln_emit_scalar(c->b, KILN_I32, c->in[0]->type.rank);
}

/* Old graphs give a scalar where a shape of one size is meant. */
static kiln_value *as_shape(kiln_tf_call *c, kiln_value *sizes) {
    return sizes->type.rank == 0 ? kiln_tf_flatten(c, sizes) : sizes;
}

static kiln_value *reshape(kiln_tf_call *c) {
    return KILN_EMIT(c->b, &kiln_op_reshape, NULL, c->in[0], as_shape(c, c->in[1]));
}

static kiln_value *squeeze(kiln_tf_call *c) {
    const kiln_type *type = &c->in[0]->type;
    kiln_ints axes = kiln_tf_ints(c, "squeeze_dims");
    bool is_listed[KILN_MAX_RANK] = {false}, has_open_size = false;
    for (int i = 0; i < axes.count; i++)
        is_listed[kiln_emit_axis(c->b, axes.at[i], type->rank)] = true;
    kiln_dim dims[KILN_MAX_RANK];
    int kept = 0;
    for (int i = 0; i < type->rank; i++) {
        if (axes.count ? !is_listed[i] : !kiln_dim_is(type->dims[i], 1))
            dims[kept++] = type->dims[i];
        has_open_size |= !kiln_dim_is_constant(type->dims[i]);
    }
    if (!axes.count && has_open_size && !c->node->is.was_emitted) {
        kiln_logf(&c->im->request->log, KILN_LOG_NOTICE,
                  "node '%s' squeezes every axis of size 1 from %s; the open axes are kept, "
                  "whatever their sizes in a run",
                  c->node->name, kiln_type_label(type).text);
    }
    return kiln_emit_reshape(c->b, c->in[0], dims, kept);
}

static kiln_value *expand_dims(kiln_tf_call *c) {
    return kiln_emit_unsqueeze(c->b, c->in[0], kiln_tf_input_axis(c, 1, c->in[0]->type.rank + 1));
}

static kiln_value *transpose(kiln_tf_call *c) {
    kiln_ints perm = kiln_tf_input_ints(c, 1);
    for (int i = 0; i < perm.count; i++)
        perm.at[i] = kiln_emit_axis(c->b, perm.at[i], c->in[0]->type.rank);
    return kiln_emit_transpose(c->b, c->in[0], &perm);
}

/* The variant tells whether the axis comes first. */
static kiln_value *concat(kiln_tf_call *c) {
    kiln_value **parts = c->in + c->variant;
    for (int i = 0; i < c->count - 1; i++) parts[i] = as_shape(c, parts[i]);
    int axis = kiln_tf_input_axis(c, c->variant ? 0 : c->count - 1, parts[0]->type.rank);
    return kiln_emit_concat(c->b, parts, c->count - 1, axis);
}

static kiln_value *pack(kiln_tf_call *c) {
    int axis = kiln_emit_axis(c->b, int_attr(c, "axis", 0), c->in[0]->type.rank + 1);
    for (int i = 0; i < c->count; i++) c->in[i] = kiln_emit_unsqueeze(c->b, c->in[i], axis);
    return kiln_emit_concat(c->b, c->in, c->count, axis);
}

static kiln_value *tile(kiln_tf_call *c) {
    return kiln_emit_tile(c->b, c->in[0], c->in[1]);
}

static kiln_value *broadcast_to(kiln_tf_call *c) {
    return KILN_EMIT(c->b, &kiln_op_expand, NULL, c->in[0], c->in[1]);
}

static kiln_value *broadcast_args(kiln_tf_call *c) {
    kiln_value *one = kiln_emit_scalar(c->b, KILN_F32, 1);
    for (int i = 0; i < 2; i++) one = KILN_EMIT(c->b, &kiln_op_expand, NULL, one, c->in[i]);
    return kiln_emit_cast(c->b, kiln_emit_shape(c->b, one), c->in[0]->type.dtype);
}

static kiln_value *fill(kiln_tf_call *c) {
    kiln_value *value = kiln_emit_reshape(c->b, c->in[1], NULL, 0);
    return KILN_EMIT(c->b, &kiln_op_expand, NULL, value, as_shape(c, c->in[0]));
}

static kiln_value *filled_like(kiln_tf_call *c) {
    const kiln_type *type = &c->in[0]->type;
    return kiln_tf_filled(c, type->dtype, c->variant, type->dims, type->rank);
}

static kiln_value *pad(kiln_tf_call *c) {
    return kiln_tf_pad(c, c->in[0], c->in[1], KILN_PAD_CONSTANT, c->count > 2 ? c->in[2] : NULL);
}

static kiln_value *mirror_pad(kiln_tf_call *c) {
    kiln_pad_mode mode = attr_is(c, "mode", "REFLECT") ? KILN_PAD_REFLECT : KILN_PAD_SYMMETRIC;
    return kiln_tf_pad(c, c->in[0], c->in[1], mode, NULL);
}

static kiln_value *range(kiln_tf_call *c) {
    for (int i = 0; i < 3; i++) c->in[i] = kiln_emit_reshape(c->b, c->in[i], NULL, 0);
    return kiln_emit_range(c->b, c->in[0], c->in[1], c->in[2]);
}

static kiln_value *lin_space(kiln_tf_call *c) {
    kiln_dtype dtype = c->in[0]->type.dtype;
    kiln_value *count = kiln_tf_index(c, c->in[2]);
    kiln_value *gaps = kiln_emit_cast(c->b, WITH_SCALAR(MAX, WITH_SCALAR(SUB, count, 1), 1), dtype);
    kiln_value *steps = kiln_emit_cast(c->b, KILN_EMIT(c->b, &kiln_op_iota, NULL, count), dtype);
    kiln_value *step = BINARY(DIV, BINARY(SUB, c->in[1], c->in[0]), gaps);
    return kiln_emit_select(c->b, BINARY(EQUAL, steps, gaps), c->in[1],
                            BINARY(ADD, c->in[0], BINARY(MUL, steps, step)));
}

static kiln_value *random_uniform(kiln_tf_call *c) {
    kiln_dtype dtype = kiln_tf_type(c, "dtype", KILN_F32);
    kiln_value *x = KILN_EMIT(c->b, &kiln_op_random, NULL, c->in[0]);
    /* Rounding to a narrow type must not reach 1. */
    if (kiln_dtype_size(dtype) == 2)
        x = WITH_SCALAR(MIN, x, dtype == KILN_F16 ? 1 - 0x1p-11 : 1 - 0x1p-8);
    return kiln_emit_cast(c->b, x, dtype);
}

static kiln_value *random_normal(kiln_tf_call *c) {
    kiln_value *normal = kiln_emit_normal(c->b, c->in[0]);
    return kiln_emit_cast(c->b, normal, kiln_tf_type(c, "dtype", KILN_F32));
}

const kiln_tf_rule kiln_tf_shape_rules[] = {
    {"Shape", 1, shape},
    {"ShapeN", 1, shape},
    {"VariableShape", 1, shape},
    {"Size", 1, size},
    {"Rank", 1, rank},
    {"Reshape", 2, reshape},
    {"Squeeze", 1, squeeze},
    {"ExpandDims", 2, expand_dims},
    {"Transpose", 2, transpose},
    {"ConjugateTranspose", 2, transpose},
    {"Concat", 2, concat, 1},
    {"ConcatV2", 2, concat, 0},
    {"Pack", 1, pack},
    {"Tile", 2, tile},
    {"BroadcastTo", 2, broadcast_to},
    {"BroadcastArgs", 2, broadcast_args},
    {"Fill", 2, fill},
    {"ZerosLike", 1, filled_like, 0},
    {"OnesLike", 1, filled_like, 1},
    {"Pad", 2, pad},
    {"PadV2", 3, pad},
    {"MirrorPad", 2, mirror_pad},
    {"Range", 3, range},
    {"LinSpace", 3, lin_space},
    {"RandomUniform", 1, random_uniform},
    {"RandomStandardNormal", 1, random_normal},
    {NULL},
};
