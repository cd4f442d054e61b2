#include "sample.h"

#include <math.h>

static double uniform(uint64_t *state) {
    ++*state;
    return (double)(kiln_hash(state, sizeof *state, 0) >> 11) * 0x1p-53;
}

int64_t pick(sample *s, int64_t low, int64_t high) {
    return low + (int64_t)(uniform(&s->structure_state) * (double)(high - low + 1));
}

int64_t vary(sample *s, int64_t low, int64_t high) {
    return low + (int64_t)(uniform(&s->variant_state) * (double)(high - low + 1));
}

kiln_dtype float_type(sample *s) {
    static const kiln_dtype types[] = {KILN_F16, KILN_F32, KILN_F64, KILN_F16, KILN_F32, KILN_BF16};
    return types[(size_t)s->seed % KILN_COUNT_OF(types)];
}

kiln_dtype number_type(sample *s) {
    return pick(s, 0, 2) ? float_type(s) : (kiln_dtype)pick(s, KILN_I8, KILN_U64);
}

kiln_dtype any_type(sample *s) {
    return pick(s, 0, 7) ? number_type(s) : KILN_BOOL;
}

kiln_dtype index_type(sample *s) {
    return pick(s, 0, 1) ? KILN_I32 : KILN_I64;
}

int64_t open_size(sample *s, int64_t low, int64_t high) {
    return -1 - vary(s, low, high);
}

int64_t size_of(int64_t size) {
    return size < 0 ? -1 - size : size;
}

kiln_shape random_shape(sample *s, int rank) {
    kiln_shape shape = {rank};
    for (int i = 0; i < rank; i++) {
        shape.dims[i] = pick(s, 0, 2) ? pick(s, 1, 5) : open_size(s, 1, 6);
    }
    if (rank && pick(s, 0, 2)) shape.dims[rank - 1] = ONE_OF(s, 4, 8, 16, 48);
    return shape;
}

static kiln_view random_view(sample *s, uint64_t *state, kiln_dtype dtype, kiln_shape shape,
                             double low, double high) {
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = size_of(shape.dims[i]);
    kiln_view view = {dtype, shape};
    view.data = kiln_arena_array(&s->arena, kiln_view_size(&view), 1);
    CHECK(view.data);
    bool is_float = kiln_is_float(dtype);
    for (int64_t i = 0, count = kiln_shape_count(&shape); i < count; i++) {
        double value = low + uniform(state) * (high - low + !is_float);
        kiln_store_float(dtype, view.data, i, is_float ? value : floor(value));
    }
    return view;
}

kiln_value *input_in(sample *s, kiln_dtype dtype, kiln_shape shape, double low, double high) {
    CHECK(s->input_count < MAX_PORTS);
    kiln_view view = random_view(s, &s->variant_state, dtype, shape, low, high);
    kiln_type type = kiln_type_of(dtype, &view.shape);
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] < 0) type.dims[i] = kiln_dim_unknown();
    }
    kiln_value *value;
    const char *name = kiln_arena_printf(&s->arena, "x%zu", s->input_count);
    CHECK_OK(kiln_graph_add_input(s->graph, name, &type, NULL, &value));
    for (int i = 0; i < shape.rank; i++) {
        int64_t size = view.shape.dims[i];
        s->graph->inputs.at[s->input_count].tuning[i] = (kiln_size_range){size, size, size};
    }
    const int64_t *dims = kiln_arena_copy(&s->arena, view.shape.dims, sizeof view.shape.dims);
    s->inputs[s->input_count++] = (kiln_tensor){NULL, view.data, dims, shape.rank, dtype};
    return value;
}

kiln_value *input(sample *s, kiln_dtype dtype, kiln_shape shape) {
    if (dtype == KILN_BOOL) return input_in(s, dtype, shape, 0, 1);
    return kiln_is_float(dtype) ? input_in(s, dtype, shape, -2, 2)
                                : input_in(s, dtype, shape, -40, 70);
}

kiln_value *ints_input(sample *s, const int64_t *values, int count) {
    kiln_value *value = input(s, KILN_I64, SHAPE(count));
    memcpy(s->inputs[s->input_count - 1].data, values, (size_t)count * sizeof *values);
    return value;
}

void add_special_values(sample *s) {
    static const double specials[] = {INFINITY, -INFINITY, NAN, 0.0, -0.0};
    const kiln_tensor *last = &s->inputs[s->input_count - 1];
    int64_t count = kiln_is_float(last->dtype);
    for (int i = 0; i < last->rank; i++) count *= last->shape[i];
    for (int64_t i = 0; i < count / 40; i++) {
        kiln_store_float(last->dtype, last->data, vary(s, 0, count - 1), specials[i % 5]);
    }
}

kiln_value *weights(sample *s, kiln_dtype dtype, kiln_shape shape) {
    double bound = kiln_is_float(dtype) ? 0.5 : 5;
    kiln_view view = random_view(s, &s->structure_state, dtype, shape, -bound, bound);
    return kiln_emit_constant(s->b, &view, KILN_COPY);
}

void expect(sample *s, kiln_value *value) {
    CHECK(s->output_count < MAX_PORTS);
    s->outputs[s->output_count++] = value;
}

void expect_node(sample *s, const kiln_op_def *op, const void *attrs, kiln_value *const *inputs,
                 int count) {
    kiln_value *outputs[KILN_MAX_OUTPUTS];
    kiln_emit_node(s->b, op, attrs, inputs, count, outputs);
    for (int i = 0; i < op->output_count; i++) expect(s, outputs[i]);
}

void make_sample(const test_case *source, int seed, int variant, sample *out) {
    uint64_t state = kiln_hash(source->name, strlen(source->name), (uint64_t)seed);
    *out = (sample){.seed = seed + (int)(strlen(source->name) % 2),
                    .structure_state = state,
                    .variant_state = kiln_hash(&variant, sizeof variant, state)};
    CHECK_OK(kiln_graph_create(&out->graph));
    out->builder = kiln_builder_at_end(out->graph->main);
    out->b = &out->builder;
    kiln_builder_set_name(out->b, source->name, strlen(source->name));
    source->build(out);
    CHECK_OK(kiln_builder_take_error(out->b));
    const char *names[MAX_PORTS];
    for (size_t i = 0; i < out->output_count; i++) {
        names[i] = kiln_arena_printf(&out->arena, "y%zu", i);
    }
    CHECK_OK(kiln_graph_set_outputs(out->graph, names, out->outputs, out->output_count));
}

void free_sample(sample *s) {
    kiln_graph_destroy(s->graph);
    kiln_arena_free(&s->arena);
}
