#include "cuda/launch.h"

#include <string.h>

#include "base/integer.h"

enum { TENSOR_MAP_SIZE = 128, TENSOR_MAP_ALIGNMENT = 64 };
#define UNBOUND UINT64_MAX

size_t kiln_cuda_append_aligned(kiln_text *contents, const void *data, size_t size) {
    static const char zeroes[16];
    kiln_text_append(contents, zeroes, -contents->size % sizeof zeroes);
    size_t start = contents->size;
    if (data) kiln_text_append(contents, data, size);
    for (size_t done = 0; !data && done < size; done += sizeof zeroes) {
        kiln_text_append(contents, zeroes, sizeof zeroes);
    }
    return start;
}

bool kiln_cuda_geometry_is_valid(const kiln_cuda_geometry *geometry, int shared_limit) {
    const uint32_t *grid = geometry->grid, *block = geometry->block;
    for (int i = 0; i < 3; i++) {
        if (geometry->cluster[i] && grid[i] % geometry->cluster[i]) return false;
    }
    return grid[0] <= INT32_MAX && grid[1] <= UINT16_MAX && grid[2] <= UINT16_MAX &&
           (uint64_t)block[0] * block[1] * block[2] <= 1024 &&
           geometry->shared_bytes <= (uint32_t)shared_limit;
}

static void *new_tensor_map(kiln_arena *arena) {
    char *memory = KILN_NEW(arena, char, TENSOR_MAP_SIZE + TENSOR_MAP_ALIGNMENT);
    return memory ? memory + (-(uintptr_t)memory % TENSOR_MAP_ALIGNMENT) : NULL;
}

kiln_error *kiln_cuda_command_create(kiln_arena *arena, kiln_cuda_library *library,
                                     const kiln_cuda_launch *launch, kiln_cuda_command *out) {
    size_t count = launch->arguments.count;
    *out = (kiln_cuda_command){.launch = launch,
                               .places = KILN_NEW(arena, kiln_cuda_place, count),
                               .addresses = KILN_NEW(arena, kiln_cuda_address, count),
                               .parameters = KILN_NEW(arena, void *, count)};
    if (!out->places || !out->addresses || !out->parameters) return kiln_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        const kiln_cuda_argument *argument = &launch->arguments.at[i];
        out->addresses[i] = UNBOUND;
        out->parameters[i] = argument->value.data ? (void *)argument->value.data
                             : argument->map      ? new_tensor_map(arena)
                                                  : &out->addresses[i];
        if (!out->parameters[i]) return kiln_out_of_memory();
    }
    return kiln_cuda_library_load(library, launch, &out->function);
}

static int driver_element_type(kiln_dtype dtype) {
    switch (dtype) {
    case KILN_F16: return 6;
    case KILN_F32: return 7;
    case KILN_F64: return 8;
    case KILN_BF16: return 9;
    default: return (int)kiln_dtype_size(dtype) / 2; /* The unsigned type of that size. */
    }
}

/* The driver numbers 0 bytes as 0, `smallest` bytes as 1, twice that as 2, and so on. */
static int driver_size_code(uint32_t bytes, uint32_t smallest) {
    return bytes ? __builtin_ctz(bytes / smallest) + 1 : 0;
}

/* Drivers up to CUDA 13.1 set a bit in the im2col maps of small tensors that makes loads fault. */
static void repair_small_im2col_map(const kiln_cuda_tensor_map *map, uint64_t *encoded) {
    uint64_t span = map->dims[0] * kiln_dtype_size(map->dtype);
    for (uint32_t i = 1; i < map->rank; i++) span += (map->dims[i] - 1) * map->strides[i - 1];
    if (kiln_cu.version <= 13010 && span < 128 << 10) encoded[1] &= ~((uint64_t)1 << 21);
}

static kiln_error *encode_tensor_map(const kiln_cuda_tensor_map *map, kiln_cuda_address address,
                                     void *out) {
    uint32_t steps[KILN_CUDA_MAX_MAP_RANK];
    for (int i = 0; i < KILN_CUDA_MAX_MAP_RANK; i++) {
        steps[i] = (uint32_t)kiln_max(map->element_strides[i], 1);
    }
    int type = driver_element_type(map->dtype), swizzle = driver_size_code(map->swizzle, 32);
    int promotion = driver_size_code(map->l2_promotion, 64);
    if (!map->pixels) {
        return KILN_CU(cuTensorMapEncodeTiled, out, type, map->rank, address, map->dims,
                       map->strides, map->box, steps, 0, swizzle, promotion, 0);
    }
    KILN_TRY(KILN_CU(cuTensorMapEncodeIm2col, out, type, map->rank, address, map->dims,
                     map->strides, map->lower_corner, map->upper_corner, map->channels, map->pixels,
                     steps, 0, swizzle, promotion, 0));
    repair_small_im2col_map(map, out);
    return NULL;
}

kiln_error *kiln_cuda_command_bind(kiln_cuda_command *command, const kiln_cuda_address *bases,
                                   bool *changed) {
    for (size_t i = 0; i < command->launch->arguments.count; i++) {
        const kiln_cuda_argument *argument = &command->launch->arguments.at[i];
        kiln_cuda_address address = bases[command->places[i].base] + command->places[i].offset;
        if (argument->value.data || address == command->addresses[i]) continue;
        command->addresses[i] = UNBOUND;
        if (argument->map) {
            KILN_TRY(encode_tensor_map(argument->map, address, command->parameters[i]));
        }
        command->addresses[i] = address;
        *changed = true;
    }
    return NULL;
}

kiln_error *kiln_cuda_command_launch(const kiln_cuda_command *command, void *stream,
                                     bool may_overlap) {
    const kiln_cuda_geometry *g = &command->launch->geometry;
    kiln_cu_launch_attribute attributes[2];
    unsigned count = 0;
    if (g->cluster[0]) {
        attributes[count++] = (kiln_cu_launch_attribute){
            KILN_CU_LAUNCH_CLUSTER, {{g->cluster[0], g->cluster[1], g->cluster[2]}}};
    }
    if (may_overlap && command->function.awaits_inputs) {
        attributes[count++] = (kiln_cu_launch_attribute){KILN_CU_LAUNCH_DEPENDENT, {{1}}};
    }
    if (!count) {
        return KILN_CU(cuLaunchKernel, command->function.handle, g->grid[0], g->grid[1], g->grid[2],
                       g->block[0], g->block[1], g->block[2], g->shared_bytes, stream,
                       command->parameters, NULL);
    }
    kiln_cu_launch_config config = {.shared_bytes = g->shared_bytes,
                                    .stream = stream,
                                    .attributes = attributes,
                                    .attribute_count = count};
    memcpy(config.grid, g->grid, sizeof config.grid);
    memcpy(config.block, g->block, sizeof config.block);
    return KILN_CU(cuLaunchKernelEx, &config, command->function.handle, command->parameters, NULL);
}

kiln_error *kiln_cuda_command_update(const kiln_cuda_command *command, void *executable) {
    const kiln_cuda_geometry *geometry = &command->launch->geometry;
    kiln_cu_kernel_node node = {.function = command->function.handle,
                                .shared_bytes = geometry->shared_bytes,
                                .parameters = command->parameters};
    memcpy(node.grid, geometry->grid, sizeof node.grid);
    memcpy(node.block, geometry->block, sizeof node.block);
    return KILN_CU(cuGraphExecKernelNodeSetParams, executable, command->graph_node, &node);
}
