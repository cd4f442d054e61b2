#include "import/tf/tf.h"

#include "import/tf/importer.h"
#include "import/tf/rules/rules.h"

/* Counts the file's own nodes: those that were emitted or, after a failure, that may be needed. */
static kiln_error *tally(kiln_tf_importer *im, bool is_complete) {
    for (size_t i = 0; i < im->order.count; i++) {
        const kiln_tf_node *node = im->order.at[i];
        bool counts = node->is.is_needed && !kiln_tf_scope_is_dead(node->is.scope) &&
                      (!is_complete || node->rule);
        if (!counts || !node->proto.data) continue;
        KILN_TRY(kiln_import_tally(im->request, node->op, node->name, node->rule != NULL));
    }
    return NULL;
}

static kiln_error *explain_failure(kiln_tf_importer *im, const kiln_tf_tensors *tensors,
                                   kiln_error *error) {
    if (kiln_error_status(error) != KILN_UNSUPPORTED) return error;
    kiln_error *cause = kiln_tf_refuse_encoded_input(im, tensors);
    if (!cause && im->met_unsupported) cause = kiln_import_check_supported(im->request);
    if (!cause) return error;
    kiln_error_free(error);
    return cause;
}

kiln_error *kiln_tf_emit_graph(kiln_tf_importer *im, const kiln_tf_tensors *tensors,
                               kiln_value **out_values) {
    KILN_TRY(kiln_tf_analyse(im->source, tensors, &im->order));
    im->builder.graph->model_nodes = im->order.count;
    /* All of a function's nodes follow its call, so inner tensors seem to need every argument. */
    bool is_partial = im->has_cuts;
    for (size_t i = 0; i < tensors->count; i++) {
        const kiln_tf_node *node = tensors->at[i].node;
        is_partial |= node->caller != NULL;
        if (kiln_tf_scope_is_in_loop(node->is.scope)) {
            return kiln_errorf(KILN_INVALID_ARGUMENT,
                               "'%s' lies inside a loop, so it has no one value; "
                               "choose a tensor before or after the loop",
                               node->name);
        }
    }
    kiln_tf_declare_inputs(im, !is_partial);
    kiln_error *error = NULL;
    for (size_t i = 0; !error && i < tensors->count; i++) {
        error = kiln_tf_evaluate(im, tensors->at[i], &out_values[i]);
    }
    error = kiln_error_join(error, tally(im, !error));
    return kiln_tf_settle_inputs(im, explain_failure(im, tensors, error));
}

static kiln_error *check_cuts_are_used(const kiln_tf_importer *im) {
    for (size_t i = 0; i < im->source->nodes.count; i++) {
        const kiln_tf_node *node = im->source->nodes.at[i];
        if (node->cut_type && !node->signature_key && !node->is.is_needed) {
            return kiln_errorf(KILN_INVALID_ARGUMENT,
                               "--cut %s: the outputs do not depend on that tensor", node->name);
        }
    }
    return NULL;
}

static kiln_error *import_graph(kiln_tf_importer *im) {
    KILN_TRY(kiln_tf_graph_load(im->source, im->model->graph_def));
    kiln_tf_outputs outputs = {0};
    kiln_error *error = kiln_tf_choose_outputs(im, &outputs);
    KILN_TRY(kiln_error_join(error, kiln_tf_apply_cuts(im, &outputs)));
    if (im->request->outline) return kiln_tf_outline(im, &outputs);

    kiln_tf_tensors tensors = {0};
    for (size_t i = 0; i < outputs.count; i++)
        KILN_TRY_PUSH(im->arena, &tensors, outputs.at[i].tensor);
    kiln_value **values = KILN_NEW(im->arena, kiln_value *, outputs.count);
    if (!values) return kiln_out_of_memory();
    KILN_TRY(kiln_tf_emit_graph(im, &tensors, values));
    KILN_TRY(check_cuts_are_used(im));
    KILN_TRY(kiln_tf_check_updates(im));
    return kiln_tf_finish_outputs(im, &outputs, values);
}

kiln_error *kiln_tf_import(kiln_import_request *request, kiln_graph *graph) {
    kiln_tf_model model = {0};
    kiln_tf_graph source = {.request = request};
    kiln_error *error = kiln_tf_model_open(request, &model);
    if (!error) {
        kiln_tf_importer im = {request,
                               &model,
                               &source,
                               &source.arena,
                               kiln_builder_at_end(graph->main),
                               .is_mapped = request->path && !model.converted.data};
        error = import_graph(&im);
    }
    error = kiln_unless_starved(&source.arena, error);
    kiln_arena_free(&source.arena);
    kiln_text_free(&model.converted);
    return error;
}
