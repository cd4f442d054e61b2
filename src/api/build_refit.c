/* Refitting. A refittable engine keeps its recipe: the options that shaped it and, if it came from
 * ONNX, the model, which borrows the engine's weights. A refit follows the recipe again, and takes
 * over the GPU's kernels and tactics. So every pass may fold weights freely, and none needs to know
 * about refitting. */
#include <string.h>

#include "api/build.h"
#include "base/crc32c.h"
#include "base/serial.h"
#include "import/network/borrowed.h"
#include "import/onnx/onnx.h"
#include "kiln/refit.h"

/* The options in a recipe, in the order in which it holds them. */
static const size_t list_fields[] = {
    offsetof(kiln_build_options, outputs),    offsetof(kiln_build_options, shapes),
    offsetof(kiln_build_options, constants),  offsetof(kiln_build_options, cuts),
    offsetof(kiln_build_options, preprocess), offsetof(kiln_build_options, layer_precisions)};
static const size_t text_fields[] = {offsetof(kiln_build_options, signature),
                                     offsetof(kiln_build_options, tags),
                                     offsetof(kiln_build_options, calibration_cache)};

typedef struct recipe {
    kiln_arena arena;
    kiln_build_options options;
    const kiln_graph *graph;
    kiln_bytes borrowed_weights, model; /* Empty unless it is ONNX. */
} recipe;

static void write_list(kiln_text *out, const kiln_strings *list) {
    kiln_write_varint(out, list->count);
    for (size_t i = 0; i < list->count; i++) kiln_write_string(out, list->at[i]);
}

static void write_options(kiln_text *out, const kiln_build_options *options) {
    const char *base = (const char *)options;
    for (size_t i = 0; i < KILN_COUNT_OF(list_fields); i++) {
        write_list(out, (const kiln_strings *)(base + list_fields[i]));
    }
    for (size_t i = 0; i < KILN_COUNT_OF(text_fields); i++) {
        const char *const *text = (const char *const *)(base + text_fields[i]);
        write_list(out, &(kiln_strings){text, *text != NULL});
    }
    kiln_text_append(out, &options->default_range, sizeof options->default_range);
    kiln_write_varint(out, options->unoptimized);
    kiln_write_varint(out, options->max_folded);
    kiln_write_varint(out, (uint64_t)options->max_nodes);
    kiln_write_varint(out, (uint64_t)options->max_nesting);
    kiln_write_varint(out, options->more_profile_count);
    for (size_t i = 0; i < options->more_profile_count; i++)
        write_list(out, &options->more_profiles[i]);
}

static kiln_error *write_model(kiln_text *out, const kiln_graph *graph, const char *path,
                               kiln_bytes bytes) {
    kiln_text borrowed = {0};
    kiln_network *network;
    KILN_TRY(kiln_network_create(&network));
    kiln_error *error = kiln_network_parse(network, path, bytes.data, bytes.size);
    if (!error) error = kiln_network_absorb_weights(network);
    if (!error) error = kiln_network_borrow_weights(network, graph, &borrowed);
    if (!error) {
        kiln_write_bytes(out, kiln_text_string(&borrowed), borrowed.size);
        kiln_network_encode(network, KILN_ENCODE_ALL, out);
    }
    kiln_text_free(&borrowed);
    kiln_network_destroy(network);
    return error;
}

/* It ends with its own checksum, which only a refit reads. */
kiln_error *kiln_engine_keep_recipe(kiln_engine *engine, const char *path, kiln_bytes bytes,
                                    const kiln_build_options *options) {
    kiln_text *out = &engine->own_recipe;
    kiln_build_options kept = *options;
    kept.calibration_cache = kiln_engine_calibration_cache(engine);
    write_options(out, &kept);
    const char *format = kiln_graph_fact(engine->contents.graph, "format");
    bool is_network = bytes.data && kiln_onnx_recognise(bytes);
    if (is_network || (format && !strncmp(format, "ONNX", 4)))
        KILN_TRY(write_model(out, engine->contents.graph, path, bytes));
    if (out->failed) return kiln_out_of_memory();
    uint32_t crc = kiln_crc32c(0, out->data, out->size);
    kiln_text_append(out, &crc, sizeof crc);
    engine->contents.recipe = (kiln_bytes){(const uint8_t *)out->data, out->size};
    return out->failed ? kiln_out_of_memory() : NULL;
}

static kiln_error *damaged(void) {
    return kiln_errorf(KILN_INVALID_ENGINE,
                       "the engine's copy of its model is damaged; build it again");
}

static kiln_error *read_list(kiln_arena *arena, kiln_bytes *in, kiln_strings *out) {
    uint64_t count;
    if (!kiln_read_varint(in, &count) || count > in->size) return damaged();
    const char **strings = KILN_NEW(arena, const char *, count);
    for (size_t i = 0; strings && i < count; i++) {
        kiln_bytes text;
        if (!kiln_read_bytes(in, &text)) return damaged();
        strings[i] = kiln_arena_string(arena, (const char *)text.data, text.size);
        if (!strings[i]) return kiln_out_of_memory();
    }
    *out = (kiln_strings){strings, count};
    return strings ? NULL : kiln_out_of_memory();
}

static kiln_error *read_options(recipe *r, kiln_bytes *in) {
    char *base = (char *)&r->options;
    for (size_t i = 0; i < KILN_COUNT_OF(list_fields); i++) {
        KILN_TRY(read_list(&r->arena, in, (kiln_strings *)(base + list_fields[i])));
    }
    for (size_t i = 0; i < KILN_COUNT_OF(text_fields); i++) {
        kiln_strings text = {0};
        KILN_TRY(read_list(&r->arena, in, &text));
        if (text.count) *(const char **)(base + text_fields[i]) = text.at[0];
    }
    kiln_bytes range;
    if (!kiln_read_span(in, sizeof r->options.default_range, &range)) return damaged();
    memcpy(&r->options.default_range, range.data, range.size);
    uint64_t unoptimized, nodes, nesting, count;
    if (!kiln_read_varint(in, &unoptimized) || !kiln_read_varint(in, &r->options.max_folded) ||
        !kiln_read_varint(in, &nodes) || !kiln_read_varint(in, &nesting) ||
        !kiln_read_varint(in, &count) || count > in->size) {
        return damaged();
    }
    kiln_strings *profiles = KILN_NEW(&r->arena, kiln_strings, count);
    if (!profiles) return kiln_out_of_memory();
    for (size_t i = 0; i < count; i++) KILN_TRY(read_list(&r->arena, in, &profiles[i]));
    r->options.unoptimized = unoptimized;
    r->options.max_nodes = (int32_t)nodes;
    r->options.max_nesting = (int32_t)nesting;
    r->options.more_profiles = profiles;
    r->options.more_profile_count = count;
    return NULL;
}

/* The caller frees the arena, on failure too. */
static kiln_error *read_recipe(const kiln_engine *engine, const void *out_pointer, recipe *r) {
    *r = (recipe){0};
    if (!engine || !out_pointer) return kiln_errorf(KILN_INVALID_ARGUMENT, "an argument is NULL");
    kiln_bytes in = engine->contents.recipe;
    if (!in.size) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "the engine is not refittable; build it with --refittable");
    }
    uint32_t crc;
    if (in.size < sizeof crc) return damaged();
    in.size -= sizeof crc;
    memcpy(&crc, in.data + in.size, sizeof crc);
    if (crc != kiln_crc32c(0, in.data, in.size)) return damaged();
    r->options = (kiln_build_options){.struct_size = sizeof r->options,
                                      .device = engine->device_name,
                                      .kernels = engine->kernels,
                                      .log = engine->log.write,
                                      .log_user = engine->log.user,
                                      .workspace = engine->contents.workspace,
                                      .precision = engine->contents.precision,
                                      .threads = engine->threads,
                                      .refittable = true};
    KILN_TRY(read_options(r, &in));
    if (in.size && !kiln_read_bytes(&in, &r->borrowed_weights)) return damaged();
    r->graph = engine->contents.graph;
    r->model = in;
    return NULL;
}

static kiln_error *open_network(const recipe *r, kiln_network **out_network) {
    if (!r->model.size) {
        return kiln_errorf(KILN_UNSUPPORTED,
                           "only an engine from ONNX or a network has weights with "
                           "names; refit this one from the retrained model");
    }
    KILN_TRY(kiln_network_create(out_network));
    KILN_TRY(kiln_network_parse(*out_network, NULL, r->model.data, r->model.size));
    return kiln_network_restore_weights(*out_network, r->graph, r->borrowed_weights);
}

bool kiln_engine_is_refittable(const kiln_engine *engine) {
    return engine->contents.recipe.size != 0;
}

kiln_error *kiln_engine_network(const kiln_engine *engine, kiln_network **out_network) {
    recipe r;
    kiln_network *network = NULL;
    kiln_error *error = read_recipe(engine, out_network, &r);
    if (!error) error = open_network(&r, &network);
    kiln_arena_free(&r.arena);
    if (error) kiln_network_destroy(network);
    if (out_network) *out_network = error ? NULL : network;
    return error;
}

static bool have_same_form(const kiln_node *a, const kiln_node *b) {
    if (a->op != b->op || a->input_count != b->input_count) return false;
    for (int i = 0; i < a->input_count; i++) {
        const kiln_value *x = a->inputs[i], *y = b->inputs[i];
        if (!x != !y || kiln_is_constant(x) != kiln_is_constant(y)) return false;
        if (x && (x->type.dtype != y->type.dtype ||
                  kiln_type_count(&x->type) != kiln_type_count(&y->type))) {
            return false;
        }
    }
    kiln_text first = {0}, second = {0};
    kiln_attrs_encode(a->op, a->attrs, &first);
    kiln_attrs_encode(b->op, b->attrs, &second);
    bool are_equal = !first.failed && !second.failed && first.size == second.size &&
                     !memcmp(first.data, second.data, first.size);
    kiln_text_free(&first);
    kiln_text_free(&second);
    return are_equal;
}

bool kiln_engine_take_over_kernels(kiln_engine *engine) {
    const kiln_engine *old = engine->predecessor;
    if (!old || !old->contents.cache.size) return false;
    const kiln_node *a = old->contents.graph->main->first, *b = engine->contents.graph->main->first;
    while (a && b && have_same_form(a, b)) {
        a = kiln_graph_walk_next(a);
        b = kiln_graph_walk_next(b);
    }
    if (a || b) {
        kiln_logf(&engine->log, KILN_LOG_NOTICE,
                  "with the new weights some layers simplify in another way, so the GPU's kernels "
                  "are chosen again");
        return false;
    }
    kiln_text *cache = &engine->own_cache;
    kiln_text_append(cache, old->contents.cache.data, old->contents.cache.size);
    engine->contents.cache = (kiln_bytes){(const uint8_t *)cache->data, cache->size};
    return !cache->failed;
}

static kiln_error *replace_weights(kiln_network *network, const kiln_tensor *given) {
    const char *name = given->name ? given->name : "";
    kiln_strings names = kiln_network_weights(network);
    if (!kiln_map_get(&network->weights, name, strlen(name))) {
        return kiln_unknown_name("weight", name, names.at, names.count);
    }
    kiln_view form;
    KILN_TRY(kiln_network_weights_form(network, name, &form));
    kiln_tensor old = {
        .name = name, .dtype = form.dtype, .rank = form.shape.rank, .shape = form.shape.dims};
    double count = 1, old_count = (double)kiln_shape_count(&form.shape);
    for (int i = 0; given->shape && i < given->rank; i++) count *= (double)given->shape[i];
    if (given->dtype != old.dtype || count != old_count) {
        return kiln_errorf(
            KILN_INVALID_ARGUMENT, "weights '%s' are %.0f of %s, but %.0f of %s were given", name,
            old_count, kiln_dtype_name(old.dtype), count, kiln_dtype_name(given->dtype));
    }
    old.data = given->data;
    old.memory = given->memory;
    return kiln_network_set_weights(network, &old);
}

static kiln_error *refit_by_name(const kiln_engine *engine, const recipe *r,
                                 const kiln_tensor *weights, size_t count,
                                 kiln_engine **out_engine) {
    kiln_network *network = NULL;
    kiln_error *error = open_network(r, &network), *mistakes = NULL;
    for (size_t i = 0; !error && i < count; i++) {
        mistakes = kiln_error_join(mistakes, replace_weights(network, &weights[i]));
    }
    error = kiln_error_join(error, mistakes);
    if (!error) error = kiln_build_network(network, &r->options, engine, out_engine);
    kiln_network_destroy(network);
    return error;
}

kiln_error *kiln_engine_refit(const kiln_engine *engine, const kiln_tensor *weights, size_t count,
                              kiln_engine **out_engine) {
    if (out_engine) *out_engine = NULL;
    if (count && !weights) return kiln_errorf(KILN_INVALID_ARGUMENT, "the weights are NULL");
    recipe r;
    kiln_error *error = read_recipe(engine, out_engine, &r);
    if (!error) error = refit_by_name(engine, &r, weights, count, out_engine);
    kiln_arena_free(&r.arena);
    return error;
}

static void print_ports(const kiln_port *ports, size_t count, kiln_text *out) {
    for (size_t i = 0; i < count; i++) {
        kiln_shape shape = {ports[i].rank};
        memcpy(shape.dims, ports[i].shape, (size_t)shape.rank * sizeof *shape.dims);
        kiln_text_printf(out, "%s'%s' %s%s", i ? ", " : "", ports[i].name,
                         kiln_dtype_name(ports[i].dtype), kiln_shape_label(&shape).text);
    }
}

static void print_outline(const kiln_engine *engine, kiln_text *out) {
    const char *operators = kiln_graph_fact(engine->contents.graph, "source_operators");
    kiln_text_printf(out, "%s operators from ", operators ? operators : "some");
    print_ports(engine->inputs, kiln_engine_input_count(engine), out);
    kiln_text_puts(out, " to ");
    print_ports(engine->outputs, kiln_engine_output_count(engine), out);
}

static kiln_error *check_same_model(const kiln_engine *old, const kiln_engine *new,
                                    const char *path) {
    kiln_text before = {0}, after = {0};
    print_outline(old, &before);
    print_outline(new, &after);
    kiln_error *error = NULL;
    if (before.failed || after.failed) {
        error = kiln_out_of_memory();
    } else if (strcmp(kiln_text_string(&before), kiln_text_string(&after)) != 0) {
        error =
            kiln_errorf(KILN_INVALID_ARGUMENT,
                        "%s is not the engine's model: it has %s, and the engine's had %s; build "
                        "a new engine from it",
                        path, kiln_text_string(&after), kiln_text_string(&before));
    }
    kiln_text_free(&before);
    kiln_text_free(&after);
    return error;
}

kiln_error *kiln_engine_refit_model(const kiln_engine *engine, const char *path,
                                    kiln_engine **out_engine) {
    recipe r;
    kiln_engine *refitted = NULL;
    kiln_error *error = read_recipe(engine, out_engine, &r);
    if (!error) error = kiln_build_source(path, (kiln_bytes){0}, &r.options, engine, &refitted);
    if (!error) error = check_same_model(engine, refitted, path);
    kiln_arena_free(&r.arena);
    if (error) kiln_engine_release(refitted);
    if (out_engine) *out_engine = error ? NULL : refitted;
    return error;
}
