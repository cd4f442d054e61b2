/* Guessing the outputs of a graph that names none: the last tensors that are computed from an
 * input's data and have nothing to do with training, saving or summaries. */
#include <string.h>

#include "import/tf/importer.h"
#include "import/tf/rules/rules.h"

enum { MAX_GUESSED_OUTPUTS = 16 };

enum {
    FROM_INPUT = 1 << 0, /* It depends on an input's elements, not only on its shape. */
    TRAINING = 1 << 1, /* It is a loss, a gradient or an effect, or depends on one or on labels. */
    FEEDS_LOGITS = 1 << 2,
    FEEDS_LABELS = 1 << 3,
    FEEDS_OUTPUT = 1 << 4,
    FROM_SEARCH =
        1 << 5 /* Its shape may depend on an input's elements, as a count of boxes does. */
};

typedef struct guesser {
    kiln_arena *arena;
    const kiln_tf_nodes *nodes;
    uint8_t *marks; /* By node id. */
} guesser;

static bool is_for_training(const kiln_tf_node *node) {
    static const char *const parts[] = {"Grad",    "BackpropFilter", "CrossEntropy", "Apply",
                                        "Summary", "Save",           "Restore",      "L2Loss",
                                        "InTopK",  "ConcatOffset",   "StackPush",    "StackPop"};
    for (size_t i = 0; i < KILN_COUNT_OF(parts); i++) {
        if (strstr(node->op, parts[i])) return node->role != KILN_TF_IDENTITY;
    }
    return node->role == KILN_TF_UPDATE && !node->users.count;
}

static bool reads_shape_only(const kiln_tf_node *node) {
    return kiln_tf_is(node, "Shape") || kiln_tf_is(node, "ShapeN") || kiln_tf_is(node, "Size") ||
           kiln_tf_is(node, "Rank") || kiln_tf_is(node, "ZerosLike") ||
           kiln_tf_is(node, "OnesLike");
}

static bool is_search(const kiln_tf_node *node) {
    return kiln_tf_is(node, "Where") || strstr(node->op, "NonMaxSuppression") ||
           strstr(node->op, "Unique");
}

/* Gives `mark` to all that follow or, with `backwards`, precede the nodes that have it. */
static kiln_error *spread(guesser *g, uint8_t mark, bool backwards) {
    kiln_tf_nodes work = {0};
    for (size_t i = 0; i < g->nodes->count; i++) {
        if (g->marks[i] & mark) KILN_TRY_PUSH(g->arena, &work, g->nodes->at[i]);
    }
    while (work.count) {
        const kiln_tf_node *node = work.at[--work.count];
        for (size_t i = 0; i < (backwards ? node->inputs.count : node->users.count); i++) {
            kiln_tf_node *next = backwards ? node->inputs.at[i].node : node->users.at[i];
            if (g->marks[next->id] & mark || (mark == FROM_INPUT && reads_shape_only(next)))
                continue;
            g->marks[next->id] |= mark;
            KILN_TRY_PUSH(g->arena, &work, next);
        }
    }
    return NULL;
}

static bool is_input(const kiln_tf_node *node) {
    return node->role == KILN_TF_INPUT || node->role == KILN_TF_DEFAULTED_INPUT ||
           strstr(node->op, "Dequeue") || strstr(node->op, "GetNext") ||
           strncmp(node->op, "Decode", 6) == 0;
}

static kiln_error *mark_nodes(guesser *g) {
    for (size_t i = 0; i < g->nodes->count; i++) {
        const kiln_tf_node *node = g->nodes->at[i];
        if (is_input(node)) g->marks[i] |= FROM_INPUT;
        if (is_for_training(node)) g->marks[i] |= TRAINING;
        if (strstr(node->op, "CrossEntropy") && node->inputs.count == 2) {
            g->marks[node->inputs.at[0].node->id] |= FEEDS_LOGITS;
            g->marks[node->inputs.at[1].node->id] |= FEEDS_LABELS;
        }
    }
    KILN_TRY(spread(g, FROM_INPUT, false));
    for (size_t i = 0; i < g->nodes->count; i++) {
        if (g->marks[i] & FROM_INPUT && is_search(g->nodes->at[i])) g->marks[i] |= FROM_SEARCH;
    }
    KILN_TRY(spread(g, FROM_SEARCH, false));
    KILN_TRY(spread(g, FEEDS_LOGITS, true));
    KILN_TRY(spread(g, FEEDS_LABELS, true));
    for (size_t i = 0; i < g->nodes->count; i++) {
        bool feeds_only_labels = (g->marks[i] & (FEEDS_LABELS | FEEDS_LOGITS)) == FEEDS_LABELS;
        if (feeds_only_labels && g->nodes->at[i]->role == KILN_TF_INPUT) g->marks[i] |= TRAINING;
    }
    return spread(g, TRAINING, false);
}

static bool is_result(const guesser *g, const kiln_tf_node *node) {
    bool gives_tensor = !kiln_tf_is(node, "NoOp") && !kiln_tf_is(node, "Assert") &&
                        kiln_tf_attr_int(node->proto, "T", 0) != KILN_TF_STRING;
    bool is_computed = node->role == KILN_TF_PLAIN || node->role == KILN_TF_IDENTITY ||
                       node->role == KILN_TF_IDENTITY_N || node->role == KILN_TF_MERGE;
    return !node->caller && gives_tensor && is_computed &&
           g->marks[node->id] & (FROM_INPUT | FROM_SEARCH) && !(g->marks[node->id] & TRAINING);
}

/* TensorFlow 2 follows each result of a While or an If with an Identity that is named after it. */
static bool is_unused_result(const kiln_tf_node *node) {
    if (node->role != KILN_TF_IDENTITY || !node->inputs.count) return false;
    const kiln_tf_node *source = node->inputs.at[0].node;
    size_t length = strlen(source->name);
    return source->role == KILN_TF_IDENTITY_N && strncmp(node->name, source->name, length) == 0 &&
           node->name[length] == '/';
}

/* The unused nodes that control flow leaves behind: the pivots of branches, and their like. */
static bool is_leftover(const kiln_tf_node *node) {
    if (is_unused_result(node)) return true;
    while (node->role == KILN_TF_IDENTITY && node->inputs.count &&
           node->inputs.at[0].node->id < node->id) {
        node = node->inputs.at[0].node;
    }
    return node->role == KILN_TF_SWITCH || node->role == KILN_TF_INPUT;
}

static kiln_error *find_sinks(guesser *g, kiln_tf_nodes *out) {
    for (size_t i = 0; i < g->nodes->count; i++) {
        const kiln_tf_nodes *controls = &g->nodes->at[i]->controls;
        for (size_t k = 0; k < controls->count; k++) g->marks[controls->at[k]->id] |= FEEDS_OUTPUT;
    }
    for (size_t i = 0; i < g->nodes->count; i++) {
        kiln_tf_node *node = g->nodes->at[i];
        if (!node->users.count && !(g->marks[i] & FEEDS_OUTPUT) && is_result(g, node) &&
            !is_leftover(node)) {
            KILN_TRY_PUSH(g->arena, out, node);
        }
    }
    /* A graph that ends in its loss has the logits to offer. */
    for (size_t i = 0; !out->count && i < g->nodes->count; i++) {
        const kiln_tf_node *loss = g->nodes->at[i];
        if (strstr(loss->op, "CrossEntropy") && loss->inputs.count &&
            is_result(g, loss->inputs.at[0].node)) {
            KILN_TRY_PUSH(g->arena, out, loss->inputs.at[0].node);
        }
    }
    return NULL;
}

static bool is_named_result(const kiln_tf_node *node) {
    return node->role == KILN_TF_IDENTITY && !node->is.scope && !strchr(node->name, '/');
}

static bool has_variables(const kiln_tf_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        if (graph->nodes.at[i]->role == KILN_TF_VARIABLE) return true;
    }
    return false;
}

/* Drops the ends that lie in a loop or a branch. Freezing prunes a graph, but a checkpoint keeps
 * all that its code computed and never used; there, results that were given a name come first. */
static kiln_error *drop_dead_ends(kiln_tf_graph *graph, kiln_tf_nodes *sinks) {
    kiln_tf_tensors tensors = {0};
    kiln_tf_nodes order;
    for (size_t i = 0; i < sinks->count; i++) {
        KILN_TRY_PUSH(&graph->arena, &tensors, (kiln_tf_tensor){sinks->at[i]});
    }
    KILN_TRY(kiln_tf_analyse(graph, &tensors, &order));
    bool has_named = false;
    for (size_t i = 0; i < sinks->count; i++) has_named |= is_named_result(sinks->at[i]);
    bool keeps_unnamed = !has_named || !has_variables(graph);
    size_t kept = 0;
    for (size_t i = 0; i < sinks->count; i++) {
        kiln_tf_node *node = sinks->at[i];
        if (!node->is.scope && (keeps_unnamed || is_named_result(node))) sinks->at[kept++] = node;
    }
    sinks->count = kept;
    return NULL;
}

static void append_names(kiln_text *text, const kiln_tf_outputs *outputs) {
    for (size_t i = 0; i < outputs->count && i < MAX_GUESSED_OUTPUTS; i++) {
        kiln_text_printf(text, "%s'%s'", i ? ", " : "", outputs->at[i].name);
    }
}

kiln_error *kiln_tf_guess_outputs(kiln_tf_importer *im, kiln_tf_outputs *out) {
    guesser g = {im->arena, &im->source->nodes,
                 KILN_NEW(im->arena, uint8_t, im->source->nodes.count)};
    if (!g.marks) return kiln_out_of_memory();
    kiln_tf_nodes sinks = {0};
    KILN_TRY(mark_nodes(&g));
    KILN_TRY(find_sinks(&g, &sinks));
    KILN_TRY(drop_dead_ends(im->source, &sinks));
    for (size_t i = 0; i < sinks.count; i++) {
        size_t count = sinks.at[i]->role == KILN_TF_IDENTITY_N ? sinks.at[i]->inputs.count : 1;
        for (kiln_tf_tensor tensor = {sinks.at[i]}; (size_t)tensor.index < count; tensor.index++) {
            const char *name = kiln_tf_tensor_name(im->arena, tensor);
            if (!name) return kiln_out_of_memory();
            KILN_TRY_PUSH(im->arena, out, (kiln_tf_output){name, tensor});
        }
    }
    if (!out->count) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "the model has no signature, and no tensor looks like a result; "
                           "name the outputs with --output, or export the model with a signature");
    }
    kiln_text text = {0};
    if (out->count > MAX_GUESSED_OUTPUTS) {
        kiln_text_printf(
            &text, "%zu tensors could be results; name the outputs with --output. The first are ",
            out->count);
        append_names(&text, out);
        return kiln_text_to_error(&text, KILN_INVALID_ARGUMENT);
    }
    append_names(&text, out);
    kiln_logf(&im->request->log, KILN_LOG_INFO,
              "taking the graph's ends as outputs (--output chooses others): %s",
              kiln_text_string(&text));
    kiln_text_free(&text);
    return NULL;
}
