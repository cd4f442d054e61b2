/* Emitting plain nodes, constants and sizes. */
#include "ir/builder.h"

#include <stdlib.h>

#include "ir/fold.h"
#include "ir/infer.h"

kiln_builder kiln_builder_at_end(kiln_region *region) {
    return (kiln_builder){.graph = region->graph, .region = region, .name = ""};
}

kiln_builder kiln_builder_before(kiln_node *node) {
    return (kiln_builder){node->parent->graph, node->parent, node, node->name};
}

void kiln_builder_set_name(kiln_builder *b, const char *name, size_t length) {
    const char *copy = kiln_arena_string(&b->graph->arena, name, length);
    if (!copy) kiln_builder_fail(b, kiln_out_of_memory());
    b->name = copy ? copy : "";
}

kiln_value *kiln_builder_fail(kiln_builder *b, kiln_error *error) {
    if (b->error) {
        kiln_error_free(error);
    } else {
        b->error = error;
    }
    return b->graph->placeholder;
}

kiln_error *kiln_builder_take_error(kiln_builder *b) {
    kiln_error *error = b->error;
    b->error = NULL;
    return error;
}

static kiln_error *add_node(kiln_builder *b, const kiln_op_def *op, const void *attrs,
                            kiln_value *const *inputs, int input_count, kiln_value **out_values) {
    KILN_TRY(kiln_check_growth(&b->graph->limits, b->graph->model_nodes, b->graph->node_count));
    if (attrs) KILN_TRY(kiln_attrs_check(op, attrs));
    void *kept = kiln_attrs_copy(&b->graph->arena, op, attrs);
    if (!kept) return kiln_out_of_memory();
    if (!attrs) KILN_TRY(kiln_attrs_check(op, kept));
    kiln_node *node = kiln_node_create(b->region, b->position, op, kept, inputs, input_count,
                                       op->output_count, b->name);
    if (!node) return kiln_out_of_memory();
    kiln_error *error = kiln_node_infer(node);
    if (error || kiln_fold_simply(b, node, out_values)) {
        kiln_node_remove(node);
        return error;
    }
    for (int i = 0; i < node->output_count; i++) out_values[i] = node->outputs[i];
    return NULL;
}

void kiln_emit_node(kiln_builder *b, const kiln_op_def *op, const void *attrs,
                    kiln_value *const *inputs, int input_count, kiln_value **out_values) {
    if (!b->error) kiln_builder_fail(b, add_node(b, op, attrs, inputs, input_count, out_values));
    for (int i = 0; b->error && i < op->output_count; i++) out_values[i] = b->graph->placeholder;
}

kiln_value *kiln_emit(kiln_builder *b, const kiln_op_def *op, const void *attrs,
                      kiln_value *const *inputs, int input_count) {
    kiln_value *outputs[KILN_MAX_OUTPUTS] = {b->graph->placeholder};
    kiln_emit_node(b, op, attrs, inputs, input_count, outputs);
    return outputs[0];
}

kiln_value *kiln_emit_constant(kiln_builder *b, const kiln_view *view, kiln_ownership ownership) {
    if (b->error) {
        if (ownership == KILN_TAKE) free(view->data);
        return b->graph->placeholder;
    }
    kiln_value *value = NULL;
    kiln_error *error = kiln_graph_constant(b->graph, view, KILN_PACKING_PLAIN, ownership, &value);
    return error ? kiln_builder_fail(b, error) : value;
}

kiln_value *kiln_emit_scalar(kiln_builder *b, kiln_dtype dtype, double value) {
    uint64_t bits = 0;
    kiln_store_float(dtype, &bits, 0, value);
    return kiln_emit_constant(b, &(kiln_view){.dtype = dtype, .data = &bits}, KILN_COPY);
}

kiln_value *kiln_emit_int(kiln_builder *b, int64_t value) {
    return kiln_emit_constant(b, &(kiln_view){.dtype = KILN_I64, .data = &value}, KILN_COPY);
}

kiln_value *kiln_emit_ints(kiln_builder *b, const int64_t *values, int count) {
    return kiln_emit_constant(b, &(kiln_view){KILN_I64, {1, {count}}, (void *)values}, KILN_COPY);
}

kiln_value *kiln_emit_dim(kiln_builder *b, kiln_dim dim) {
    return kiln_emit_contents(b, &(kiln_type){.dtype = KILN_I64}, &dim);
}

kiln_value *kiln_emit_dims(kiln_builder *b, const kiln_dim *dims, int count) {
    kiln_type type = {.dtype = KILN_I64, .rank = 1, .dims = {kiln_dim_of(count)}};
    return kiln_emit_contents(b, &type, dims);
}

kiln_value *kiln_emit_shape(kiln_builder *b, const kiln_value *value) {
    if (value->type.is_list) {
        return kiln_builder_fail(b, kiln_errorf(KILN_INVALID_MODEL, "a list has no shape"));
    }
    return kiln_emit_dims(b, value->type.dims, value->type.rank);
}
