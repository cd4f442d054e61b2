#include "cuda/recipe.h"

#include <assert.h>

#include "base/integer.h"

static void *keep(kiln_cuda_recipe *recipe, const void *data, size_t size) {
    void *copy = kiln_arena_copy(recipe->arena, data, size);
    if (!copy) recipe->failed = true;
    return copy;
}

void kiln_cuda_add_launch(kiln_cuda_recipe *recipe, const char *entry,
                          const kiln_cuda_geometry *geometry) {
    kiln_text *text = &recipe->source;
    kiln_cuda_launch launch = {
        .entry = entry,
        .source = keep(recipe, kiln_text_string(text), text->size + 1),
        .source_hash = kiln_hash(kiln_text_string(text), text->size, 0),
        .geometry = *geometry,
    };
    for (int i = 0; i < 3; i++) {
        if (!launch.geometry.grid[i]) launch.geometry.grid[i] = 1;
        if (!launch.geometry.block[i]) launch.geometry.block[i] = 1;
        if (geometry->cluster[0] + geometry->cluster[1] + geometry->cluster[2] &&
            !geometry->cluster[i]) {
            launch.geometry.cluster[i] = 1;
        }
    }
    if (text->failed || !KILN_PUSH(recipe->arena, &recipe->launches, launch)) recipe->failed = true;
    kiln_text_free(text);
}

static void pass(kiln_cuda_recipe *recipe, kiln_cuda_argument argument) {
    if (recipe->failed) return;
    assert(recipe->launches.count);
    kiln_cuda_launch *launch = &recipe->launches.at[recipe->launches.count - 1];
    if (!KILN_PUSH(recipe->arena, &launch->arguments, argument)) recipe->failed = true;
}

void kiln_cuda_pass_value(kiln_cuda_recipe *recipe, const void *value, size_t size) {
    pass(recipe, (kiln_cuda_argument){.value = {keep(recipe, value, size), size}});
}

void kiln_cuda_pass_address(kiln_cuda_recipe *recipe, kiln_cuda_buffer buffer) {
    pass(recipe, (kiln_cuda_argument){.buffer = buffer});
}

void kiln_cuda_pass_tensor_map(kiln_cuda_recipe *recipe, kiln_cuda_buffer buffer,
                               const kiln_cuda_tensor_map *map) {
    pass(recipe, (kiln_cuda_argument){.buffer = buffer, .map = keep(recipe, map, sizeof *map)});
}

kiln_cuda_buffer kiln_cuda_slot(const kiln_slot *slot) {
    return (kiln_cuda_buffer){.kind = slot ? KILN_CUDA_BUFFER_SLOT : KILN_CUDA_BUFFER_NONE,
                              .slot = slot};
}

kiln_cuda_buffer kiln_cuda_scratch(kiln_cuda_recipe *recipe, size_t size) {
    size_t offset = recipe->scratch_size;
    recipe->scratch_size += kiln_round_up(size, 256);
    return (kiln_cuda_buffer){.kind = KILN_CUDA_BUFFER_SCRATCH, .offset = (int64_t)offset};
}

kiln_cuda_buffer kiln_cuda_counters(kiln_cuda_recipe *recipe, size_t count) {
    size_t offset = recipe->counter_count * sizeof(uint32_t);
    recipe->counter_count += kiln_round_up(count, 4);
    return (kiln_cuda_buffer){.kind = KILN_CUDA_BUFFER_COUNTERS, .offset = (int64_t)offset};
}

kiln_cuda_buffer kiln_cuda_table(kiln_cuda_recipe *recipe, const void *data, size_t size) {
    kiln_slot table = {.view = {KILN_U8, {1, {(int64_t)size}}, keep(recipe, data, size)},
                       .size = size,
                       .storage = KILN_STORAGE_PLANNED};
    return kiln_cuda_slot(keep(recipe, &table, sizeof table));
}

kiln_cuda_buffer kiln_cuda_derive(kiln_cuda_recipe *recipe, kiln_cuda_fill_fn *fill,
                                  const void *key, size_t key_size, size_t size) {
    kiln_cuda_derived derived = {fill, {keep(recipe, key, key_size), key_size}, size};
    const kiln_cuda_derived *kept = keep(recipe, &derived, sizeof derived);
    if (!KILN_PUSH(recipe->arena, &recipe->derived, kept)) recipe->failed = true;
    return (kiln_cuda_buffer){.kind = KILN_CUDA_BUFFER_DERIVED, .derived = kept};
}

void kiln_cuda_merge(kiln_cuda_recipe *recipe, kiln_step *earlier) {
    if (!KILN_PUSH(recipe->arena, &recipe->merged, earlier)) recipe->failed = true;
}

size_t kiln_cuda_alignment(const kiln_slot *slot) {
    size_t offset = 0;
    kiln_slot_root(slot, &offset);
    size_t bits = 16 | offset | (size_t)slot->pitch * kiln_dtype_size(slot->view.dtype);
    return bits & -bits;
}

int64_t kiln_cuda_pitch(const kiln_slot *slot) {
    const kiln_shape *shape = &slot->view.shape;
    if (slot->pitch) return slot->pitch;
    return shape->rank ? shape->dims[shape->rank - 1] : 1;
}

kiln_cuda_divider kiln_cuda_divider_of(int64_t divisor) {
    assert(divisor >= 1 && divisor <= (int64_t)1 << 31);
    uint32_t shift = 0;
    while (((int64_t)1 << shift) < divisor) shift++;
    uint64_t excess = ((uint64_t)1 << shift) - (uint64_t)divisor;
    uint64_t multiplier = (excess << 32) / (uint64_t)divisor + 1;
    return (kiln_cuda_divider){(uint32_t)divisor, (uint32_t)multiplier, shift};
}
