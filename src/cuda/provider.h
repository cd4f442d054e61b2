/* A provider offers ways to run steps; the back end chooses among them.
 *
 * During a build, every tactic that the providers list for a step is compiled and timed, and the
 * fastest is recorded in the engine with its code. A recipe that merges earlier steps wins if it
 * beats their sum. At any other shape the back end tries the node's recorded tactics, nearest size
 * first, and then the listed ones, and takes the first whose kernels the engine holds. A node's
 * generic kernel is the last resort, so a provider may decline anything.
 *
 * For a node that no tuned plan covers, a build makes up a lone step with sizes for its open axes,
 * and stores the first listed tactic's kernels without running them. */
#ifndef KILN_CUDA_PROVIDER_H
#define KILN_CUDA_PROVIDER_H

#include "cuda/recipe.h"

/* The most that kernels may use: the card's best, or less if the user asks. */
typedef enum kiln_cuda_family {
    KILN_CUDA_GENERIC, /* Only each node's generic kernel. */
    KILN_CUDA_SIMT,    /* No tensor cores. */
    KILN_CUDA_MMA,     /* mma.sync: sm_75 and later. */
    KILN_CUDA_WGMMA    /* wgmma and TMA: sm_90, compiled as sm_90a. */
} kiln_cuda_family;

typedef struct kiln_cuda_target {
    kiln_cuda_family family;
    int architecture; /* Such as 90. */
    int multiprocessors;
    int shared_per_block; /* In bytes, with the limit raised. */
    int shared_per_multiprocessor;
    int l2_bytes;
    int effort; /* 0 to 3. More lists more tactics; 0, only the best guesses. */
} kiln_cuda_target;

/* A provider's own code for one way to run a step. Stored in engines, but only beside the kernels
 * of the same sources, so its meaning may change between versions. */
typedef uint64_t kiln_cuda_tactic;
enum { KILN_CUDA_MAX_TACTICS = 64 };

/* The entries are pure functions, and thread-safe. Inputs may be empty. */
typedef struct kiln_cuda_provider {
    /* Writes up to KILN_CUDA_MAX_TACTICS, the best guess first, and returns their number. */
    int (*list)(const kiln_cuda_target *target, const kiln_step *step, kiln_cuda_tactic *out);
    /* The tactic may have been listed for this node at another shape, or come from a damaged file.
     * Any slot may have a pitch: honour it or decline. */
    void (*describe)(const kiln_cuda_target *target, const kiln_step *step, kiln_cuda_tactic tactic,
                     kiln_cuda_recipe *recipe);
    /* For a step that it lists tactics for: true if they stay fast when `slot`, one of its inputs
     * or outputs, gets an address and a pitch that are multiples of 16 bytes. This is what lets a
     * Concat or a Slice along the channels cost nothing. */
    bool (*takes_pitch)(const kiln_cuda_target *target, const kiln_step *step,
                        const kiln_slot *slot);
} kiln_cuda_provider;

/* Convolutions, matrix products and attention: src/cuda/matrix. */
extern const kiln_cuda_provider kiln_cuda_matrix_provider;

#endif
