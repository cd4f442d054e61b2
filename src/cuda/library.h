/* The kernels that an engine holds, each known by the hash of its source. */
#ifndef KILN_CUDA_LIBRARY_H
#define KILN_CUDA_LIBRARY_H

#include "cuda/nvrtc.h"
#include "cuda/recipe.h"

typedef enum kiln_cuda_form {
    KILN_CUDA_NATIVE,   /* For one architecture. */
    KILN_CUDA_PORTABLE, /* PTX, which the driver compiles for any card. */
    KILN_CUDA_FORM_COUNT
} kiln_cuda_form;

typedef struct kiln_cuda_kernel {
    uint64_t hash;
    kiln_bytes code[KILN_CUDA_FORM_COUNT];
    bool is_requested[KILN_CUDA_FORM_COUNT];
    bool is_kept;   /* It goes into the engine. */
    bool is_broken; /* It did not compile. */
    /* Set by loading. */
    void *module;
    bool is_cubin;
    uint32_t shared_limit;
} kiln_cuda_kernel;

typedef struct kiln_cuda_function {
    void *handle;
    bool awaits_inputs; /* So it may start before the kernels that it follows have ended. */
} kiln_cuda_function;

typedef struct kiln_cuda_request {
    kiln_cuda_kernel *kernel;
    kiln_cuda_form form;
    const char *source;
    const kiln_node *node;
    bool is_required;
} kiln_cuda_request;

typedef struct kiln_cuda_library {
    kiln_arena *arena;
    const kiln_log *log;
    int architecture;
    int driver_version; /* 0 if the GPU is not there. */
    kiln_nvrtc nvrtc;   /* Its version is 0 until it is found. */
    kiln_map by_hash;
    KILN_VEC(kiln_cuda_kernel *) kernels;
    KILN_VEC(kiln_cuda_request) requests;
    size_t failure_count; /* Kernels that turned out to be broken. */
} kiln_cuda_library;

KILN_MUST_USE kiln_error *kiln_cuda_library_find_compiler(kiln_cuda_library *library);

/* The kernel with this hash, which is added without code if it is new. NULL if memory ran out. */
kiln_cuda_kernel *kiln_cuda_library_entry(kiln_cuda_library *library, uint64_t hash);
/* True if each of the recipe's kernels has code in some form. */
bool kiln_cuda_library_holds(const kiln_cuda_library *library, const kiln_cuda_recipe *recipe);
bool kiln_cuda_library_rejects(const kiln_cuda_library *library, const kiln_cuda_recipe *recipe);
/* Marks the recipe's kernels as part of the engine. */
KILN_MUST_USE kiln_error *kiln_cuda_library_keep(kiln_cuda_library *library,
                                                 const kiln_cuda_recipe *recipe);

/* Queues those of the recipe's kernels that lack `form`. */
KILN_MUST_USE kiln_error *kiln_cuda_library_request(kiln_cuda_library *library,
                                                    const kiln_cuda_recipe *recipe,
                                                    const kiln_node *node, kiln_cuda_form form,
                                                    bool is_required);
/* Compiles what is queued. A kernel that fails is an error if it was required; otherwise it is
 * marked as broken, with a notice. */
KILN_MUST_USE kiln_error *kiln_cuda_library_compile(kiln_cuda_library *library);

/* Makes a launch's kernel, which the library holds, ready to run in the current context. */
KILN_MUST_USE kiln_error *kiln_cuda_library_load(kiln_cuda_library *library,
                                                 const kiln_cuda_launch *launch,
                                                 kiln_cuda_function *out);
void kiln_cuda_library_unload(kiln_cuda_library *library);

#endif
