#include "trial.h"

#include <math.h>

#include "api/build_samples.h"
#include "base/element.h"

kiln_error *open_or_build(const char *path, const char *device, int threads,
                          kiln_engine **out_engine) {
    kiln_engine_options opening = {sizeof opening, device, .threads = threads};
    kiln_build_options building = {sizeof building, device, .threads = threads};
    return kiln_is_engine_file(path) ? kiln_engine_open(path, &opening, out_engine)
                                     : kiln_build(path, &building, out_engine);
}

/* Integers are 1, which serves as an index, a count or a mask. */
static kiln_tensor seeded_input(kiln_arena *arena, const kiln_port *port, int64_t open_size) {
    int64_t *shape = KILN_NEW(arena, int64_t, (size_t)port->rank);
    CHECK(shape);
    for (int axis = 0; axis < port->rank; axis++) {
        shape[axis] = port->tuned_shape[axis] < 0 ? open_size : port->tuned_shape[axis];
    }
    kiln_tensor input = {.shape = shape, .rank = port->rank, .dtype = port->dtype};
    kiln_view view = kiln_tensor_view(&input);
    input.data = kiln_arena_array(arena, kiln_view_size(&view), 1);
    CHECK(input.data);
    for (int64_t i = 0; i < kiln_shape_count(&view.shape); i++) {
        double wave = sin((double)(i * open_size + 1));
        double value = kiln_is_float(port->dtype) ? wave
                       : port->dtype == KILN_U8   ? 127 * (wave + 1)
                                                  : 1;
        kiln_store_float(port->dtype, input.data, i, value);
    }
    return input;
}

static kiln_tensor copy_of(kiln_arena *arena, const kiln_tensor *tensor) {
    kiln_view view = kiln_tensor_view(tensor);
    kiln_tensor copy = {NULL, kiln_arena_copy(arena, view.data, kiln_view_size(&view)),
                        kiln_arena_copy(arena, view.shape.dims, sizeof view.shape.dims),
                        tensor->rank, tensor->dtype};
    CHECK(copy.data && copy.shape);
    return copy;
}

trial make_trial(kiln_engine *engine, int64_t open_size) {
    trial t = {.input_count = kiln_engine_input_count(engine),
               .output_count = kiln_engine_output_count(engine)};
    t.inputs = KILN_NEW(&t.arena, kiln_tensor, t.input_count);
    t.outputs = KILN_NEW(&t.arena, kiln_tensor, t.output_count);
    CHECK(t.inputs && t.outputs);
    for (size_t i = 0; i < t.input_count; i++) {
        t.inputs[i] = seeded_input(&t.arena, kiln_engine_input(engine, i), open_size);
    }
    kiln_context *context;
    CHECK_OK(kiln_context_create(engine, &context));
    CHECK_OK(run_trial(&t, context));
    for (size_t i = 0; i < t.output_count; i++) {
        t.outputs[i] = copy_of(&t.arena, kiln_context_output(context, i));
    }
    kiln_context_destroy(context);
    return t;
}

kiln_error *run_trial(const trial *t, kiln_context *context) {
    return kiln_context_run(context, NULL, t->inputs, t->input_count);
}

static void check_output(const kiln_view *got, const kiln_view *wanted) {
    CHECK(got->dtype == wanted->dtype && kiln_shape_equal(&got->shape, &wanted->shape));
    for (int64_t i = 0; i < kiln_shape_count(&got->shape); i++) {
        double a = kiln_load_float(got->dtype, got->data, i);
        double b = kiln_load_float(got->dtype, wanted->data, i);
        CHECK(a == b || (isnan(a) && isnan(b)) || fabs(a - b) <= 1e-4 * (1 + fabs(b)));
    }
}

void check_outputs(const trial *t, const kiln_context *context) {
    for (size_t i = 0; i < t->output_count; i++) {
        kiln_view got = kiln_tensor_view(kiln_context_output(context, i));
        kiln_view wanted = kiln_tensor_view(&t->outputs[i]);
        check_output(&got, &wanted);
    }
}

void check_engine(const trial *t, kiln_engine *engine) {
    kiln_context *context;
    CHECK_OK(kiln_context_create(engine, &context));
    CHECK_OK(run_trial(t, context));
    check_outputs(t, context);
    kiln_context_destroy(context);
}
