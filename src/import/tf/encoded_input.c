/* Finding where to cut a graph that takes encoded pictures. */
#include "import/tf/importer.h"
#include "import/tf/stated.h"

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
        kiln_tf_dtype(kiln_tf_stated_data_type((kiln_tf_tensor){(kiln_tf_node *)node}), &dtype);
    bool is_number = !error;
    kiln_error_free(error);
    return is_number && node->is.is_needed && node->proto.data && !node->is.scope &&
           (node->role == KILN_TF_PLAIN || node->role == KILN_TF_IDENTITY ||
            node->role == KILN_TF_MERGE) &&
           node->inputs.count && !kiln_tf_is(node, "TensorArrayV3");
}

static kiln_error *suggest_cut(const kiln_tf_node *decoder, kiln_tf_node *gate) {
    kiln_shape shape;
    KILN_TRY(kiln_tf_stated_shape((kiln_tf_tensor){gate}, &shape));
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
        if (node->is.is_needed && kiln_tf_decodes_pictures(node)) decoder = node;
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
