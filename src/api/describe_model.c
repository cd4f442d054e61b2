/* Describing models, which a run-only library leaves out. */
#include <string.h>

#include "api/build.h"
#include "api/describe_survey.h"

/* Appends " WORD", quoted as a POSIX shell needs it. */
static void append_word(kiln_text *out, const char *word) {
    static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
                                "0123456789_-+=.,:/@";
    if (*word && !word[strspn(word, plain)]) {
        kiln_text_printf(out, " %s", word);
        return;
    }
    kiln_text_puts(out, " '");
    for (; *word; word++) kiln_text_printf(out, *word == '\'' ? "'\\''" : "%c", *word);
    kiln_text_puts(out, "'");
}

static void append_flag(kiln_text *out, const char *flag, const char *value) {
    if (!value) return;
    kiln_text_printf(out, " %s", flag);
    append_word(out, value);
}

static void append_assignment(kiln_text *out, const char *flag, const char *name,
                              const char *value) {
    kiln_text word = {0};
    kiln_text_printf(&word, "%s=%s", name, value);
    append_flag(out, flag, kiln_text_string(&word));
    out->failed |= word.failed;
    kiln_text_free(&word);
}

/* The model's own name, in the current folder. */
static void append_engine_name(kiln_text *out, const char *path) {
    const char *end = path + strlen(path);
    while (end > path && end[-1] == '/') end--;
    const char *start = end;
    while (start > path && start[-1] != '/') start--;
    const char *dot = memrchr(start, '.', (size_t)(end - start));
    int length = (int)((dot ? dot : end) - start);
    bool is_usable = length && *start != '.' && *start != '-';
    kiln_label name = {{0}};
    kiln_label_printf(&name, "%.*s.engine", is_usable ? length : 5, is_usable ? start : "model");
    append_flag(out, "-o", name.text);
}

/* The first size that all inputs but scalars have: -1 if it is open, and 0 if there is none. */
static int64_t common_batch(const kiln_graph *graph) {
    int64_t batch = 0;
    bool has_samples = false;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kiln_type *type = &graph->main->params.at[i]->type;
        if (!type->rank) continue;
        int64_t size = kiln_dim_is_constant(type->dims[0]) ? type->dims[0].value : -1;
        if (batch && size != batch) return 0;
        batch = size;
        has_samples |= type->rank > 1;
    }
    return has_samples ? batch : 0;
}

/* Other open sizes are only the user's to know. */
static void append_batch_ranges(kiln_text *out, const kiln_graph *graph) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kiln_type *type = &graph->main->params.at[i]->type;
        if (!type->rank) continue;
        kiln_label spec = {"1..1..8"};
        for (int axis = 1; axis < type->rank; axis++) {
            bool is_fixed = kiln_dim_is_constant(type->dims[axis]);
            kiln_label_printf(&spec, "x%s", is_fixed ? kiln_dim_label(type->dims[axis]).text : "?");
        }
        append_assignment(out, "--shape", graph->inputs.at[i].name, spec.text);
    }
}

/* Flags that change what the engine takes, and so are not in the suggested line. */
static void advise(const kiln_import_request *request, const kiln_graph *graph, kiln_text *out) {
    if (!request->shapes.count && common_batch(graph) == 1) {
        kiln_text_puts(out, "For any batch, add");
        append_batch_ranges(out, graph);
        kiln_text_puts(out, "\n");
    }
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kiln_type *type = &graph->main->params.at[i]->type;
        if (type->rank || type->dtype != KILN_BOOL) continue;
        kiln_text_puts(out, "To fix a switch, such as one for training, add");
        append_assignment(out, "--const", graph->inputs.at[i].name, "false");
        kiln_text_puts(out, "\n");
    }
}

static void suggest_build(const char *path, const kiln_import_request *request,
                          const kiln_graph *graph, kiln_text *out) {
    kiln_text_puts(out, "kiln build");
    append_word(out, path);
    append_engine_name(out, path);
    append_flag(out, "--signature", request->signature);
    append_flag(out, "--tags", request->tags);
    for (size_t i = 0; i < request->outputs.count; i++) {
        append_flag(out, "--output", request->outputs.at[i]);
    }
    for (size_t i = 0; i < request->cuts.count; i++) append_flag(out, "--cut", request->cuts.at[i]);
    for (size_t i = 0; i < request->constants.count; i++) {
        const kiln_constant_request *constant = &request->constants.at[i];
        append_assignment(out, "--const", constant->name, constant->value);
    }
    for (size_t i = 0; i < request->shapes.count; i++) {
        append_assignment(out, "--shape", request->shapes.at[i].name, request->shapes.at[i].spec);
    }
    if (!request->shapes.count && common_batch(graph) < 0) append_batch_ranges(out, graph);
}

/* A model that is valid but cannot be built, or not without flags, is what people inspect. A wrong
 * flag or a damaged file is an error. */
static bool is_worth_describing(const kiln_error *error, const kiln_import_request *request) {
    bool has_flags = request->outputs.count || request->cuts.count || request->shapes.count ||
                     request->constants.count || request->signature || request->tags;
    kiln_status status = kiln_error_status(error);
    return request->format &&
           (status == KILN_UNSUPPORTED || (status == KILN_INVALID_ARGUMENT && !has_flags));
}

/* The outline is an extra: a model that it cannot be read from is described without. */
static kiln_error *describe_with_outline(const char *path, kiln_subject *subject,
                                         kiln_description form, char **out_text) {
    const kiln_import_request *request = subject->request;
    kiln_build_options part = {.outputs = request->outputs,
                               .signature = request->signature,
                               .tags = request->tags,
                               .max_folded = request->limits.folded,
                               .max_nodes = request->limits.nodes,
                               .max_nesting = request->limits.nesting};
    kiln_graph *constants;
    KILN_TRY(kiln_graph_create(&constants));
    kiln_outline outline = {0};
    bool is_starved = false;
    if (form == KILN_DESCRIBE_JSON || subject->problem) {
        kiln_error *error = kiln_read_outline(path, &part, constants, &outline);
        if (!error) subject->outline = &outline;
        is_starved = kiln_error_status(error) == KILN_OUT_OF_MEMORY;
        kiln_error_free(error);
    }
    kiln_error *error =
        is_starved ? kiln_out_of_memory() : kiln_describe_subject(subject, form, out_text);
    subject->outline = NULL;
    kiln_arena_free(&outline.arena);
    kiln_graph_destroy(constants);
    return error;
}

kiln_error *kiln_describe_model(const char *path, const kiln_build_options *options,
                                kiln_description form, char **out_text) {
    if (!out_text) return kiln_errorf(KILN_INVALID_ARGUMENT, "out_text is NULL");
    *out_text = NULL;
    kiln_import_request request = {0};
    kiln_graph *graph = NULL;
    kiln_error *error = kiln_import_model(path, options, &request, &graph);
    if (graph && (!error || is_worth_describing(error, &request))) {
        kiln_text suggestion = {0}, advice = {0};
        if (!error) suggest_build(path, &request, graph, &suggestion);
        if (!error) advise(&request, graph, &advice);
        kiln_subject subject = {.graph = graph,
                                .format = request.format,
                                .request = &request,
                                .problem = error ? kiln_error_message(error) : NULL,
                                .suggestion = suggestion.data,
                                .advice = advice.data};
        kiln_error *problem = error;
        error = suggestion.failed || advice.failed
                    ? kiln_out_of_memory()
                    : describe_with_outline(path, &subject, form, out_text);
        kiln_error_free(problem);
        kiln_text_free(&suggestion);
        kiln_text_free(&advice);
    }
    kiln_graph_destroy(graph);
    kiln_import_request_free(&request);
    return error;
}
