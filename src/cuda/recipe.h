/* A recipe: how one step runs on the GPU, as kernel sources, launch sizes and arguments.
 *
 * Writing one touches no device and is done for every new plan, so it must take microseconds. A
 * recipe keeps its first failure, and later calls do nothing, so no call here needs checking.
 *
 * A kernel is known by its source, so equal sources are compiled and stored once. A source that
 * takes open sizes as arguments also serves the shapes that the engine was not tuned for.
 *
 * Every kernel calls await_inputs() (kernels/prelude.cuh) in each thread that touches memory other
 * than constants and derived weights, before it does, and in at least one thread in any case. */
#ifndef KILN_CUDA_RECIPE_H
#define KILN_CUDA_RECIPE_H

#include "runtime/plan.h"

enum { KILN_CUDA_MAX_MAP_RANK = 5 };

/* Fills a derived weight on the host. `key` is what kiln_cuda_derive() was given. */
typedef void kiln_cuda_fill_fn(const void *key, void *out);

typedef enum kiln_cuda_buffer_kind {
    KILN_CUDA_BUFFER_NONE, /* A null pointer. */
    KILN_CUDA_BUFFER_SLOT,
    KILN_CUDA_BUFFER_SCRATCH,
    KILN_CUDA_BUFFER_COUNTERS,
    KILN_CUDA_BUFFER_DERIVED,
    KILN_CUDA_BUFFER_STATUS /* The session's `run_status`: see kernels/prelude.cuh. */
} kiln_cuda_buffer_kind;

typedef struct kiln_cuda_derived {
    kiln_cuda_fill_fn *fill;
    kiln_bytes key;
    size_t size;
} kiln_cuda_derived;

/* Device memory whose address is filled in later, and again whenever it changes. */
typedef struct kiln_cuda_buffer {
    kiln_cuda_buffer_kind kind;
    const kiln_slot *slot;
    const kiln_cuda_derived *derived;
    int64_t offset; /* In bytes. Add to it to point inside. */
} kiln_cuda_buffer;

/* The arguments of cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col. Axis 0 is the innermost.
 * What lies out of bounds reads as zero. */
typedef struct kiln_cuda_tensor_map {
    kiln_dtype dtype;
    uint32_t rank;
    uint64_t dims[KILN_CUDA_MAX_MAP_RANK];
    uint64_t strides[KILN_CUDA_MAX_MAP_RANK - 1];     /* In bytes, of axes 1 and up. */
    uint32_t element_strides[KILN_CUDA_MAX_MAP_RANK]; /* 0 counts as 1. */
    uint32_t box[KILN_CUDA_MAX_MAP_RANK];             /* Tiled maps only. */
    uint32_t swizzle;                                 /* 0, 32, 64 or 128 bytes. */
    uint32_t l2_promotion;                            /* 0, 64, 128 or 256 bytes. */
    uint32_t pixels, channels;                        /* An im2col map's box; 0 for a tiled map. */
    int32_t lower_corner[3], upper_corner[3];
} kiln_cuda_tensor_map;

/* One kernel parameter: a value, an address, or a tensor map over an address. */
typedef struct kiln_cuda_argument {
    kiln_bytes value;
    kiln_cuda_buffer buffer;
    const kiln_cuda_tensor_map *map;
} kiln_cuda_argument;

typedef struct kiln_cuda_geometry {
    uint32_t grid[3], block[3]; /* 0 counts as 1. */
    uint32_t cluster[3];        /* All 0: no cluster. */
    uint32_t shared_bytes;      /* Dynamic shared memory; the kernel's limit is raised to fit. */
} kiln_cuda_geometry;

typedef struct kiln_cuda_launch {
    const char *entry;
    const char *source;
    uint64_t source_hash;
    kiln_cuda_geometry geometry;
    KILN_VEC(kiln_cuda_argument) arguments;
} kiln_cuda_launch;

typedef struct kiln_cuda_recipe {
    kiln_arena *arena;
    kiln_text source; /* Of the next launch. Append to it. */
    KILN_VEC(kiln_cuda_launch) launches;
    KILN_VEC(kiln_step *) merged;
    KILN_VEC(const kiln_cuda_derived *) derived;
    size_t scratch_size, counter_count;
    bool
        saves_power; /* It moves less data than its rivals, so the tuner gives it close contests. */
    bool is_declined; /* Set it if the tactic cannot run this step. */
    bool failed;      /* Memory ran out. */
} kiln_cuda_recipe;

/* Adds a launch of the `extern "C" __global__` function `entry`, a string literal, and takes
 * `recipe->source` as its text. That text comes after kernels/prelude.cuh, and may #include any
 * .cuh file by its path below src/cuda. A step's launches run one after another. */
void kiln_cuda_add_launch(kiln_cuda_recipe *recipe, const char *entry,
                          const kiln_cuda_geometry *geometry);

/* Each adds the next parameter of the last launch. A tensor map is 128 bytes, aligned to 64:
 * declare it as `const __grid_constant__ tensor_map`. */
void kiln_cuda_pass_value(kiln_cuda_recipe *recipe, const void *value, size_t size);
void kiln_cuda_pass_address(kiln_cuda_recipe *recipe, kiln_cuda_buffer buffer);
void kiln_cuda_pass_tensor_map(kiln_cuda_recipe *recipe, kiln_cuda_buffer buffer,
                               const kiln_cuda_tensor_map *map);
#define KILN_CUDA_PASS(recipe, type, ...)                                                          \
    kiln_cuda_pass_value((recipe), &(type){__VA_ARGS__}, sizeof(type))

/* An operand of the step or of a merged one, constants included. NULL gives a null pointer. */
kiln_cuda_buffer kiln_cuda_slot(const kiln_slot *slot);
/* Another `size` bytes, aligned to 256, that last for this step's launches. */
kiln_cuda_buffer kiln_cuda_scratch(kiln_cuda_recipe *recipe, size_t size);
/* Another `count` 32-bit words that are zero when the step starts, and that it must leave zero. */
kiln_cuda_buffer kiln_cuda_counters(kiln_cuda_recipe *recipe, size_t count);
/* A copy of bytes that were worked out for this plan, aligned to 16. */
kiln_cuda_buffer kiln_cuda_table(kiln_cuda_recipe *recipe, const void *data, size_t size);
/* A weight computed from constants, once for each `fill` and key, and only if the recipe is used.
 * The key is copied and compared as bytes, so zero its padding; it may point to the graph's values
 * but not into a plan. The result is aligned to 256 bytes and counts towards the workspace. */
kiln_cuda_buffer kiln_cuda_derive(kiln_cuda_recipe *recipe, kiln_cuda_fill_fn *fill,
                                  const void *key, size_t key_size, size_t size);

/* Says that this recipe does the work of an earlier step too. No step before this one that is not
 * merged as well may read that step's outputs; those that later steps read must be written. */
void kiln_cuda_merge(kiln_cuda_recipe *recipe, kiln_step *earlier);

/* The greatest power of two, up to 16, that divides the slot's address and its pitch in bytes.
 * It is 16 unless the slot is part of another: the back end stages misaligned caller's memory. */
size_t kiln_cuda_alignment(const kiln_slot *slot);
/* Elements from one run of the last axis to the next. */
int64_t kiln_cuda_pitch(const kiln_slot *slot);

/* The kernels' `divider`: division of numbers below 2^31 by a multiplication. */
typedef struct kiln_cuda_divider {
    uint32_t divisor, multiplier, shift;
} kiln_cuda_divider;
/* For a divisor in 1..2^31. */
kiln_cuda_divider kiln_cuda_divider_of(int64_t divisor);

#endif
