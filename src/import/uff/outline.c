/* A UFF file in its own operators, for `kiln diff` and `kiln inspect`. */
#include <inttypes.h>
#include <string.h>

#include "import/uff/model.h"

static kiln_outline_role role_of(const kiln_uff_node *node) {
    if (!strcmp(node->op, "Input")) return KILN_OUTLINE_INPUT;
    if (!strcmp(node->op, "Const")) return KILN_OUTLINE_CONSTANT;
    return strcmp(node->op, "Identity") != 0 ? KILN_OUTLINE_OPERATION : KILN_OUTLINE_ALIAS;
}

static kiln_error *add_field(kiln_outline *outline, kiln_outline_node *node,
                             const kiln_uff_field *field) {
    kiln_text value = {0};
    kiln_text_puts(&value, field->text);
    for (size_t i = 0; i < field->reals.count; i++) {
        if (i) kiln_text_puts(&value, ",");
        if (field->ints.count) kiln_text_printf(&value, "%" PRId64, field->ints.at[i]);
        if (!field->ints.count) kiln_text_printf(&value, "%g", (double)field->reals.at[i]);
    }
    if (!value.size && field->bytes.size) {
        kiln_text_printf(&value, "#%08" PRIx32,
                         (uint32_t)kiln_hash(field->bytes.data, field->bytes.size, 0));
    }
    return kiln_outline_set(outline, node, field->name, &value);
}

static kiln_error *add_node(kiln_outline *outline, kiln_graph *graph, kiln_uff_node *node) {
    KILN_TRY(kiln_outline_add(outline, role_of(node), node->id, node->op, &node->outline));
    if (role_of(node) == KILN_OUTLINE_CONSTANT && kiln_uff_dtype(node, "dtype")) {
        kiln_view view;
        kiln_value *value;
        KILN_TRY_NOTE(kiln_uff_constant(node, &view), "node '%s'", node->id);
        KILN_TRY(kiln_graph_constant(graph, &view, KILN_PACKING_PLAIN, KILN_COPY, &value));
        node->outline->value = value;
        return NULL;
    }
    for (size_t i = 0; i < node->fields.count; i++) {
        KILN_TRY(add_field(outline, node->outline, &node->fields.at[i]));
    }
    return NULL;
}

static kiln_error *add_output(kiln_uff_model *model, kiln_outline *outline, const char *name) {
    kiln_uff_node *node;
    kiln_outline_node *output;
    KILN_TRY(kiln_uff_find_output(model, name, &node));
    KILN_TRY(kiln_outline_add(outline, KILN_OUTLINE_OUTPUT, name, "Output", &output));
    return kiln_outline_connect(outline, output, (kiln_outline_edge){node->outline});
}

kiln_error *kiln_uff_outline(kiln_uff_model *model, kiln_import_request *request,
                             kiln_graph *graph) {
    kiln_outline *outline = request->outline;
    for (size_t i = 0; i < model->nodes.count; i++) {
        KILN_TRY(add_node(outline, graph, model->nodes.at[i]));
    }
    for (size_t i = 0; i < model->nodes.count; i++) {
        const kiln_uff_node *node = model->nodes.at[i];
        bool marks = !request->outputs.count && !strcmp(node->op, "MarkOutput");
        for (size_t k = 0; k < node->inputs.count; k++) {
            const kiln_uff_node *input = kiln_uff_find(model, node->inputs.at[k]);
            kiln_outline_edge edge = {input ? input->outline : NULL};
            KILN_TRY(marks ? add_output(model, outline, node->inputs.at[k])
                           : kiln_outline_connect(outline, node->outline, edge));
        }
    }
    for (size_t i = 0; i < request->outputs.count; i++) {
        KILN_TRY(add_output(model, outline, request->outputs.at[i]));
    }
    return NULL;
}
