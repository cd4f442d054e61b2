/* What registers hold. */
#include "ir/constant.h"
#include "runtime/machine.h"

void kiln_held_release(kiln_executor *executor, kiln_held *held) {
    kiln_buffer_release(&executor->pool, held->buffer);
    kiln_list *list = held->list;
    held->buffer = NULL;
    held->list = NULL;
    if (!list || --list->references) return;
    for (size_t i = 0; i < list->count; i++) {
        kiln_buffer_release(&executor->pool, list->elements[i].buffer);
    }
    kiln_buffer_release(&executor->pool, list->fill.buffer);
    list->next_free = executor->free_lists;
    executor->free_lists = list;
}

void kiln_held_share(kiln_held *to, const kiln_held *from) {
    *to = *from;
    if (to->buffer) to->buffer->references++;
    if (to->list) to->list->references++;
}

void kiln_held_move(kiln_held *to, kiln_held *from) {
    *to = *from;
    from->buffer = NULL;
    from->list = NULL;
}

kiln_error *kiln_held_create(kiln_executor *executor, kiln_held *to, kiln_side side,
                             const kiln_view *form, void **out_data) {
    *to = (kiln_held){form->shape, .is_set = true};
    KILN_TRY(kiln_buffer_create(&executor->pool, side, kiln_view_size(form), &to->buffer));
    return kiln_held_address(executor, to, side, out_data);
}

kiln_error *kiln_held_from_value(kiln_executor *executor, kiln_held *to, const kiln_value *value) {
    if (!value->weight) {
        kiln_held_share(to, kiln_register(executor, value));
        return NULL;
    }
    kiln_view view = kiln_constant_view(value);
    *to = (kiln_held){view.shape, .is_set = true};
    KILN_TRY(kiln_buffer_borrow(&executor->pool, KILN_ON_HOST, view.data, value->weight->size,
                                &to->buffer));
    if (to->buffer) to->buffer->constant = value;
    return NULL;
}

kiln_error *kiln_held_address(kiln_executor *executor, const kiln_held *held, kiln_side side,
                              void **out_address) {
    char *address = NULL;
    if (held->buffer) KILN_TRY(kiln_buffer_address(&executor->pool, held->buffer, side, &address));
    *out_address = address ? address + held->offset : NULL;
    return NULL;
}

kiln_error *kiln_held_copy_out(kiln_executor *executor, const kiln_held *held, kiln_dtype dtype,
                               kiln_side side, void *to) {
    kiln_side from_side = kiln_buffer_side(&executor->pool, held->buffer, side);
    void *from;
    KILN_TRY(kiln_held_address(executor, held, from_side, &from));
    if (!from || from == to) return NULL;
    return kiln_pool_copy(&executor->pool, side, to, from_side, from, kiln_held_size(held, dtype));
}

kiln_error *kiln_read_value(kiln_executor *executor, const kiln_value *value, kiln_view *out_view) {
    if (value->weight) {
        *out_view = kiln_constant_view(value);
        return NULL;
    }
    const kiln_held *held = kiln_register(executor, value);
    *out_view = (kiln_view){value->type.dtype, held->shape};
    return kiln_held_address(executor, held, KILN_ON_HOST, &out_view->data);
}

kiln_error *kiln_read_int(kiln_executor *executor, const kiln_value *value, int64_t *out) {
    kiln_view view;
    KILN_TRY(kiln_read_value(executor, value, &view));
    if (kiln_shape_count(&view.shape) != 1) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "one number is needed, not a tensor of shape %s",
                           kiln_shape_label(&view.shape).text);
    }
    *out = kiln_load_int(view.dtype, view.data, 0);
    return NULL;
}

static kiln_dim size_in_register(const kiln_symbol *symbol, void *executor) {
    const kiln_held *held = kiln_register(executor, symbol->origin);
    return held->is_set ? kiln_dim_of(held->shape.dims[symbol->axis]) : kiln_dim_unknown();
}

int64_t kiln_evaluate_dim(kiln_executor *executor, kiln_dim dim) {
    kiln_dim size = kiln_dim_substitute(dim, size_in_register, executor);
    return kiln_dim_is_constant(size) && size.value >= 0 ? size.value : -1;
}
