#include "passes/match.h"

#include <assert.h>
#include <string.h>

#include "base/integer.h"

kiln_value *kiln_other_operand(const kiln_node *node, const kiln_value *value) {
    return node->inputs[node->inputs[0] == value ? 1 : 0];
}

kiln_node *kiln_next_in_chain(const kiln_value *value) {
    kiln_node *user = kiln_only_user(value);
    return user && value->producer && user->parent == value->producer->parent ? user : NULL;
}

kiln_value *kiln_before_reshapes(kiln_value *value) {
    while (kiln_producer_if(value, KILN_OP_RESHAPE)) value = value->producer->inputs[0];
    return value;
}

bool kiln_is_scalar(const kiln_value *value, double *out) {
    return kiln_is_constant(value) && value->type.rank == 0 && kiln_constant_scalar(value, out);
}

bool kiln_is_scalar_equal(const kiln_value *value, double expected) {
    double actual;
    return kiln_is_scalar(value, &actual) && actual == expected;
}

bool kiln_is_uniform(const kiln_value *value, double *out) {
    if (!kiln_is_constant(value)) return false;
    kiln_view view = kiln_constant_view(value);
    size_t size = kiln_view_size(&view), step = kiln_dtype_size(view.dtype);
    if (!size || memcmp(view.data, (const char *)view.data + step, size - step) != 0) return false;
    *out = kiln_load_float(view.dtype, view.data, 0);
    return true;
}

bool kiln_is_private_constant(const kiln_value *value) {
    return kiln_is_constant(value) && kiln_weight_use_count(value->weight) == 1;
}

bool kiln_has_only_scalar_operands(const kiln_node *node) {
    double ignored;
    for (int i = 1; i < node->input_count && node->inputs[i]; i++) {
        if (!kiln_is_scalar(node->inputs[i], &ignored)) return false;
    }
    return true;
}

kiln_value *kiln_unscaled(const kiln_value *value, double *out_factor) {
    const kiln_node *node = value->producer;
    kiln_fn fn = kiln_fn_of(node);
    double scalar;
    if (fn != KILN_FN_MUL && fn != KILN_FN_DIV) return NULL;
    if (!kiln_is_float(value->type.dtype) || !kiln_is_scalar(node->inputs[1], &scalar)) return NULL;
    if (fn == KILN_FN_DIV && scalar == 0) return NULL;
    *out_factor = fn == KILN_FN_MUL ? scalar : 1 / scalar;
    return node->inputs[0];
}

kiln_value *kiln_unshifted(const kiln_value *value, double *out_term) {
    const kiln_node *add = kiln_producer_if_fn(value, KILN_FN_ADD);
    return add && kiln_is_scalar(add->inputs[1], out_term) ? add->inputs[0] : NULL;
}

bool kiln_broadcasts_into(const kiln_type *part, const kiln_type *whole) {
    if (part->rank > whole->rank) return false;
    for (int i = 0; i < part->rank; i++) {
        kiln_dim target = whole->dims[whole->rank - part->rank + i];
        if (!kiln_dim_is(part->dims[i], 1) && !kiln_dim_equal(part->dims[i], target)) return false;
    }
    return true;
}

int kiln_varying_axis(const kiln_type *part, int rank) {
    int axis = KILN_NO_AXIS;
    for (int i = 0; i < part->rank; i++) {
        if (kiln_dim_is(part->dims[i], 1)) continue;
        if (axis != KILN_NO_AXIS) return KILN_SEVERAL_AXES;
        axis = rank - part->rank + i;
    }
    return axis;
}

kiln_dim kiln_element_count(const kiln_value *value) {
    return kiln_dim_product(value->type.dims, value->type.rank);
}

static kiln_dim assumed_size(const kiln_symbol *symbol, void *size) {
    (void)symbol;
    return kiln_dim_of(*(const int64_t *)size);
}

kiln_dim kiln_dim_assuming(kiln_dim dim, int64_t size) {
    return kiln_dim_substitute(dim, assumed_size, &size);
}

double kiln_count_assuming(const kiln_dim *dims, int rank, int64_t size) {
    double count = 1;
    for (int i = 0; i < rank; i++) {
        kiln_dim dim = kiln_dim_assuming(dims[i], size);
        count *= (double)(kiln_dim_is_constant(dim) ? kiln_max(dim.value, 1) : size);
    }
    return count;
}

static bool originates_at(const kiln_symbol *symbol, void *node) {
    return symbol->origin->producer == node;
}

bool kiln_shape_is_foreseen(const kiln_value *value) {
    for (int i = 0; i < value->type.rank && value->producer; i++) {
        if (kiln_dim_any_symbol(value->type.dims[i], originates_at, value->producer)) return false;
    }
    return true;
}

static int64_t clamp_bound(int64_t bound, int64_t size) {
    return bound < 0 ? kiln_max(bound + size, 0) : kiln_min(bound, size);
}

bool kiln_slice_range(const kiln_node *node, kiln_range *out) {
    if (!node || node->op->id != KILN_OP_SLICE) return false;
    const kiln_ints *axes = &((const kiln_slice_attrs *)node->attrs)->axes;
    kiln_ints starts, ends, steps;
    if (axes->count != 1 || !kiln_constant_ints(node->inputs[1], &starts) ||
        !kiln_constant_ints(node->inputs[2], &ends) ||
        !kiln_constant_ints(node->inputs[3], &steps) || steps.at[0] != 1) {
        return false;
    }
    kiln_dim size = node->inputs[0]->type.dims[axes->at[0]];
    if (!kiln_dim_is_constant(size)) return false;
    out->axis = (int)axes->at[0];
    out->begin = clamp_bound(starts.at[0], size.value);
    out->end = kiln_max(out->begin, clamp_bound(ends.at[0], size.value));
    return true;
}

bool kiln_is_pointwise_conv(const kiln_node *node) {
    if (!node || node->op->id != KILN_OP_CONV) return false;
    const kiln_window *window = &((const kiln_conv_attrs *)node->attrs)->window;
    for (int i = 0, rank = window->strides.count; i < rank; i++) {
        if (!kiln_dim_is(node->inputs[1]->type.dims[i + 1], 1) || window->strides.at[i] != 1 ||
            window->pads.at[i] || window->pads.at[rank + i]) {
            return false;
        }
    }
    return true;
}

kiln_value *kiln_emit_folded(kiln_builder *b, kiln_value *value) {
    kiln_value *folded[KILN_MAX_OUTPUTS];
    return value->producer && kiln_fold_node(b, value->producer, folded) ? folded[0] : value;
}

kiln_value *kiln_emit_like(kiln_builder *b, const kiln_node *node, const void *attrs,
                           kiln_value *first) {
    kiln_value *inputs[8] = {first};
    assert(node->input_count <= (int)KILN_COUNT_OF(inputs));
    for (int i = 1; i < node->input_count; i++) inputs[i] = node->inputs[i];
    return kiln_emit(b, node->op, attrs, inputs, node->input_count);
}

kiln_value *kiln_emit_reshape_like(kiln_builder *b, kiln_value *x, const kiln_value *model) {
    return kiln_emit_reshape(b, x, model->type.dims, model->type.rank);
}

kiln_value *kiln_emit_with_rank(kiln_builder *b, kiln_value *x, int rank) {
    kiln_dim dims[KILN_MAX_RANK];
    int added = rank - x->type.rank;
    if (added <= 0) return x;
    for (int i = 0; i < rank; i++) dims[i] = i < added ? kiln_dim_of(1) : x->type.dims[i - added];
    return kiln_emit_reshape(b, x, dims, rank);
}

kiln_error *kiln_replace_root(kiln_patch *patch, kiln_node *root, kiln_value *value) {
    return value ? kiln_patch_replace(patch, root->outputs[0], value) : NULL;
}
