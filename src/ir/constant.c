#include "ir/constant.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static kiln_weight *add_weight(kiln_graph *graph, kiln_bytes bytes) {
    kiln_weight *weight = KILN_NEW(&graph->arena, kiln_weight, 1);
    if (!weight) return NULL;
    *weight = (kiln_weight){bytes.data, bytes.size, graph->weight_count++, .graph = graph,
                            .next = graph->weights};
    if (weight->next) weight->next->previous = weight;
    graph->weights = weight;
    return weight;
}

kiln_weight *kiln_graph_add_stored_weight(kiln_graph *graph, kiln_bytes bytes) {
    return add_weight(graph, bytes);
}

static bool lies_in_mapping(const kiln_graph *graph, const void *data) {
    for (size_t i = graph->mappings.count; i-- > 0;) {
        kiln_bytes mapping = graph->mappings.at[i];
        if ((uintptr_t)data - (uintptr_t)mapping.data < mapping.size) return true;
    }
    return false;
}

static void *copy_of(kiln_bytes bytes) {
    void *copy = kiln_aligned_alloc(bytes.size);
    if (copy && bytes.size) memcpy(copy, bytes.data, bytes.size);
    return copy;
}

/* NULL if memory ran out. Keeps the pointer to taken bytes only if it makes a new weight. */
static kiln_weight *intern_weight(kiln_graph *graph, kiln_bytes bytes, kiln_ownership ownership,
                                  size_t alignment) {
    uint64_t hash = kiln_hash(bytes.data, bytes.size, 0);
    void **chain = kiln_map_entry(&graph->arena, &graph->weights_by_hash, &hash, sizeof hash);
    if (!chain) return NULL;
    for (kiln_weight *weight = *chain; weight; weight = weight->next_with_hash) {
        if (weight->size == bytes.size && (uintptr_t)weight->data % alignment == 0 &&
            (!bytes.size || !memcmp(weight->data, bytes.data, bytes.size))) {
            return weight;
        }
    }
    bool is_usable = bytes.size && (uintptr_t)bytes.data % alignment == 0;
    if (ownership == KILN_BORROW && !is_usable) ownership = KILN_COPY;
    void *copy = NULL;
    if (ownership == KILN_COPY) {
        bytes.data = copy = copy_of(bytes);
        if (!copy) return NULL;
    }
    kiln_weight *weight = add_weight(graph, bytes);
    if (!weight) {
        free(copy);
        return NULL;
    }
    weight->is_owned = ownership != KILN_BORROW;
    weight->is_mapped = !weight->is_owned && lies_in_mapping(graph, bytes.data);
    weight->hash = hash;
    weight->next_with_hash = *chain;
    *chain = weight;
    return weight;
}

static kiln_error *check_layout(kiln_dtype dtype, const kiln_shape *shape, kiln_packing packing) {
    if (kiln_dtype_size(dtype) && shape->rank >= 0 && shape->rank <= KILN_MAX_RANK &&
        kiln_shape_is_valid(shape) && (unsigned)packing < KILN_PACKING_COUNT) {
        return NULL;
    }
    return kiln_errorf(KILN_INVALID_MODEL, "a constant has an impossible type or shape");
}

kiln_error *kiln_graph_constant(kiln_graph *graph, const kiln_view *view, kiln_packing packing,
                                kiln_ownership ownership, kiln_value **out_value) {
    kiln_error *error = check_layout(view->dtype, &view->shape, packing);
    kiln_weight *weight = NULL;
    if (!error) {
        kiln_bytes bytes = {view->data, kiln_packed_size(packing, view->dtype, &view->shape)};
        weight = intern_weight(graph, bytes, ownership, kiln_dtype_size(view->dtype));
        bool was_copied = weight && ownership == KILN_BORROW && weight->data != view->data;
        if (was_copied && lies_in_mapping(graph, bytes.data)) kiln_file_evict(bytes);
    }
    if (ownership == KILN_TAKE && (!weight || weight->data != view->data)) free(view->data);
    if (!weight) return error ? error : kiln_out_of_memory();
    return kiln_graph_view_weight(graph, weight, view->dtype, &view->shape, packing, out_value);
}

static bool read_contents(kiln_graph *graph, kiln_value *constant) {
    int64_t count = kiln_type_count(&constant->type);
    kiln_dim *contents = KILN_NEW(&graph->arena, kiln_dim, (size_t)count);
    for (int64_t i = 0; contents && i < count; i++) {
        contents[i] = kiln_dim_of(kiln_load_int(constant->type.dtype, constant->weight->data, i));
    }
    constant->type.contents = contents;
    return contents != NULL;
}

kiln_error *kiln_graph_view_weight(kiln_graph *graph, kiln_weight *weight, kiln_dtype dtype,
                                   const kiln_shape *shape, kiln_packing packing,
                                   kiln_value **out_value) {
    KILN_TRY(check_layout(dtype, shape, packing));
    kiln_type type = kiln_type_of(dtype, shape);
    if (kiln_packed_size(packing, dtype, shape) != weight->size) {
        return kiln_errorf(KILN_INVALID_MODEL, "a constant %s cannot have %zu bytes",
                           kiln_type_label(&type).text, weight->size);
    }
    kiln_value *value = weight->values;
    while (value && !(value->type.dtype == dtype && value->packing == packing &&
                      kiln_type_same_shape(&value->type, &type))) {
        value = value->next_view;
    }
    if (!value) {
        value = kiln_value_create(graph);
        if (!value) return kiln_out_of_memory();
        *value = (kiln_value){value->id, .type = type, .weight = weight, .packing = packing,
                              .next_view = weight->values};
        bool has_contents = packing == KILN_PACKING_PLAIN && kiln_type_tracks_contents(&type);
        if (has_contents && !read_contents(graph, value)) return kiln_out_of_memory();
        weight->values = value;
    }
    *out_value = value;
    return NULL;
}

size_t kiln_weight_use_count(const kiln_weight *weight) {
    size_t count = 0;
    for (const kiln_value *value = weight->values; value; value = value->next_view) {
        count += value->use_count;
    }
    return count;
}

static void forget_hash(kiln_graph *graph, const kiln_weight *weight) {
    kiln_weight *other = kiln_map_get(&graph->weights_by_hash, &weight->hash, sizeof weight->hash);
    if (other == weight) {
        void **chain = kiln_map_entry(&graph->arena, &graph->weights_by_hash, &weight->hash,
                                      sizeof weight->hash);
        if (chain) *chain = weight->next_with_hash;
    }
    for (; other; other = other->next_with_hash) {
        if (other->next_with_hash == weight) other->next_with_hash = weight->next_with_hash;
    }
}

void kiln_graph_release_weight(kiln_graph *graph, kiln_weight *weight) {
    if (!weight->data || kiln_weight_use_count(weight)) return;
    forget_hash(graph, weight);
    *(weight->previous ? &weight->previous->next : &graph->weights) = weight->next;
    if (weight->next) weight->next->previous = weight->previous;
    if (weight->is_owned) free((void *)weight->data);
    if (weight->is_mapped) kiln_file_evict((kiln_bytes){weight->data, weight->size});
    weight->data = NULL;
    weight->size = SIZE_MAX; /* Equal to no other weight's. */
}

void kiln_graph_release_unused_weights(kiln_graph *graph) {
    for (kiln_weight *weight = graph->weights; weight; weight = weight->next) {
        kiln_graph_release_weight(graph, weight);
    }
}

kiln_error *kiln_graph_own_weights(kiln_graph *graph) {
    for (kiln_weight *weight = graph->weights; weight; weight = weight->next) {
        if (weight->is_owned) continue;
        kiln_bytes bytes = {weight->data, weight->size};
        void *copy = copy_of(bytes);
        if (!copy) return kiln_out_of_memory();
        if (weight->is_mapped) kiln_file_evict(bytes);
        weight->data = copy;
        weight->is_owned = true;
        weight->is_mapped = false;
    }
    for (size_t i = 0; i < graph->mappings.count; i++) kiln_file_unmap(graph->mappings.at[i]);
    graph->mappings.count = 0;
    return NULL;
}

kiln_view kiln_constant_view(const kiln_value *constant) {
    kiln_view view = {.dtype = constant->type.dtype, .data = (void *)constant->weight->data};
    kiln_type_is_static(&constant->type, &view.shape);
    return view;
}

bool kiln_constant_scalar(const kiln_value *value, double *out) {
    if (!kiln_is_constant(value) || kiln_type_count(&value->type) != 1) return false;
    *out = kiln_load_float(value->type.dtype, value->weight->data, 0);
    return true;
}

bool kiln_constant_ints(const kiln_value *value, kiln_ints *out) {
    if (!kiln_is_constant(value) || !kiln_is_integer(value->type.dtype) ||
        value->packing != KILN_PACKING_PLAIN || kiln_type_count(&value->type) > KILN_MAX_RANK) {
        return false;
    }
    *out = (kiln_ints){.count = (int)kiln_type_count(&value->type)};
    for (int i = 0; i < out->count; i++) {
        out->at[i] = kiln_load_int(value->type.dtype, value->weight->data, i);
    }
    return true;
}

kiln_error *kiln_graph_count_folded(kiln_graph *graph, uint64_t bytes) {
    KILN_TRY(kiln_check_folded(&graph->limits, graph->folded_bytes + bytes));
    graph->folded_bytes += bytes;
    return NULL;
}

kiln_error *kiln_graph_allocate_folded(kiln_graph *graph, kiln_view *view) {
    KILN_TRY(kiln_graph_count_folded(graph, kiln_view_size(view)));
    view->data = kiln_aligned_alloc(kiln_view_size(view));
    return view->data ? NULL : kiln_out_of_memory();
}
