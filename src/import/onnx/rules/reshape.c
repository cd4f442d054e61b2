/* Operators that read or rearrange shapes. */
#include "base/integer.h"
#include "import/onnx/expansions.h"

static kiln_value *import_identity(kiln_onnx_call *c) {
    return input(c, 0);
}

static int clamp_position(int64_t position, int rank) {
    return (int)kiln_min(kiln_max(position < 0 ? position + rank : position, 0), rank);
}

static kiln_value *import_shape(kiln_onnx_call *c) {
    const kiln_type *type = &input(c, 0)->type;
    int start = clamp_position(kiln_onnx_int(c, "start", 0), type->rank);
    int end = clamp_position(kiln_onnx_int(c, "end", type->rank), type->rank);
    return kiln_emit_dims(c->b, type->dims + start, end > start ? end - start : 0);
}

static kiln_value *import_size(kiln_onnx_call *c) {
    return kiln_emit_dim(c->b, dims_between(input(c, 0), 0, rank_of(input(c, 0))));
}

/* A 0 in the target stands for x's size on that axis. A size that the model computed from other
 * sizes is taken literally even when it comes to 0, as its exporter meant it. */
static kiln_value *resolve_zeroes(kiln_builder *b, kiln_value *x, kiln_value *shape, int count) {
    kiln_value *sizes[KILN_MAX_RANK];
    bool has_changed = false;
    for (int axis = 0; axis < count; axis++) {
        kiln_dim size = kiln_type_element(&shape->type, axis);
        sizes[axis] = chunk(b, shape, 0, axis, kiln_dim_of(1));
        if (axis >= rank_of(x) || !(kiln_dim_is(size, 0) || kiln_dim_is_unknown(size))) continue;
        kiln_value *kept = kiln_emit_dims(b, &x->type.dims[axis], 1);
        sizes[axis] = kiln_dim_is(size, 0)
                          ? kept
                          : kiln_emit_select(b, equal_scalar(b, sizes[axis], 0), kept, sizes[axis]);
        has_changed = true;
    }
    return has_changed ? kiln_emit_concat(b, sizes, count, 0) : shape;
}

static kiln_value *import_reshape(kiln_onnx_call *c) {
    kiln_value *x = input(c, 0), *shape = kiln_onnx_vector(c, 1, "shape");
    if (!shape) return KILN_ONNX_INVALID(c, "it has no target shape");
    int count;
    if (!kiln_onnx_vector_length(c, shape, KILN_MAX_RANK, &count)) return failed(c);
    if (!kiln_onnx_int(c, "allowzero", 0)) shape = resolve_zeroes(c->b, x, shape, count);
    return KILN_EMIT(c->b, &kiln_op_reshape, NULL, x, shape);
}

static kiln_value *import_flatten(kiln_onnx_call *c) {
    kiln_value *x = input(c, 0);
    int rank = rank_of(x);
    int axis = kiln_onnx_int(c, "axis", 1) == rank ? rank : kiln_onnx_axis(c, "axis", 1, rank);
    return RESHAPE(c->b, x, dims_between(x, 0, axis), dims_between(x, axis, rank));
}

kiln_value *kiln_onnx_axis_flags(kiln_builder *b, kiln_value *axes, int rank) {
    kiln_value *column = along_axis(b, modulo_scalar(b, axes, rank), 0, 2);
    return reduce_axis(b, KILN_REDUCE_MAX, equal(b, column, iota(b, kiln_dim_of(rank))), 0, false);
}

kiln_value *kiln_onnx_squeeze_at_run_time(kiln_builder *b, kiln_value *x, kiln_value *axes,
                                          int count) {
    kiln_value *flags = as_int64(b, kiln_onnx_axis_flags(b, axes, rank_of(x))), *sorted[2];
    kiln_value *operands[] = {flags, kiln_emit_int(b, rank_of(x) - count)};
    kiln_emit_node(b, &kiln_op_top_k, &(kiln_top_k_attrs){0, true}, operands, 2, sorted);
    kiln_value *shape = kiln_emit_gather(b, kiln_emit_shape(b, x), sorted[1], 0);
    return KILN_EMIT(b, &kiln_op_reshape, NULL, x, shape);
}

kiln_value *kiln_onnx_isolate_axis(kiln_builder *b, kiln_value *x, kiln_value *axis) {
    kiln_value *positions = iota(b, kiln_dim_of(rank_of(x)));
    axis = modulo_scalar(b, axis, rank_of(x));
    kiln_value *sizes[] = {less(b, positions, axis), equal(b, positions, axis),
                           less(b, axis, positions)};
    for (int i = 0; i < 3; i++) {
        kiln_value *factors = where(b, sizes[i], kiln_emit_shape(b, x), 1);
        sizes[i] = reduce_axis(b, KILN_REDUCE_PRODUCT, factors, 0, true);
    }
    return KILN_EMIT(b, &kiln_op_reshape, NULL, x, kiln_emit_concat(b, sizes, 3, 0));
}

/* Without axes, the result's rank would depend on the open sizes. */
static kiln_value *squeeze_fixed_ones(const kiln_onnx_call *c, kiln_value *x) {
    kiln_dim dims[KILN_MAX_RANK];
    int rank = 0;
    bool may_hide_one = false;
    for (int axis = 0; axis < rank_of(x); axis++) {
        kiln_dim size = dim_at(x, axis);
        if (kiln_dim_is(size, 1)) continue;
        may_hide_one |= !kiln_dim_differ(size, kiln_dim_of(1));
        dims[rank++] = size;
    }
    if (may_hide_one) {
        kiln_logf(&c->scope->importer->request->log, KILN_LOG_NOTICE,
                  "node '%s' (Squeeze) names no axes; it keeps the open axes of %s even when "
                  "their size is 1",
                  c->node->name, kiln_type_label(&x->type).text);
    }
    return kiln_emit_reshape(c->b, x, dims, rank);
}

static kiln_value *import_squeeze(kiln_onnx_call *c) {
    kiln_value *x = input(c, 0), *axes = kiln_onnx_vector(c, 1, "axes");
    int count = 0, rank = 0;
    if (axes && !kiln_onnx_vector_length(c, axes, KILN_MAX_RANK, &count)) return failed(c);
    if (!count) return squeeze_fixed_ones(c, x);
    kiln_ints known;
    if (!kiln_constant_ints(axes, &known)) {
        return kiln_onnx_squeeze_at_run_time(c->b, x, axes, count);
    }
    bool is_dropped[KILN_MAX_RANK] = {false};
    for (int i = 0; i < count; i++)
        is_dropped[kiln_emit_axis(c->b, known.at[i], rank_of(x))] = true;
    kiln_dim dims[KILN_MAX_RANK];
    for (int axis = 0; axis < rank_of(x); axis++) {
        if (!is_dropped[axis]) {
            dims[rank++] = dim_at(x, axis);
        } else if (kiln_dim_differ(dim_at(x, axis), kiln_dim_of(1))) {
            return KILN_ONNX_INVALID(c, "axis %d of %s does not have size 1", axis,
                                     kiln_type_label(&x->type).text);
        }
    }
    return kiln_emit_reshape(c->b, x, dims, rank);
}

static kiln_value *unsqueeze_at_run_time(kiln_builder *b, kiln_value *x, kiln_value *axes,
                                         int rank) {
    kiln_value *is_old = kiln_emit_unary(b, KILN_FN_NOT, kiln_onnx_axis_flags(b, axes, rank));
    kiln_value *sources = where(b, is_old, running_sum(b, as_int64(b, is_old), 0, false), 0);
    kiln_value *sizes = CONCAT(b, 0, kiln_emit_ints(b, (int64_t[]){1}, 1), kiln_emit_shape(b, x));
    return KILN_EMIT(b, &kiln_op_reshape, NULL, x, kiln_emit_gather(b, sizes, sources, 0));
}

static kiln_value *import_unsqueeze(kiln_onnx_call *c) {
    kiln_value *x = input(c, 0), *axes = kiln_onnx_vector(c, 1, "axes");
    if (!axes) return KILN_ONNX_INVALID(c, "it names no axes");
    int count;
    if (!kiln_onnx_vector_length(c, axes, KILN_MAX_RANK - rank_of(x), &count)) return failed(c);
    int rank = rank_of(x) + count;
    kiln_ints known;
    if (!kiln_constant_ints(axes, &known)) return unsqueeze_at_run_time(c->b, x, axes, rank);
    bool is_new[KILN_MAX_RANK] = {false};
    for (int i = 0; i < count; i++) {
        int axis = kiln_emit_axis(c->b, known.at[i], rank);
        if (is_new[axis]) return KILN_ONNX_INVALID(c, "it names axis %d twice", axis);
        is_new[axis] = true;
    }
    kiln_dim dims[KILN_MAX_RANK];
    for (int axis = 0, old = 0; axis < rank; axis++) {
        dims[axis] = is_new[axis] ? kiln_dim_of(1) : dim_at(x, old++);
    }
    return kiln_emit_reshape(c->b, x, dims, rank);
}

static kiln_value *import_transpose(kiln_onnx_call *c) {
    kiln_ints perm = kiln_onnx_ints(c, "perm");
    if (!perm.count) {
        for (int axis = rank_of(input(c, 0)); axis-- > 0;) perm.at[perm.count++] = axis;
    }
    return kiln_emit_transpose(c->b, input(c, 0), &perm);
}

static kiln_value *import_expand(kiln_onnx_call *c) {
    return KILN_EMIT(c->b, &kiln_op_expand, NULL, input(c, 0), kiln_onnx_vector(c, 1, "shape"));
}

static kiln_value *import_tile(kiln_onnx_call *c) {
    if (input(c, 2)) return KILN_ONNX_UNSUPPORTED(c, "export the model with opset 6 or later");
    return kiln_emit_tile(c->b, input(c, 0), kiln_onnx_vector(c, 1, "repeats"));
}

static kiln_value *import_depth_to_space(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 4, 4)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0);
    kiln_dim block = kiln_dim_of(kiln_onnx_positive(c, "blocksize", 0));
    kiln_dim n = dim_at(x, 0), h = dim_at(x, 2), w = dim_at(x, 3);
    kiln_dim depth = kiln_dim_floor_div(dim_at(x, 1), kiln_dim_mul(block, block));
    x = channels_last(b, x);
    if (KILN_ONNX_CHOICE(c, "mode", "DCR", "CRD")) {
        x = TRANSPOSE(b, RESHAPE(b, x, n, h, w, depth, block, block), 0, 1, 4, 2, 5, 3);
    } else {
        x = TRANSPOSE(b, RESHAPE(b, x, n, h, w, block, block, depth), 0, 1, 3, 2, 4, 5);
    }
    x = RESHAPE(b, x, n, kiln_dim_mul(h, block), kiln_dim_mul(w, block), depth);
    return channels_first(b, x);
}

static kiln_value *import_space_to_depth(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 4, 4)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0);
    kiln_dim block = kiln_dim_of(kiln_onnx_positive(c, "blocksize", 0));
    kiln_dim n = dim_at(x, 0), depth = dim_at(x, 1);
    kiln_dim h = kiln_dim_floor_div(dim_at(x, 2), block);
    kiln_dim w = kiln_dim_floor_div(dim_at(x, 3), block);
    x = RESHAPE(b, channels_last(b, x), n, h, block, w, block, depth);
    x = KILN_ONNX_CHOICE(c, "mode", "DCR", "CRD") ? TRANSPOSE(b, x, 0, 1, 3, 5, 2, 4)
                                                  : TRANSPOSE(b, x, 0, 1, 3, 2, 4, 5);
    return channels_first(b, RESHAPE(b, x, n, h, w, dims_between(x, 3, 6)));
}

const kiln_onnx_rule kiln_onnx_reshape_rules[] = {
    {"DepthToSpace", import_depth_to_space, 1},
    {"Expand", import_expand, 2},
    {"Flatten", import_flatten, 1},
    {"Identity", import_identity, 1, .takes = KILN_ONNX_OPTIONALS},
    {"Reshape", import_reshape, 1},
    {"Shape", import_shape, 1},
    {"Size", import_size, 1},
    {"SpaceToDepth", import_space_to_depth, 1},
    {"Squeeze", import_squeeze, 1},
    {"Tile", import_tile, 2},
    {"Transpose", import_transpose, 1},
    {"Unsqueeze", import_unsqueeze, 1},
    {0},
};
