/* Rules for matrix products. */
#include "passes/axes.h"
#include "passes/match.h"
#include "passes/rules.h"

static kiln_ints matrix_transposition(int rank) {
    kiln_ints perm = kiln_perm_identity(rank);
    perm.at[rank - 2] = rank - 1;
    perm.at[rank - 1] = rank - 2;
    return perm;
}

static kiln_value *emit_with_other_b(kiln_builder *b, const kiln_node *matmul,
                                     kiln_value *transposed) {
    kiln_matmul_attrs attrs = *(const kiln_matmul_attrs *)matmul->attrs;
    attrs.transpose_b = !attrs.transpose_b;
    return KILN_EMIT(b, &kiln_op_matmul, &attrs, matmul->inputs[0], transposed, matmul->inputs[2]);
}

/* A Transpose of b's last two axes becomes an attribute, so a tied weight stays one copy. */
static kiln_error *absorb_transposed_operand(kiln_patch *patch, kiln_node *matmul) {
    const kiln_node *transpose = kiln_producer_if(matmul->inputs[1], KILN_OP_TRANSPOSE);
    if (!transpose) return NULL;
    kiln_ints swap = matrix_transposition(matmul->inputs[1]->type.rank);
    if (!kiln_perm_equal(kiln_perm_of(transpose), &swap)) return NULL;
    return kiln_replace_root(patch, matmul,
                             emit_with_other_b(patch->builder, matmul, transpose->inputs[0]));
}

const kiln_rule kiln_rule_absorb_transposed_operand = {"absorb-transposed-operand", KILN_OP_MATMUL,
                                                       absorb_transposed_operand};

static bool is_linear_layer(const kiln_node *node) {
    return node && node->inputs[1]->type.rank == 2 &&
           !((const kiln_matmul_attrs *)node->attrs)->transpose_a;
}

/* reshape(a w) = reshape(a) w, if the last axis stays. Exporters flatten around a Gemm; without
 * that, what follows can become the epilogue. */
static kiln_error *reshape_before_matmul(kiln_patch *patch, kiln_node *reshape) {
    const kiln_value *before = reshape->inputs[0], *after = reshape->outputs[0];
    const kiln_node *matmul = kiln_producer_if(before, KILN_OP_MATMUL);
    if (!is_linear_layer(matmul) || kiln_next_in_chain(before) != reshape) return NULL;
    kiln_type shape = after->type;
    int last = before->type.rank - 1;
    kiln_dim width = before->type.dims[last];
    if (shape.rank < 2 || !kiln_shape_is_foreseen(after) || !kiln_dim_less(kiln_dim_of(0), width) ||
        !kiln_dim_equal(shape.dims[shape.rank - 1], width)) {
        return NULL;
    }
    kiln_builder *b = patch->builder;
    shape.dims[shape.rank - 1] = matmul->inputs[0]->type.dims[last];
    kiln_value *a = kiln_emit_reshape(b, matmul->inputs[0], shape.dims, shape.rank);
    return kiln_replace_root(patch, reshape, kiln_emit_like(b, matmul, matmul->attrs, a));
}

const kiln_rule kiln_rule_reshape_before_matmul = {"reshape-before-matmul", KILN_OP_RESHAPE,
                                                   reshape_before_matmul};

/* The first of the trailing axes of `type` that have `count` elements, or -1. */
static int flattened_from(const kiln_type *type, kiln_dim count) {
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        if (!kiln_dim_is_constant(type->dims[axis])) return -1;
        if (kiln_dim_equal(kiln_dim_product(type->dims + axis, type->rank - axis), count)) {
            return axis;
        }
    }
    return -1;
}

/* Weights whose K axis is `features`' axes from `first` on, for those axes in the order `back`. */
static kiln_value *emit_reordered_weights(kiln_builder *b, const kiln_node *matmul,
                                          const kiln_type *features, int first,
                                          const kiln_ints *back) {
    kiln_value *weights = matmul->inputs[1];
    int offset = ((const kiln_matmul_attrs *)matmul->attrs)->transpose_b;
    int count = features->rank - first;
    kiln_ints perm = kiln_perm_identity(count + 1);
    kiln_dim dims[KILN_MAX_RANK];
    dims[offset ? 0 : count] = weights->type.dims[1 - offset];
    for (int i = 0; i < count; i++) {
        dims[offset + i] = features->dims[first + i];
        perm.at[offset + i] = back->at[first + i] - first + offset;
    }
    kiln_value *split = kiln_emit_reshape(b, weights, dims, count + 1);
    return kiln_emit_reshape_like(b, kiln_emit_transpose(b, split, &perm), weights);
}

/* flatten(transpose(x)) w = flatten(x) w', where w' has its rows in x's order. */
static kiln_error *permute_flattened_weights(kiln_patch *patch, kiln_node *matmul) {
    const kiln_value *flat = matmul->inputs[0];
    const kiln_node *reshape = kiln_producer_if(flat, KILN_OP_RESHAPE);
    if (!reshape || !is_linear_layer(matmul) || !kiln_shape_is_foreseen(flat)) return NULL;
    const kiln_node *transpose = kiln_producer_if(reshape->inputs[0], KILN_OP_TRANSPOSE);
    if (!transpose || !kiln_is_private_constant(matmul->inputs[1])) return NULL;
    const kiln_type *features = &reshape->inputs[0]->type;
    bool is_transposed = ((const kiln_matmul_attrs *)matmul->attrs)->transpose_b;
    kiln_dim depth = matmul->inputs[1]->type.dims[is_transposed];
    int first = flattened_from(features, depth);
    if (first < 0 || features->rank - first >= KILN_MAX_RANK) return NULL;
    kiln_ints back = kiln_perm_inverse(kiln_perm_of(transpose));
    for (int i = 0; i < first; i++) {
        if (back.at[i] != i) return NULL;
    }
    kiln_builder *b = patch->builder;
    kiln_value *a = kiln_emit_reshape_like(b, transpose->inputs[0], flat);
    kiln_value *weights = emit_reordered_weights(b, matmul, features, first, &back);
    return kiln_replace_root(
        patch, matmul, KILN_EMIT(b, &kiln_op_matmul, matmul->attrs, a, weights, matmul->inputs[2]));
}

const kiln_rule kiln_rule_permute_flattened_weights = {"permute-flattened-weights", KILN_OP_MATMUL,
                                                       permute_flattened_weights};

static bool is_only_read_by_column(const kiln_value *weights) {
    if (kiln_weight_use_count(weights->weight) != weights->use_count) return false;
    KILN_EACH_USE (use, weights) {
        if (use->node->op->id != KILN_OP_MATMUL || use->index != 1) return false;
        if (((const kiln_matmul_attrs *)use->node->attrs)->transpose_b) return false;
    }
    return true;
}

/* A constant b[K, N] becomes [N, K], in all its users at once, unless one needs it as it is. */
static kiln_error *store_weights_by_row(kiln_patch *patch, kiln_node *matmul) {
    kiln_builder *b = patch->builder;
    kiln_value *weights = matmul->inputs[1];
    if (!kiln_is_constant(weights) || ((const kiln_matmul_attrs *)matmul->attrs)->transpose_b) {
        return NULL;
    }
    if (!kiln_type_is_small(&weights->type) && !is_only_read_by_column(weights)) return NULL;
    kiln_ints swap = matrix_transposition(weights->type.rank);
    kiln_value *rows = kiln_emit_folded(b, kiln_emit_transpose(b, weights, &swap));
    KILN_TRY(kiln_builder_take_error(b));
    if (!kiln_is_constant(rows)) return NULL;

    for (kiln_use *use = weights->uses, *next; use; use = next) {
        next = use->next;
        kiln_node *user = use->node;
        if (user->op->id != KILN_OP_MATMUL || use->index != 1) continue;
        if (((const kiln_matmul_attrs *)user->attrs)->transpose_b) continue;
        kiln_matmul_attrs *attrs = kiln_attrs_copy(&b->graph->arena, user->op, user->attrs);
        if (!attrs) return kiln_out_of_memory();
        attrs->transpose_b = true;
        user->attrs = attrs;
        kiln_node_set_input(user, 1, rows);
    }
    patch->changed = true;
    return NULL;
}

const kiln_rule kiln_rule_store_weights_by_row = {"store-weights-by-row", KILN_OP_MATMUL,
                                                  store_weights_by_row};
