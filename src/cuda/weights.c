#include "cuda/weights.h"

#include <stdlib.h>

#include "cuda/device.h"
#include "cuda/memory.h"

/* Complete on return, so that any stream may use it. */
static kiln_error *upload(const kiln_device *device, const void *data, size_t size,
                          kiln_cuda_address *out_address) {
    kiln_cuda_address address = 0;
    KILN_TRY(kiln_cuda_take(&device->setup.allocator, size, &address));
    kiln_error *error =
        size ? KILN_CU(cuMemcpyHtoDAsync, address, data, size, device->upload_stream) : NULL;
    if (!error) error = KILN_CU(cuStreamSynchronize, device->upload_stream);
    if (error) {
        kiln_cuda_give_back(&device->setup.allocator, address);
        return error;
    }
    *out_address = address;
    return NULL;
}

kiln_error *kiln_cuda_constant_address(kiln_device *device, const kiln_weight *weight,
                                       kiln_cuda_address *out_address) {
    kiln_cuda_weights *weights = &device->weights;
    if (!weights->constants) {
        weights->constants =
            KILN_NEW(&device->arena, kiln_cuda_address, device->setup.graph->weight_count);
        if (!weights->constants) return kiln_out_of_memory();
    }
    kiln_cuda_address *address = &weights->constants[weight->id];
    if (!*address) KILN_TRY(upload(device, weight->data, weight->size, address));
    *out_address = *address;
    return NULL;
}

typedef struct derived_key {
    kiln_cuda_fill_fn *fill;
    uint64_t hashes[2];
} derived_key;

static derived_key key_of(const kiln_cuda_derived *derived) {
    return (derived_key){derived->fill,
                         {kiln_hash(derived->key.data, derived->key.size, 1),
                          kiln_hash(derived->key.data, derived->key.size, 2)}};
}

/* NULL if memory ran out. */
static kiln_cuda_derived_copy *copy_of(kiln_device *device, const kiln_cuda_derived *derived) {
    kiln_cuda_weights *weights = &device->weights;
    derived_key key = key_of(derived);
    void **place = kiln_map_entry(&device->arena, &weights->derived_by_key, &key, sizeof key);
    if (!place) return NULL;
    if (*place) return *place;
    kiln_cuda_derived_copy *copy = KILN_NEW(&device->arena, kiln_cuda_derived_copy, 1);
    if (!copy || !KILN_PUSH(&device->arena, &weights->derived, copy)) return NULL;
    *place = copy;
    return copy;
}

kiln_error *kiln_cuda_derived_address(kiln_device *device, const kiln_cuda_derived *derived,
                                      kiln_cuda_address *out_address) {
    kiln_cuda_derived_copy *copy = copy_of(device, derived);
    if (!copy) return kiln_out_of_memory();
    if (!copy->address) {
        void *data = calloc(1, derived->size + 1);
        if (!data) return kiln_out_of_memory();
        derived->fill(derived->key.data, data);
        kiln_error *error = upload(device, data, derived->size, &copy->address);
        free(data);
        KILN_TRY(error);
    }
    *out_address = copy->address;
    return NULL;
}

uint64_t kiln_cuda_workspace_with(const kiln_device *device, const kiln_cuda_recipe *recipe) {
    const kiln_cuda_weights *weights = &device->weights;
    uint64_t size = weights->greatest_scratch;
    if (recipe->scratch_size > size) size = recipe->scratch_size;
    for (size_t i = 0; i < recipe->derived.count; i++) {
        derived_key key = key_of(recipe->derived.at[i]);
        const kiln_cuda_derived_copy *copy =
            kiln_map_get(&weights->derived_by_key, &key, sizeof key);
        if (!copy || !copy->is_reserved) size += recipe->derived.at[i]->size;
    }
    return size + weights->reserved_size;
}

kiln_error *kiln_cuda_reserve_workspace(kiln_device *device, const kiln_cuda_recipe *recipe) {
    kiln_cuda_weights *weights = &device->weights;
    if (recipe->scratch_size > weights->greatest_scratch) {
        weights->greatest_scratch = recipe->scratch_size;
    }
    for (size_t i = 0; i < recipe->derived.count; i++) {
        kiln_cuda_derived_copy *copy = copy_of(device, recipe->derived.at[i]);
        if (!copy) return kiln_out_of_memory();
        if (!copy->is_reserved) weights->reserved_size += recipe->derived.at[i]->size;
        copy->is_reserved = true;
    }
    return NULL;
}

static void free_derived(kiln_device *device, bool reserved_too) {
    const kiln_cuda_weights *weights = &device->weights;
    for (size_t i = 0; i < weights->derived.count; i++) {
        kiln_cuda_derived_copy *copy = weights->derived.at[i];
        if (!copy->address || (copy->is_reserved && !reserved_too)) continue;
        kiln_cuda_give_back(&device->setup.allocator, copy->address);
        copy->address = 0;
    }
}

void kiln_cuda_free_unreserved_weights(kiln_device *device) {
    free_derived(device, false);
}

void kiln_cuda_free_weights(kiln_device *device) {
    kiln_cuda_weights *weights = &device->weights;
    free_derived(device, true);
    for (uint32_t id = 0; weights->constants && id < device->setup.graph->weight_count; id++) {
        if (weights->constants[id])
            kiln_cuda_give_back(&device->setup.allocator, weights->constants[id]);
    }
}
