#include "import/uff/writer.h"

#include <string.h>

const char *kiln_uff_fail(kiln_uff_writer *w, const char *format, ...) {
    if (w->error) return "";
    kiln_text message = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&message, format, arguments);
    va_end(arguments);
    w->error = kiln_text_to_error(&message, KILN_INVALID_MODEL);
    return "";
}

const char *kiln_uff_input_at(kiln_uff_writer *w, size_t index) {
    const kiln_uff_node *input =
        index < w->node->inputs.count ? kiln_uff_find(w->model, w->node->inputs.at[index]) : NULL;
    if (input && input->outputs.count) return input->outputs.at[0];
    return kiln_uff_fail(w, "input %zu is missing", index);
}

kiln_view kiln_uff_type(kiln_uff_writer *w, const char *x) {
    kiln_tensor tensor = {0};
    if (!w->error) w->error = kiln_network_tensor(w->network, x, &tensor);
    kiln_view view = {tensor.dtype, {tensor.rank}, tensor.data};
    for (int axis = 0; axis < tensor.rank; axis++) view.shape.dims[axis] = tensor.shape[axis];
    return view;
}

static const char *new_name(kiln_uff_writer *w) {
    const char *name = kiln_arena_printf(&w->model->arena, "%s #%zu", w->node->id, w->name_count++);
    if (!name && !w->error) w->error = kiln_out_of_memory();
    return name ? name : "";
}

const char *kiln_uff_values(kiln_uff_writer *w, const kiln_view *view) {
    const char *name = new_name(w);
    kiln_tensor tensor = {name, view->data, view->shape.dims, view->shape.rank, view->dtype};
    if (!w->error) w->error = kiln_network_set_weights(w->network, &tensor);
    return name;
}

const char *kiln_uff_emit(kiln_uff_writer *w, const char *op, kiln_strings inputs,
                          const kiln_attribute *attributes, size_t attribute_count) {
    const char *name = new_name(w);
    kiln_layer layer = {w->node->id, op, inputs, {&name, 1}};
    if (!w->error)
        w->error = kiln_network_add_layer(w->network, &layer, attributes, attribute_count);
    return name;
}

const char *kiln_uff_transpose(kiln_uff_writer *w, const char *x, const kiln_ints *perm) {
    for (int axis = 0; axis < perm->count; axis++) {
        if (perm->at[axis] == axis) continue;
        return UFF_OP_WITH(w, "Transpose", UFF_IN(x),
                           UFF_INTS("perm", perm->at, (size_t)perm->count));
    }
    return x;
}

void kiln_uff_conclude(kiln_uff_writer *w, const char *x) {
    kiln_network *network = w->network;
    w->node->outputs = (kiln_strings){&w->node->id, 1};
    if (w->error || !strcmp(x, w->node->id)) return;
    const kiln_network_entry *last =
        network->layers.count ? &network->layers.at[network->layers.count - 1] : NULL;
    bool is_last = last && !last->is_drafted && !strcmp(last->layer.name, w->node->id) &&
                   !strcmp(last->layer.outputs.at[0], x);
    if (!is_last) UFF_OP(w, "Identity", x);
    if (w->error) return;
    kiln_layer layer = network->layers.at[network->layers.count - 1].layer;
    layer.outputs = w->node->outputs;
    w->error = kiln_network_edit_layer(network, network->layers.count - 1, &layer);
}
