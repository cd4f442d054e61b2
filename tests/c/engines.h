/* Making small graphs by hand and running them as engines. */
#ifndef KILN_TESTS_ENGINES_H
#define KILN_TESTS_ENGINES_H

#include "api/build.h"
#include "check.h"
#include "cpu/cpu.h"
#include "kiln/kiln.h"
#include "ops/emit.h"

static inline kiln_builder start_graph(void) {
    kiln_graph *graph;
    CHECK_OK(kiln_graph_create(&graph));
    return kiln_builder_at_end(graph->main);
}

/* A size of -1 is open. */
static inline kiln_value *add_input(kiln_builder *b, const char *name, kiln_dtype dtype,
                                    kiln_shape shape) {
    kiln_type type = kiln_type_of(dtype, &shape);
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] < 0) type.dims[i] = kiln_dim_unknown();
    }
    kiln_value *input;
    CHECK_OK(kiln_graph_add_input(b->graph, name, &type, NULL, &input));
    return input;
}

static inline void set_outputs(kiln_builder *b, kiln_value *const *outputs, size_t count) {
    static const char *const names[] = {"y0", "y1", "y2", "y3"};
    CHECK_OK(kiln_builder_take_error(b));
    CHECK_OK(kiln_graph_set_outputs(b->graph, names, outputs, count));
}

/* Takes the graph. */
static inline kiln_engine *finish_engine_with(kiln_builder *b, kiln_value *const *outputs,
                                              size_t count, const kiln_build_options *options) {
    set_outputs(b, outputs, count);
    kiln_engine *engine = kiln_engine_create((kiln_log){0});
    CHECK(engine);
    engine->contents.graph = b->graph;
    CHECK_OK(kiln_engine_finish(engine, (kiln_device_choice){&kiln_cpu_backend}, options));
    return engine;
}

/* Keeps the graph as it was made. */
static inline kiln_engine *finish_engine(kiln_builder *b, kiln_value *const *outputs,
                                         size_t count) {
    return finish_engine_with(b, outputs, count,
                              &(kiln_build_options){.unoptimized = true, .threads = 1});
}

/* Takes the engine. */
static inline kiln_context *context_of(kiln_engine *engine) {
    kiln_context *context;
    CHECK_OK(kiln_context_create(engine, &context));
    kiln_engine_release(engine);
    return context;
}

static inline kiln_tensor float_vector(const float *data, const int64_t *count) {
    return (kiln_tensor){NULL, (void *)data, count, 1, KILN_F32};
}

static inline bool output_is(const kiln_context *context, size_t index, const float *expected,
                             int64_t count) {
    const kiln_tensor *output = kiln_context_output(context, index);
    int64_t elements = 1;
    for (int i = 0; i < output->rank; i++) elements *= output->shape[i];
    for (int64_t i = 0; i < count && elements == count; i++) {
        if (kiln_load_float(output->dtype, output->data, i) != expected[i]) return false;
    }
    return elements == count;
}

static inline kiln_value *new_list(kiln_builder *b, kiln_dtype dtype) {
    return kiln_emit(b, &kiln_op_list_new, &(kiln_list_new_attrs){dtype}, NULL, 0);
}

/* x[x > 0], whose size depends on data. */
static inline kiln_value *emit_positives(kiln_builder *b, kiln_value *x) {
    kiln_value *positive = kiln_emit_binary(b, KILN_FN_LESS, kiln_emit_scalar(b, KILN_F32, 0), x);
    return kiln_emit_gather(b, x, kiln_emit_squeeze(b, kiln_emit_argwhere(b, positive), 1), 0);
}

/* Carries (sum, list): adds element i of `user` to the sum, and notes each sum in the list. */
static inline kiln_error *emit_sum_step(kiln_builder *b, void *user, kiln_value *const *params,
                                        kiln_value **out) {
    out[0] = kiln_emit_scalar(b, KILN_BOOL, 1);
    out[1] = kiln_emit_binary(b, KILN_FN_ADD, params[1], kiln_emit_gather(b, user, params[0], 0));
    out[2] = KILN_EMIT(b, &kiln_op_list_set, NULL, params[2], params[0], out[1]);
    return NULL;
}

/* The running sums of a float vector, by way of a Loop and a list. */
static inline kiln_value *emit_running_sums(kiln_builder *b, kiln_value *x) {
    kiln_value *initial[] = {kiln_emit_scalar(b, KILN_F32, 0), new_list(b, KILN_F32)}, *last[2];
    kiln_emit_loop(b, kiln_emit_dim(b, x->type.dims[0]), NULL, initial, 2, emit_sum_step, x, last);
    return KILN_EMIT(b, &kiln_op_list_stack, NULL, last[1]);
}

#endif
