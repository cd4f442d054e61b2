/* Starting from inner tensors. */
#include <string.h>

#include "import/tf/importer.h"

static bool decodes_pictures(const kiln_tf_node *node) {
    static const char *const decoders[] = {"DecodeJpeg",       "DecodePng",   "DecodeBmp",
                                           "DecodeGif",        "DecodeImage", "DecodeWebP",
                                           "DecodeAndCropJpeg"};
    for (size_t i = 0; i < KILN_COUNT_OF(decoders); i++) {
        if (kiln_tf_is(node, decoders[i])) return true;
    }
    return false;
}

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

/* The DataType that a node's attributes give its result, or 0. */
static int64_t stated_data_type(kiln_tf_tensor tensor) {
    enum { FLOAT = 1, UINT8 = 4 };
    static const char *const attrs[] = {
        "DstT", "out_type", "output_type", "dtype", "element_dtype", "Tparams", "T"};
    const kiln_tf_node *node = tensor.node;
    if (kiln_tf_is(node, "ResizeBilinear") || kiln_tf_is(node, "ResizeBicubic")) return FLOAT;
    for (size_t i = 0; i < KILN_COUNT_OF(attrs); i++) {
        int64_t data_type = kiln_tf_attr_int(node->proto, attrs[i], 0);
        if (data_type) return data_type;
    }
    if (decodes_pictures(node)) return UINT8;
    /* A queue or an iterator lists its types, but what reads it has one. */
    for (size_t i = 0; i < node->users.count; i++) {
        const kiln_tf_node *user = node->users.at[i];
        if (!kiln_tf_same(user->inputs.at[0], tensor)) continue;
        return kiln_tf_attr_int(
            user->proto, "SrcT",
            kiln_tf_attr_int(user->proto, "Tparams", kiln_tf_attr_int(user->proto, "T", 0)));
    }
    return 0;
}

static kiln_error *stated_shape(kiln_tf_tensor tensor, kiln_shape *out) {
    static const char *const lists[] = {"_output_shapes", "output_shapes"};
    const kiln_tf_node *node = tensor.node;
    for (size_t i = 0; i < KILN_COUNT_OF(lists); i++) {
        kiln_bytes list = kiln_tf_attr(node->proto, lists[i], KILN_TF_ATTR_LIST);
        KILN_TRY(kiln_tf_shape(kiln_pb_nth(list, KILN_TF_ATTR_SHAPE, (size_t)tensor.index), out));
        if (out->rank != KILN_RANK_UNSET) return NULL;
    }
    if (decodes_pictures(node) && !kiln_tf_is(node, "DecodeGif")) {
        int64_t channels = kiln_tf_attr_int(node->proto, "channels", 0);
        *out = (kiln_shape){3, {-1, -1, channels > 0 && channels <= 4 ? channels : -1}};
    } else if (kiln_tf_is(node, "TensorArrayGatherV3")) {
        KILN_TRY(
            kiln_tf_shape(kiln_tf_attr(node->proto, "element_shape", KILN_TF_ATTR_SHAPE), out));
        if (out->rank == KILN_RANK_UNSET || out->rank == KILN_MAX_RANK) return NULL;
        memmove(out->dims + 1, out->dims, (size_t)out->rank++ * sizeof *out->dims);
        out->dims[0] = -1;
    }
    return NULL;
}

static kiln_error *stated_type(kiln_tf_tensor tensor, const kiln_tf_port *port, kiln_type *out) {
    kiln_shape shape;
    KILN_TRY(kiln_tf_dtype(port ? port->data_type : stated_data_type(tensor), &out->dtype));
    KILN_TRY(port ? kiln_tf_shape(port->shape, &shape) : stated_shape(tensor, &shape));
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

/* ---- Graphs that take encoded pictures. ---- */

static bool is_string_source(const kiln_tf_node *node) {
    return node->inputs.count == 0 && kiln_tf_attr_int(node->proto, "dtype", 0) == KILN_TF_STRING;
}

/* True if every path from the outputs to a string passes through `gate`. */
static kiln_error *shuts_out_strings(kiln_tf_importer *im, const kiln_tf_tensors *outputs,
                                     kiln_tf_tensor gate, bool *out) {
    uint32_t walk = ++im->walk_count;
    const kiln_tf_node sink = {.inputs = *outputs};
    kiln_tf_nodes *work = &im->pending;
    *out = true;
    for (const kiln_tf_node *node = &sink; node && *out;
         node = work->count ? work->at[--work->count] : NULL) {
        kiln_tf_tensor input;
        for (size_t i = 0; kiln_tf_dependency(node, i, &input); i++) {
            if (!input.node || input.node->is.walk == walk || kiln_tf_same(input, gate)) continue;
            input.node->is.walk = walk;
            *out &= !is_string_source(input.node);
            KILN_TRY_PUSH(im->arena, work, input.node);
        }
    }
    work->count = 0;
    return NULL;
}

/* True for a named tensor outside all branches and loops that could hold pictures. */
static bool may_be_gate(const kiln_tf_node *node) {
    kiln_dtype dtype;
    kiln_error *error =
        kiln_tf_dtype(stated_data_type((kiln_tf_tensor){(kiln_tf_node *)node}), &dtype);
    bool is_number = !error;
    kiln_error_free(error);
    return is_number && node->is.is_needed && node->proto.data && !node->is.scope &&
           (node->role == KILN_TF_PLAIN || node->role == KILN_TF_IDENTITY ||
            node->role == KILN_TF_MERGE) &&
           node->inputs.count && !kiln_tf_is(node, "TensorArrayV3");
}

static kiln_error *suggest_cut(const kiln_tf_node *decoder, kiln_tf_node *gate) {
    kiln_shape shape;
    KILN_TRY(stated_shape((kiln_tf_tensor){gate}, &shape));
    kiln_text text = {0};
    kiln_text_printf(&text,
                     "the model takes encoded pictures (node '%s' is a %s), and Kiln takes "
                     "decoded ones; start after the decoder with --cut '%s'",
                     decoder->name, decoder->op, gate->name);
    if (shape.rank == KILN_RANK_UNSET) {
        bool is_batch = kiln_tf_scope_is_in_loop(decoder->is.scope);
        kiln_text_printf(&text, " --shape '%s=%s?x?x3'", gate->name, is_batch ? "?x" : "");
    }
    return kiln_text_to_error(&text, KILN_UNSUPPORTED);
}

kiln_error *kiln_tf_refuse_encoded_input(kiln_tf_importer *im, const kiln_tf_tensors *outputs) {
    enum { MAX_TRIES = 256 };
    const kiln_tf_node *decoder = NULL;
    kiln_tf_nodes after = {0};
    uint32_t walk = ++im->walk_count;
    for (size_t i = 0; i < im->order.count; i++) {
        kiln_tf_node *node = im->order.at[i];
        if (node->is.is_needed && decodes_pictures(node)) decoder = node;
        bool is_after = is_string_source(node);
        for (size_t k = 0; k < node->inputs.count; k++)
            is_after |= node->inputs.at[k].node->is.walk == walk;
        if (is_after) node->is.walk = walk;
        if (is_after && may_be_gate(node)) KILN_TRY_PUSH(im->arena, &after, node);
    }
    for (size_t i = 0; decoder && i < after.count && i < MAX_TRIES; i++) {
        bool is_gate;
        KILN_TRY(shuts_out_strings(im, outputs, (kiln_tf_tensor){after.at[i]}, &is_gate));
        if (is_gate) return suggest_cut(decoder, after.at[i]);
    }
    return NULL;
}
