/* Folding constants and arithmetic on sizes. */
#include "ir/fold.h"

#include <stdlib.h>

static kiln_value *emit_dims_node(kiln_builder *b, const kiln_view *form,
                                  const kiln_dim *contents) {
    kiln_arena arena = {0};
    kiln_dim_code code = {0};
    for (int64_t i = 0; i < kiln_shape_count(&form->shape); i++) {
        if (kiln_dim_is_unknown(contents[i])) {
            kiln_builder_fail(b,
                              kiln_errorf(KILN_UNSUPPORTED, "a size is too complex to work out"));
        } else if (!kiln_dim_encode(&arena, contents[i], &code)) {
            kiln_builder_fail(b, kiln_out_of_memory());
        }
    }
    kiln_dims_attrs attrs = {form->dtype, {form->shape.rank}, {code.words.count, code.words.at}};
    for (int i = 0; i < form->shape.rank; i++) attrs.shape.at[i] = form->shape.dims[i];
    kiln_value *result =
        kiln_emit(b, &kiln_op_dims, &attrs, code.operands.at, (int)code.operands.count);
    kiln_arena_free(&arena);
    return result;
}

kiln_value *kiln_emit_contents(kiln_builder *b, const kiln_type *type, const kiln_dim *contents) {
    int64_t data[KILN_SMALL_COUNT];
    kiln_view view = {.dtype = type->dtype, .data = data};
    if (!kiln_type_is_small(type)) {
        return kiln_builder_fail(b, kiln_errorf(KILN_UNSUPPORTED, "there are too many sizes"));
    }
    kiln_type_is_static(type, &view.shape);
    for (int64_t i = 0; i < kiln_shape_count(&view.shape); i++) {
        if (!kiln_dim_is_constant(contents[i])) return emit_dims_node(b, &view, contents);
        kiln_store_int(type->dtype, data, i, contents[i].value);
    }
    return kiln_emit_constant(b, &view, KILN_COPY);
}

static bool has_origin(const kiln_symbol *symbol, void *value) {
    return symbol->origin == value;
}

/* True if a Dims node reads only values that define the symbols in its result. */
static bool reads_only_origins(const kiln_node *node) {
    const kiln_type *type = &node->outputs[0]->type;
    for (int i = 0; i < node->input_count; i++) {
        bool is_origin = false;
        for (int64_t j = kiln_type_count(type); j-- > 0 && !is_origin;) {
            is_origin = kiln_dim_any_symbol(type->contents[j], has_origin, node->inputs[i]);
        }
        if (!is_origin) return false;
    }
    return node->input_count > 0;
}

static bool follows_from_sizes(const kiln_node *node) {
    const kiln_type *type = &node->outputs[0]->type;
    if (node->output_count != 1 || !type->contents) return false;
    for (int64_t i = kiln_type_count(type); i-- > 0;) {
        if (kiln_dim_is_unknown(type->contents[i])) return false;
        if (type->dtype == KILN_BOOL && !kiln_dim_is_constant(type->contents[i])) return false;
    }
    return node->op != &kiln_op_dims || !reads_only_origins(node);
}

static bool outputs_have_at_most(const kiln_node *node, int64_t limit) {
    for (int i = 0; i < node->output_count; i++) {
        int64_t count = kiln_type_count(&node->outputs[i]->type);
        if (count < 0 || count > limit) return false;
    }
    return true;
}

static bool can_fold(const kiln_node *node) {
    if (node->op->traits & (KILN_TRAIT_LIST | KILN_TRAIT_RANDOM)) return false;
    if (!node->op->reference && !(node->op->traits & KILN_TRAIT_VIEW)) return false;
    for (int i = 0; i < node->input_count; i++) {
        const kiln_value *input = node->inputs[i];
        if (input && (!input->weight || input->packing != KILN_PACKING_PLAIN)) return false;
    }
    return outputs_have_at_most(node, KILN_MAX_ELEMENTS);
}

static kiln_view unfilled_view(const kiln_value *value) {
    kiln_view view = {.dtype = value->type.dtype};
    kiln_type_is_static(&value->type, &view.shape);
    return view;
}

/* The caller frees the outputs' data, on failure too. */
static kiln_error *run_reference(const kiln_node *node, kiln_view *outputs) {
    for (int i = 0; i < node->output_count; i++) {
        outputs[i] = unfilled_view(node->outputs[i]);
        outputs[i].data = kiln_aligned_alloc(kiln_view_size(&outputs[i]));
        if (!outputs[i].data) return kiln_out_of_memory();
    }
    if (outputs_have_at_most(node, 0)) return NULL;
    kiln_view *inputs = calloc((size_t)node->input_count + 1, sizeof *inputs);
    if (!inputs) return kiln_out_of_memory();
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i]) inputs[i] = kiln_constant_view(node->inputs[i]);
    }
    kiln_call call = {node->attrs, inputs, node->input_count, outputs};
    call.scratch = kiln_aligned_alloc(node->op->scratch_size ? node->op->scratch_size(&call) : 0);
    kiln_error *error = call.scratch ? node->op->reference(&call) : kiln_out_of_memory();
    free(call.scratch);
    free(inputs);
    return error;
}

static kiln_value *view_constant(kiln_builder *b, const kiln_node *node) {
    kiln_view view = unfilled_view(node->outputs[0]);
    kiln_value *result = NULL;
    kiln_error *error = kiln_graph_view_weight(b->graph, node->inputs[0]->weight, view.dtype,
                                               &view.shape, KILN_PACKING_PLAIN, &result);
    return error ? kiln_builder_fail(b, error) : result;
}

bool kiln_fold_node(kiln_builder *b, const kiln_node *node, kiln_value **out_values) {
    if (b->error || !can_fold(node)) return false;
    if (node->op->traits & KILN_TRAIT_VIEW) {
        out_values[0] = view_constant(b, node);
        return true;
    }
    kiln_view outputs[KILN_MAX_OUTPUTS] = {0};
    kiln_error *error = run_reference(node, outputs);
    for (int i = 0; i < node->output_count; i++) {
        if (error) {
            free(outputs[i].data);
        } else {
            out_values[i] = kiln_emit_constant(b, &outputs[i], KILN_TAKE);
        }
    }
    /* A node that fails may lie in a branch that is never taken. If it is, the run reports it. */
    bool is_folded = !error;
    kiln_error_free(error);
    return is_folded;
}

bool kiln_fold_simply(kiln_builder *b, const kiln_node *node, kiln_value **out_values) {
    if (!node->op->infer) return false;
    if (outputs_have_at_most(node, 0)) {
        for (int i = 0; i < node->output_count; i++) {
            kiln_view empty = unfilled_view(node->outputs[i]);
            out_values[i] = kiln_emit_constant(b, &empty, KILN_COPY);
        }
        return true;
    }
    if (follows_from_sizes(node)) {
        const kiln_type *type = &node->outputs[0]->type;
        out_values[0] = kiln_emit_contents(b, type, type->contents);
        return true;
    }
    bool is_cheap =
        (node->op->traits & KILN_TRAIT_VIEW) || outputs_have_at_most(node, KILN_SMALL_COUNT);
    return is_cheap && kiln_fold_node(b, node, out_values);
}
