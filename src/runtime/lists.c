/* The list operators. They move references; only ListStack copies data. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "ops/ops.h"
#include "runtime/machine.h"

/* Lengths come from data. This one takes 2 GB. */
enum { LONGEST_LIST = 1 << 24 };

void kiln_rewind_lists(kiln_executor *executor) {
    executor->free_lists = NULL;
    for (kiln_list *list = executor->last_made_list; list; list = list->made_before) {
        list->next_free = executor->free_lists;
        executor->free_lists = list;
    }
}

void kiln_free_lists(kiln_executor *executor) {
    for (kiln_list *list = executor->last_made_list; list; list = list->made_before) {
        free(list->elements);
    }
}

/* Adds unwritten elements until there are `count`. */
static kiln_error *grow(kiln_pool *pool, kiln_list *list, int64_t count) {
    if (count < 0 || count > LONGEST_LIST) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "a list cannot have %" PRId64 " elements", count);
    }
    if ((size_t)count > list->capacity) {
        size_t capacity = (size_t)kiln_max(count, 2 * (int64_t)list->capacity);
        size_t growth = (capacity - list->capacity) * sizeof(kiln_held);
        KILN_TRY(kiln_pool_check_room(pool, KILN_ON_HOST, growth));
        kiln_held *elements = realloc(list->elements, capacity * sizeof *elements);
        if (!elements) return kiln_out_of_memory();
        pool->bytes[KILN_ON_HOST] += growth;
        list->elements = elements;
        list->capacity = capacity;
    }
    while (list->count < (size_t)count) list->elements[list->count++] = (kiln_held){0};
    return NULL;
}

static kiln_error *create_list(kiln_executor *executor, kiln_held *to, int64_t count) {
    kiln_list *list = executor->free_lists;
    if (!list) {
        list = KILN_NEW(&executor->memory, kiln_list, 1);
        if (!list) return kiln_out_of_memory();
        list->made_before = executor->last_made_list;
        executor->last_made_list = list;
    }
    executor->free_lists = list->next_free;
    list->references = 1;
    list->count = 0;
    list->fill = (kiln_held){0};
    *to = (kiln_held){.list = list, .is_set = true};
    return grow(&executor->pool, list, count);
}

/* Gives the node's output a list that it may change, with input 0's elements. */
static kiln_error *take_list(kiln_executor *executor, const kiln_task *task, kiln_held *to) {
    kiln_held *from = kiln_register(executor, task->node->inputs[0]);
    const kiln_list *source = from->list;
    for (size_t i = 0; i < task->releases.count && source->references == 1; i++) {
        if (&executor->registers[task->releases.at[i]] != from) continue;
        kiln_held_move(to, from);
        return NULL;
    }
    KILN_TRY(create_list(executor, to, (int64_t)source->count));
    kiln_held_share(&to->list->fill, &source->fill);
    for (size_t i = 0; i < source->count; i++) {
        kiln_held_share(&to->list->elements[i], &source->elements[i]);
    }
    return NULL;
}

/* `*position` holds the default for an absent `value`, and must end up below `limit`. */
static kiln_error *read_position(kiln_executor *executor, const kiln_value *value,
                                 const kiln_list *list, size_t limit, int64_t *position) {
    if (value) KILN_TRY(kiln_read_int(executor, value, position));
    int64_t given = *position;
    if (given < 0) *position += (int64_t)list->count;
    if (*position >= 0 && *position < (int64_t)limit) return NULL;
    return kiln_errorf(KILN_INVALID_ARGUMENT, "position %" PRId64 " is outside a list of %zu",
                       given, list->count);
}

/* The shape of an unwritten element; 0 for each size that nothing tells. */
static kiln_shape unwritten_shape(kiln_executor *executor, const kiln_list *list,
                                  const kiln_type *type) {
    if (list->fill.is_set) return list->fill.shape;
    for (size_t i = 0; i < list->count; i++) {
        if (list->elements[i].is_set) return list->elements[i].shape;
    }
    kiln_shape shape = {.rank = type->rank < 0 ? 0 : type->rank};
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = kiln_max(kiln_evaluate_dim(executor, type->dims[i]), 0);
    }
    return shape;
}

static kiln_error *check_shape(const kiln_shape *shape, const kiln_value *output) {
    if (shape->rank == output->type.rank && kiln_shape_is_valid(shape)) return NULL;
    return kiln_errorf(KILN_INVALID_ARGUMENT, "its result cannot have the shape %s",
                       kiln_shape_label(shape).text);
}

static kiln_error *read_unwritten(kiln_executor *executor, const kiln_value *value, kiln_held *to) {
    const kiln_list *list = kiln_register(executor, value)->list;
    if (list->fill.is_set) {
        kiln_held_share(to, &list->fill);
        return NULL;
    }
    kiln_view zeroes = {value->type.dtype, unwritten_shape(executor, list, &value->type)};
    if (!kiln_shape_is_valid(&zeroes.shape)) return kiln_out_of_memory();
    KILN_TRY(kiln_held_create(executor, to, KILN_ON_HOST, &zeroes, &zeroes.data));
    if (zeroes.data) memset(zeroes.data, 0, kiln_view_size(&zeroes));
    return NULL;
}

static kiln_error *run_new(kiln_executor *executor, const kiln_node *node, kiln_held *result) {
    int64_t length = 0;
    if (node->inputs[0]) KILN_TRY(kiln_read_int(executor, node->inputs[0], &length));
    KILN_TRY(create_list(executor, result, length));
    if (!node->inputs[1]) return NULL;
    return kiln_held_from_value(executor, &result->list->fill, node->inputs[1]);
}

static kiln_error *run_length(kiln_executor *executor, const kiln_node *node, kiln_held *result) {
    void *data;
    KILN_TRY(kiln_held_create(executor, result, KILN_ON_HOST, &(kiln_view){KILN_I64}, &data));
    kiln_store_int(KILN_I64, data, 0,
                   (int64_t)kiln_register(executor, node->inputs[0])->list->count);
    return NULL;
}

static kiln_error *run_get(kiln_executor *executor, const kiln_node *node, kiln_held *result) {
    const kiln_list *list = kiln_register(executor, node->inputs[0])->list;
    int64_t position = 0;
    KILN_TRY(read_position(executor, node->inputs[1], list, list->count, &position));
    if (list->elements[position].is_set) {
        kiln_held_share(result, &list->elements[position]);
    } else {
        KILN_TRY(read_unwritten(executor, node->inputs[0], result));
    }
    return check_shape(&result->shape, node->outputs[0]);
}

static kiln_error *run_set(kiln_executor *executor, const kiln_node *node, kiln_list *list) {
    int64_t position = 0;
    KILN_TRY(read_position(executor, node->inputs[1], list, LONGEST_LIST, &position));
    KILN_TRY(grow(&executor->pool, list, position + 1));
    kiln_held_release(executor, &list->elements[position]);
    return kiln_held_from_value(executor, &list->elements[position], node->inputs[2]);
}

static kiln_error *run_insert(kiln_executor *executor, const kiln_node *node, kiln_list *list) {
    int64_t position = (int64_t)list->count;
    KILN_TRY(read_position(executor, node->inputs[2], list, list->count + 1, &position));
    KILN_TRY(grow(&executor->pool, list, (int64_t)list->count + 1));
    kiln_held *place = &list->elements[position];
    memmove(place + 1, place, (list->count - 1 - (size_t)position) * sizeof *place);
    *place = (kiln_held){0};
    return kiln_held_from_value(executor, place, node->inputs[1]);
}

static kiln_error *run_erase(kiln_executor *executor, const kiln_node *node, kiln_list *list) {
    int64_t position = -1;
    KILN_TRY(read_position(executor, node->inputs[1], list, list->count, &position));
    kiln_held *place = &list->elements[position];
    kiln_held_release(executor, place);
    memmove(place, place + 1, (--list->count - (size_t)position) * sizeof *place);
    return NULL;
}

static kiln_error *stacked_shape(const kiln_list *list, const kiln_held *unwritten, bool concat,
                                 kiln_shape *out) {
    const kiln_shape *first =
        list->count && list->elements[0].is_set ? &list->elements[0].shape : &unwritten->shape;
    if (concat ? !first->rank : first->rank == KILN_MAX_RANK) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "elements of rank %d cannot be joined",
                           first->rank);
    }
    *out = (kiln_shape){.rank = first->rank + !concat};
    for (int axis = 1; axis < out->rank; axis++) out->dims[axis] = first->dims[axis - !concat];
    for (size_t i = 0; i < list->count; i++) {
        kiln_shape shape = (list->elements[i].is_set ? &list->elements[i] : unwritten)->shape;
        out->dims[0] = kiln_min(out->dims[0] + (concat ? shape.dims[0] : 1), KILN_MAX_ELEMENTS + 1);
        if (concat) shape.dims[0] = first->dims[0];
        if (kiln_shape_equal(&shape, first)) continue;
        return kiln_errorf(KILN_INVALID_ARGUMENT, "elements of shapes %s and %s cannot be joined",
                           kiln_shape_label(first).text, kiln_shape_label(&shape).text);
    }
    return NULL;
}

static kiln_error *join_elements(kiln_executor *executor, const kiln_node *node,
                                 const kiln_held *unwritten, kiln_held *result) {
    const kiln_list *list = kiln_register(executor, node->inputs[0])->list;
    const kiln_list_stack_attrs *attrs = node->attrs;
    kiln_view joined = {node->outputs[0]->type.dtype};
    if (node->inputs[0]->type.rank == KILN_RANK_UNSET && attrs->concat) {
        joined.shape.rank = node->outputs[0]->type.rank;
    } else {
        KILN_TRY(stacked_shape(list, unwritten, attrs->concat, &joined.shape));
    }
    KILN_TRY(check_shape(&joined.shape, node->outputs[0]));
    kiln_side side = KILN_ON_HOST;
    for (size_t i = 0; i < list->count && side == KILN_ON_HOST; i++) {
        side = kiln_buffer_side(&executor->pool, list->elements[i].buffer, KILN_ON_HOST);
    }
    KILN_TRY(kiln_held_create(executor, result, side, &joined, &joined.data));
    char *next = joined.data;
    for (size_t i = 0; next && i < list->count; i++) {
        const kiln_held *element = list->elements[i].is_set ? &list->elements[i] : unwritten;
        KILN_TRY(kiln_held_copy_out(executor, element, joined.dtype, side, next));
        next += kiln_held_size(element, joined.dtype);
    }
    return NULL;
}

static kiln_error *run_stack(kiln_executor *executor, const kiln_node *node, kiln_held *result) {
    const kiln_value *input = node->inputs[0];
    const kiln_list *list = kiln_register(executor, input)->list;
    kiln_held unwritten = {unwritten_shape(executor, list, &input->type)};
    bool has_gaps = false;
    for (size_t i = 0; i < list->count; i++) has_gaps |= !list->elements[i].is_set;
    kiln_error *error = has_gaps ? read_unwritten(executor, input, &unwritten) : NULL;
    if (!error) error = join_elements(executor, node, &unwritten, result);
    kiln_held_release(executor, &unwritten);
    return error;
}

static kiln_error *run_unstack(kiln_executor *executor, const kiln_node *node, kiln_held *result) {
    kiln_held part = {0};
    kiln_error *error = kiln_held_from_value(executor, &part, node->inputs[0]);
    if (!error) error = create_list(executor, result, part.shape.dims[0]);
    if (!error) {
        part.shape.rank--;
        memmove(part.shape.dims, part.shape.dims + 1, (size_t)part.shape.rank * sizeof(int64_t));
        for (size_t i = 0; i < result->list->count; i++) {
            kiln_held_share(&result->list->elements[i], &part);
            part.offset += kiln_held_size(&part, node->inputs[0]->type.dtype);
        }
    }
    kiln_held_release(executor, &part);
    return error;
}

kiln_error *kiln_run_list_node(kiln_executor *executor, const kiln_task *task) {
    const kiln_node *node = task->node;
    kiln_held *result = kiln_register(executor, node->outputs[0]);
    switch (node->op->id) {
    case KILN_OP_LIST_NEW: return run_new(executor, node, result);
    case KILN_OP_LIST_LENGTH: return run_length(executor, node, result);
    case KILN_OP_LIST_GET: return run_get(executor, node, result);
    case KILN_OP_LIST_STACK: return run_stack(executor, node, result);
    case KILN_OP_LIST_UNSTACK: return run_unstack(executor, node, result);
    default: break;
    }
    KILN_TRY(take_list(executor, task, result));
    switch (node->op->id) {
    case KILN_OP_LIST_SET: return run_set(executor, node, result->list);
    case KILN_OP_LIST_INSERT: return run_insert(executor, node, result->list);
    default: return run_erase(executor, node, result->list);
    }
}
