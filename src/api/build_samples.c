#include "api/build_samples.h"

#include <math.h>

#include "base/element.h"

kiln_view kiln_tensor_view(const kiln_tensor *tensor) {
    kiln_view view = {tensor->dtype, {tensor->rank}, tensor->data};
    for (int axis = 0; axis < tensor->rank; axis++) view.shape.dims[axis] = tensor->shape[axis];
    return view;
}

/* NULL for a tensor that the run will refuse, with a better message than could be given here. */
static const kiln_type *input_type(const kiln_sample_reader *r, size_t index) {
    const kiln_tensor *tensor = &r->tensors[index];
    kiln_error *error =
        tensor->name ? kiln_engine_find_input(r->engine, tensor->name, &index) : NULL;
    bool is_known = !error && index < kiln_engine_input_count(r->engine);
    kiln_error_free(error);
    if (!is_known || tensor->rank < 0 || (tensor->rank && !tensor->shape)) return NULL;
    return &r->engine->contents.graph->main->params.at[index]->type;
}

/* An open axis may count samples if each output starts with it too. */
static bool starts_with_batch(const kiln_sample_reader *r, const kiln_type *type) {
    if (!type->rank) return false;
    if (kiln_dim_is_constant(type->dims[0])) return type->dims[0].value == 1;
    for (size_t i = 0; i < r->output_count; i++) {
        const kiln_type *output = &r->engine->contents.graph->main->last->inputs[i]->type;
        if (!output->rank || kiln_dim_is_constant(output->dims[0])) return false;
    }
    return true;
}

/* Gives the tensor a shape of its own, with a batch axis if it lacks one. */
static kiln_error *copy_shape(kiln_sample_reader *r, kiln_tensor *tensor, const kiln_type *type) {
    int added = tensor->rank + 1 == type->rank &&
                (!kiln_dim_is_constant(type->dims[0]) || type->dims[0].value == 1);
    int64_t *shape = KILN_NEW(&r->arena, int64_t, (size_t)tensor->rank + 1);
    if (!shape) return kiln_out_of_memory();
    shape[0] = 1;
    for (int axis = 0; axis < tensor->rank; axis++) shape[added + axis] = tensor->shape[axis];
    tensor->shape = shape;
    tensor->rank += added;
    return NULL;
}

/* The size of the batch that all tensors but scalars share, or 0. Vectors alone may be signals. */
static int64_t shared_batch(const kiln_sample_reader *r) {
    int64_t rows = 0;
    bool has_matrix = false;
    for (size_t i = 0; i < r->count; i++) {
        const kiln_tensor *tensor = &r->tensors[i];
        const kiln_type *type = input_type(r, i);
        if (!type || type->rank != tensor->rank) return 0;
        if (!tensor->rank) continue;
        if (!starts_with_batch(r, type) || (rows && rows != tensor->shape[0])) return 0;
        rows = tensor->shape[0];
        has_matrix |= tensor->rank > 1;
    }
    return has_matrix ? rows : 0;
}

static void set_rows(const kiln_sample_reader *r, int64_t rows) {
    for (size_t i = 0; i < r->count; i++) *(int64_t *)r->tensors[i].shape = rows;
}

/* Moves tensors of one row by so many rows. */
static void move_rows(const kiln_sample_reader *r, int64_t rows) {
    for (kiln_tensor *tensor = r->tensors; tensor < r->tensors + r->count; tensor++) {
        kiln_view row = kiln_tensor_view(tensor);
        if (!tensor->rank || !row.data) continue;
        tensor->data = (char *)row.data + rows * (int64_t)kiln_view_size(&row);
    }
}

/* True if `half` is, but for rounding, the first or second half of `whole`. Empty ones prove
 * nothing. */
static bool is_half_of(const kiln_tensor *half, const kiln_tensor *whole, int64_t which) {
    kiln_view part = kiln_tensor_view(half), all = kiln_tensor_view(whole);
    int64_t count = kiln_shape_count(&part.shape);
    if (!count || kiln_shape_count(&all.shape) != 2 * count) return false;
    double error = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        double own = kiln_load_float(part.dtype, part.data, i);
        double other = kiln_load_float(all.dtype, all.data, which * count + i);
        error += own == other ? 0 : (own - other) * (own - other);
        size += isfinite(own) ? own * own : 0;
    }
    return error <= 1e-6 * size;
}

/* Runs the first two rows together and apart. A sequence whose time comes first looks like a batch,
 * but its rows depend on each other. */
static kiln_error *compare_rows(const kiln_sample_reader *r, kiln_context *pair,
                                kiln_context *single, bool *out_agree) {
    set_rows(r, 2);
    kiln_error *error = kiln_context_run(pair, NULL, r->tensors, r->count);
    set_rows(r, 1);
    *out_agree = true;
    for (int64_t row = 0; row < 2 && !error; row++) {
        move_rows(r, row);
        error = kiln_context_run(single, NULL, r->tensors, r->count);
        for (size_t i = 0; i < r->output_count && !error; i++) {
            *out_agree &=
                is_half_of(kiln_context_output(single, i), kiln_context_output(pair, i), row);
        }
        move_rows(r, -row);
    }
    return error;
}

static bool takes_one_row_only(const kiln_sample_reader *r) {
    for (size_t i = 0; i < r->count; i++) {
        if (r->tensors[i].rank && kiln_dim_is(input_type(r, i)->dims[0], 1)) return true;
    }
    return false;
}

static kiln_error *judge_rows(kiln_sample_reader *r) {
    kiln_context *pair = NULL, *single = NULL;
    bool agree = false;
    kiln_error *error = kiln_context_create(r->engine, &pair);
    if (!error) error = kiln_context_create(r->engine, &single);
    if (!error) error = compare_rows(r, pair, single, &agree);
    kiln_context_destroy(pair);
    kiln_context_destroy(single);
    r->rows_are = agree && !error ? KILN_ROWS_SAMPLES : KILN_ROWS_LINKED;
    if (kiln_error_status(error) == KILN_OUT_OF_MEMORY) return error;
    kiln_error_free(error); /* The model needs more rows, or the run of the whole reports it. */
    return NULL;
}

static kiln_error *take_tensors(kiln_sample_reader *r, const kiln_tensor *given) {
    r->tensors = KILN_NEW(&r->arena, kiln_tensor, r->count);
    if (!r->tensors) return kiln_out_of_memory();
    for (size_t i = 0; i < r->count; i++) {
        if (!given || given[i].memory != KILN_MEMORY_HOST) {
            return kiln_errorf(KILN_INVALID_ARGUMENT, "its tensors must be in host memory");
        }
        r->tensors[i] = given[i];
        const kiln_type *type = input_type(r, i);
        if (type) KILN_TRY(copy_shape(r, &r->tensors[i], type));
    }
    int64_t rows = shared_batch(r);
    if (rows < 2) return NULL;
    if (takes_one_row_only(r)) r->rows_are = KILN_ROWS_SAMPLES;
    if (r->rows_are == KILN_ROWS_UNTRIED) KILN_TRY(judge_rows(r));
    r->rows_left = r->rows_are == KILN_ROWS_SAMPLES ? rows - 1 : 0;
    set_rows(r, rows - r->rows_left);
    return NULL;
}

kiln_error *kiln_read_sample(kiln_sample_reader *r) {
    if (r->rows_left) {
        r->rows_left--;
        move_rows(r, 1);
        return NULL;
    }
    kiln_arena_free(&r->arena);
    r->tensors = NULL;
    size_t input_count = kiln_engine_input_count(r->engine);
    const kiln_port **inputs = KILN_NEW(&r->arena, const kiln_port *, input_count);
    if (!inputs) return kiln_out_of_memory();
    for (size_t i = 0; i < input_count; i++) inputs[i] = kiln_engine_input(r->engine, i);
    const kiln_tensor *given = NULL;
    kiln_sample_status status =
        r->options->next_sample(r->options->sample_user, inputs, input_count, &given, &r->count);
    if (status == KILN_SAMPLE_END) return NULL;
    r->given_count++;
    if (status != KILN_SAMPLE_GIVEN) return kiln_errorf(KILN_CANCELLED, "it could not be read");
    return take_tensors(r, given);
}
