#include "api/inputs.h"

#include <inttypes.h>

#include "base/integer.h"

kiln_error *kiln_side_of(const kiln_engine *engine, kiln_memory memory, kiln_side *out_side) {
    *out_side = memory == KILN_MEMORY_HOST ? KILN_ON_HOST : KILN_ON_DEVICE;
    if (memory != KILN_MEMORY_HOST && memory != KILN_MEMORY_CUDA) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "%d is no kiln_memory", (int)memory);
    }
    if (memory == KILN_MEMORY_HOST || engine->backend->has_device_memory) return NULL;
    return kiln_errorf(KILN_INVALID_ARGUMENT,
                       "it is in CUDA memory, but the engine runs on the CPU; copy it to the host, "
                       "or open the engine on device 'cuda'");
}

/* True if `shape` has the sizes that `type` fixes from axis `first` on, with `shift` axes fewer. */
static bool fits_from(const kiln_type *type, const kiln_shape *shape, int first, int shift) {
    if (shape->rank + shift != type->rank) return false;
    for (int axis = first; axis < type->rank; axis++) {
        kiln_dim dim = type->dims[axis];
        if (kiln_dim_is_constant(dim) && dim.value != shape->dims[axis - shift]) return false;
    }
    return true;
}

static bool fits_transposed(const kiln_type *type, const kiln_shape *shape, const int *perm) {
    kiln_shape moved = {.rank = 4};
    for (int axis = 0; axis < 4; axis++) moved.dims[axis] = shape->dims[perm[axis]];
    return shape->rank == 4 && fits_from(type, &moved, 0, 0);
}

static void suggest_rebatching(kiln_text *text, const char *name, const kiln_type *type,
                               int64_t batch) {
    kiln_text_printf(text,
                     "; the model fixes the batch at 1, so build it with --shape '%s=1..%" PRId64,
                     name, kiln_max(batch, 32));
    for (int axis = 1; axis < type->rank; axis++) {
        kiln_dim dim = type->dims[axis];
        kiln_text_printf(text, "x%s", kiln_dim_is_constant(dim) ? kiln_dim_label(dim).text : "?");
    }
    kiln_text_puts(text, "'");
}

static kiln_error *wrong_shape(const char *name, const kiln_type *type, const kiln_shape *shape) {
    static const int to_channels_first[] = {0, 3, 1, 2}, to_channels_last[] = {0, 2, 3, 1};
    kiln_text text = {0};
    kiln_text_printf(&text, "its shape is %s, but the engine takes %s",
                     kiln_shape_label(shape).text, kiln_type_label(type).text);
    if (fits_from(type, shape, 1, 1)) {
        kiln_text_puts(&text, "; the batch axis is missing (in NumPy, pass array[None])");
    } else if (fits_from(type, shape, 1, 0) && kiln_dim_is(type->dims[0], 1)) {
        suggest_rebatching(&text, name, type, shape->dims[0]);
    } else if (fits_transposed(type, shape, to_channels_first)) {
        kiln_text_puts(&text, "; it wants channels first (in NumPy, array.transpose(0, 3, 1, 2))");
    } else if (fits_transposed(type, shape, to_channels_last)) {
        kiln_text_puts(&text, "; it wants channels last (in NumPy, array.transpose(0, 2, 3, 1))");
    }
    return kiln_text_to_error(&text, KILN_INVALID_ARGUMENT);
}

static kiln_error *read_shape(const kiln_tensor *tensor, kiln_shape *out) {
    if (tensor->rank < 0 || tensor->rank > KILN_MAX_RANK || (tensor->rank && !tensor->shape)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "its rank is %d%s", (int)tensor->rank,
                           tensor->shape ? "" : " and its shape is NULL");
    }
    *out = (kiln_shape){.rank = tensor->rank};
    for (int axis = 0; axis < tensor->rank; axis++) out->dims[axis] = tensor->shape[axis];
    if (kiln_shape_is_valid(out)) return NULL;
    return kiln_errorf(KILN_INVALID_ARGUMENT, "its shape %s has a negative size or is too large",
                       kiln_shape_label(out).text);
}

static kiln_error *check_data(const kiln_view *view) {
    if (!view->data && kiln_view_size(view)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "its data is NULL");
    }
    if ((uintptr_t)view->data % kiln_dtype_size(view->dtype) == 0) return NULL;
    return kiln_errorf(KILN_INVALID_ARGUMENT, "its data is not aligned to the size of an element");
}

static kiln_error *read_tensor(const kiln_engine *engine, size_t index, const kiln_tensor *tensor,
                               bool needs_data, kiln_argument *out) {
    const kiln_type *type = &engine->contents.graph->main->params.at[index]->type;
    out->view = (kiln_view){type->dtype, .data = tensor->data};
    KILN_TRY(read_shape(tensor, &out->view.shape));
    if (!fits_from(type, &out->view.shape, 0, 0)) {
        return wrong_shape(engine->inputs[index].name, type, &out->view.shape);
    }
    if (tensor->dtype != type->dtype) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "it is %s, but the engine takes %s",
                           kiln_dtype_name(tensor->dtype), kiln_type_label(type).text);
    }
    KILN_TRY(kiln_side_of(engine, tensor->memory, &out->side));
    return needs_data ? check_data(&out->view) : NULL;
}

static kiln_error *match_tensor(const kiln_engine *engine, const kiln_tensor *tensor, size_t index,
                                bool needs_data, kiln_argument *inputs) {
    if (tensor->name) KILN_TRY(kiln_engine_find_input(engine, tensor->name, &index));
    if (index >= kiln_engine_input_count(engine)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "tensor %zu is one too many: the engine takes %zu", index + 1,
                           kiln_engine_input_count(engine));
    }
    const char *name = engine->inputs[index].name;
    if (inputs[index].view.dtype) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "input '%s' is given twice", name);
    }
    KILN_TRY_NOTE(read_tensor(engine, index, tensor, needs_data, &inputs[index]), "input '%s'",
                  name);
    return NULL;
}

static kiln_error *check_shared_sizes(const kiln_engine *engine, const kiln_argument *inputs,
                                      size_t index) {
    const kiln_type *type = &engine->contents.graph->main->params.at[index]->type;
    for (int axis = 0; axis < type->rank; axis++) {
        const kiln_symbol *symbol = kiln_dim_as_symbol(type->dims[axis]);
        if (!symbol || !inputs[index].view.dtype || !inputs[symbol->origin->index].view.dtype)
            continue;
        int64_t size = inputs[index].view.shape.dims[axis];
        int64_t first = inputs[symbol->origin->index].view.shape.dims[symbol->axis];
        if (size == first) continue;
        return kiln_errorf(
            KILN_INVALID_ARGUMENT,
            "axis %d of input '%s' has size %" PRId64 " and axis %d of input '%s' "
            "%" PRId64
            ", but the model says that both are '%s'; if they may differ, build it with a "
            "--shape that gives each of them its own size",
            symbol->axis, engine->inputs[symbol->origin->index].name, first, axis,
            engine->inputs[index].name, size, symbol->name);
    }
    return NULL;
}

kiln_error *kiln_match_inputs(const kiln_engine *engine, const kiln_schedule *schedule,
                              const kiln_tensor *tensors, size_t count, bool needs_data,
                              kiln_argument *out_inputs) {
    if (count && !tensors) return kiln_errorf(KILN_INVALID_ARGUMENT, "the inputs are NULL");
    size_t input_count = kiln_engine_input_count(engine);
    kiln_error *error = NULL;
    for (size_t i = 0; i < input_count; i++) out_inputs[i].view.dtype = KILN_DTYPE_NONE;
    for (size_t i = 0; i < count; i++) {
        error =
            kiln_error_join(error, match_tensor(engine, &tensors[i], i, needs_data, out_inputs));
    }
    for (size_t i = 0; i < input_count; i++) {
        if (out_inputs[i].view.dtype || !kiln_schedule_needs_input(schedule, i)) continue;
        const kiln_type *type = &engine->contents.graph->main->params.at[i]->type;
        error =
            kiln_error_join(error, kiln_errorf(KILN_INVALID_ARGUMENT, "input '%s' (%s) is missing",
                                               engine->inputs[i].name, kiln_type_label(type).text));
    }
    for (size_t i = 0; i < input_count && !error; i++) {
        error = check_shared_sizes(engine, out_inputs, i);
    }
    return error;
}
