/* Starting from inner tensors. */
#include "import/tf/importer.h"
#include "import/tf/stated.h"

/* Imports what leads to `tensor` into a graph of its own, to learn its type. */
static bool infer_type(const kiln_tf_importer *im, kiln_tf_tensor tensor, kiln_type *out) {
    kiln_graph *graph;
    kiln_error *error = kiln_graph_create(&graph);
    kiln_import_request request = {.limits = im->request->limits};
    kiln_value *value = NULL;
    if (!error) {
        graph->limits = request.limits;
        kiln_tf_importer probe = {
            &request,      im->model, im->source, im->arena, kiln_builder_at_end(graph->main),
            im->is_mapped, true};
        error = kiln_tf_emit_graph(&probe, &(kiln_tf_tensors){&tensor, 1}, &value);
        if (!error) *out = value->type;
        for (int i = 0; !error && i < out->rank; i++) {
            if (!kiln_dim_is_constant(out->dims[i])) out->dims[i] = kiln_dim_unknown();
        }
        out->contents = NULL;
        kiln_graph_destroy(graph);
    }
    kiln_import_request_free(&request);
    bool is_inferred = !error;
    kiln_error_free(error);
    return is_inferred;
}

static kiln_error *stated_type(kiln_tf_tensor tensor, const kiln_tf_port *port, kiln_type *out) {
    kiln_shape shape;
    KILN_TRY(kiln_tf_dtype(port ? port->data_type : kiln_tf_stated_data_type(tensor), &out->dtype));
    KILN_TRY(port ? kiln_tf_shape(port->shape, &shape) : kiln_tf_stated_shape(tensor, &shape));
    out->rank = shape.rank;
    for (int i = 0; i < shape.rank; i++) {
        out->dims[i] = shape.dims[i] < 0 ? kiln_dim_unknown() : kiln_dim_of(shape.dims[i]);
    }
    return NULL;
}

static kiln_error *redirect(kiln_tf_importer *im, kiln_tf_tensor tensor, kiln_tf_node *input,
                            kiln_tf_outputs *outputs) {
    for (size_t i = 0; i < tensor.node->users.count; i++) {
        kiln_tf_node *user = tensor.node->users.at[i];
        for (size_t k = 0; k < user->inputs.count; k++) {
            if (!kiln_tf_same(user->inputs.at[k], tensor)) continue;
            user->inputs.at[k] = (kiln_tf_tensor){input};
            KILN_TRY_PUSH(im->arena, &input->users, user);
        }
    }
    for (size_t i = 0; i < outputs->count; i++) {
        if (kiln_tf_same(outputs->at[i].tensor, tensor))
            outputs->at[i].tensor = (kiln_tf_tensor){input};
    }
    return NULL;
}

/* `port` is the signature's entry for the tensor, or NULL for a --cut. */
static kiln_error *cut(kiln_tf_importer *im, kiln_tf_tensor tensor, const kiln_tf_port *port,
                       kiln_tf_outputs *outputs) {
    kiln_type *type = KILN_NEW(im->arena, kiln_type, 1);
    if (!type) return kiln_out_of_memory();
    if (port || !infer_type(im, tensor, type)) KILN_TRY(stated_type(tensor, port, type));
    if (!port && (type->is_list || kiln_tf_scope_is_in_loop(tensor.node->is.scope))) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "it is a list or lies inside a loop; cut before or after the loop");
    }
    kiln_tf_node *input;
    KILN_TRY(kiln_tf_graph_add(im->source, kiln_tf_tensor_name(im->arena, tensor), "Placeholder",
                               NULL, &input));
    input->cut_type = type;
    input->signature_key = port ? port->key : tensor.node->signature_key;
    im->has_cuts |= !port;
    return redirect(im, tensor, input, outputs);
}

static kiln_error *apply_signature_input(kiln_tf_importer *im, const kiln_tf_port *port,
                                         kiln_tf_outputs *outputs) {
    kiln_tf_tensor tensor = kiln_tf_graph_find(im->source, port->tensor);
    if (!tensor.node)
        return kiln_errorf(KILN_INVALID_MODEL, "its tensor '%s' is not in the graph", port->tensor);
    if (tensor.node->role != KILN_TF_INPUT && tensor.node->role != KILN_TF_DEFAULTED_INPUT) {
        return port->data_type == KILN_TF_STRING ? NULL : cut(im, tensor, port, outputs);
    }
    tensor.node->signature_key = port->key;
    tensor.node->signature_shape = port->shape;
    return NULL;
}

kiln_error *kiln_tf_apply_cuts(kiln_tf_importer *im, kiln_tf_outputs *outputs) {
    for (size_t i = 0; i < im->model->inputs.count; i++) {
        const kiln_tf_port *port = &im->model->inputs.at[i];
        KILN_TRY_NOTE(apply_signature_input(im, port, outputs), "the signature's input '%s'",
                      port->key);
    }
    kiln_error *error = NULL;
    for (size_t i = 0; i < im->request->cuts.count; i++) {
        const char *name = im->request->cuts.at[i];
        kiln_tf_tensor tensor = kiln_tf_graph_find(im->source, name);
        if (!tensor.node) {
            error = kiln_error_join(error, kiln_tf_graph_unknown_name(im->source, "--cut", name));
        } else if (tensor.node->role != KILN_TF_INPUT) {
            error = kiln_error_join(
                error, kiln_error_note(cut(im, tensor, NULL, outputs), "--cut %s", name));
        }
    }
    return error;
}
