/* Running whatever engine a case gave. */
#include <math.h>

#include "../c/check.h"
#include "base/shape.h"
#include "case.h"

enum { MOST_INPUT_ELEMENTS = 1 << 14, MOST_MEMORY = 2 << 20 };

static uint32_t next(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 33);
}

/* Wild values try whatever takes an index, a size or a box from data. */
static void fill(const kiln_view *view, bool is_wild, uint64_t *state) {
    static const double floats[] = {NAN, INFINITY, -INFINITY, 3e38, -3e38, 1e10, -1e10, 1e-40};
    static const int64_t integers[] = {-1,        -7,        100,       INT32_MAX,
                                       INT32_MIN, INT64_MAX, INT64_MIN, 1LL << 40};
    for (int64_t i = 0, count = kiln_shape_count(&view->shape); i < count; i++) {
        uint32_t choice = next(state);
        bool is_odd = is_wild && choice >> 8 & 1;
        if (kiln_is_float(view->dtype)) {
            double value = is_odd ? floats[choice % 8] : (double)(choice % 256) / 128 - 0.5;
            kiln_store_float(view->dtype, view->data, i, value);
        } else {
            kiln_store_int(view->dtype, view->data, i, is_odd ? integers[choice % 8] : choice % 3);
        }
    }
}

/* False if the input is too large to be worth running. */
static bool invent(kiln_arena *arena, const kiln_port *port, uint64_t choices, uint64_t *state,
                   kiln_tensor *out) {
    static const int64_t open_sizes[] = {2, 1, 3, 8, 0, 5, 17, 2};
    kiln_view view = {port->dtype, {port->rank}};
    for (int axis = 0; axis < port->rank; axis++) {
        int64_t open = choices & 16 ? next(state) % 9 : open_sizes[choices % 8];
        view.shape.dims[axis] = port->shape[axis] < 0 ? open : port->shape[axis];
    }
    if (!kiln_shape_is_valid(&view.shape) || kiln_shape_count(&view.shape) > MOST_INPUT_ELEMENTS)
        return false;
    view.data = kiln_arena_array(arena, kiln_view_size(&view), 1);
    const int64_t *shape = kiln_arena_copy(arena, view.shape.dims, sizeof view.shape.dims);
    CHECK(view.data && shape);
    fill(&view, choices & 8, state);
    *out = (kiln_tensor){port->name, view.data, shape, port->rank, port->dtype};
    return true;
}

static void read_outputs(kiln_arena *arena, const kiln_engine *engine,
                         const kiln_context *context) {
    for (size_t i = 0; i < kiln_engine_output_count(engine); i++) {
        const kiln_tensor *output = kiln_context_output(context, i);
        size_t size = kiln_dtype_size(output->dtype);
        for (int axis = 0; axis < output->rank; axis++) size *= (size_t)output->shape[axis];
        CHECK(kiln_arena_copy(arena, output->data, size));
        (void)kiln_context_output_limit(context, i);
    }
}

static void run_once(const kiln_engine *engine, kiln_context *context, uint64_t choices,
                     uint64_t state) {
    kiln_arena arena = {0};
    size_t count = kiln_engine_input_count(engine), made = 0;
    kiln_tensor *inputs = KILN_NEW(&arena, kiln_tensor, count);
    CHECK(inputs);
    while (made < count &&
           invent(&arena, kiln_engine_input(engine, made), choices, &state, &inputs[made])) {
        made++;
    }
    kiln_run_options options = {sizeof options, .time_limit = 0.02, .max_memory = MOST_MEMORY};
    if (made == count) {
        if (choices & 32) succeeds(kiln_context_infer_shapes(context, inputs, count));
        if (succeeds(kiln_context_run(context, &options, inputs, count)))
            read_outputs(&arena, engine, context);
    }
    kiln_arena_free(&arena);
}

void run_engine(kiln_engine *engine, uint64_t seed) {
    kiln_context *context;
    if (!succeeds(kiln_context_create(engine, &context))) return;
    run_once(engine, context, seed, seed);
    run_once(engine, context, (seed >> 6) + 9, ~seed);
    kiln_context_destroy(context);
}
