/* Timing recipes on made-up data, with a memory of earlier timings on disk. */
#ifndef KILN_CUDA_TIMER_H
#define KILN_CUDA_TIMER_H

#include "cuda/session.h"

enum { KILN_CUDA_TIMER_ROUNDS = 3, KILN_CUDA_TIMING_LOCK = 0 };

typedef struct kiln_cuda_noise {
    kiln_cuda_address address;
    size_t size;
} kiln_cuda_noise;

typedef struct kiln_cuda_timer {
    kiln_session *session;
    kiln_arena arena;
    bool weights_are_cold; /* The model's do not stay in the L2 cache from one run to the next. */
    kiln_map times;
    kiln_text log; /* What `times` holds, as it is stored. */
    size_t stored_size;
    uint64_t disk_key;
    int turn; /* The disk lock that keeps other builds from timing meanwhile. */
    bool has_turn;
    kiln_cuda_noise operands, weights; /* Apart, since kernels read weights before they wait. */
    kiln_cuda_address flush;
    void *events[KILN_CUDA_TIMER_ROUNDS][2];
} kiln_cuda_timer;

/* Callers hold the device's lock. Stop the timer after a failure too. */
KILN_MUST_USE kiln_error *kiln_cuda_timer_start(kiln_cuda_timer *timer, kiln_session *session);
void kiln_cuda_timer_stop(kiln_cuda_timer *timer);

/* True if an equal recipe was timed before, so that this one need not even be compiled. */
bool kiln_cuda_timer_knows(const kiln_cuda_timer *timer, const kiln_cuda_recipe *recipe);
/* The seconds that the recipe takes among other kernels. The first real timing waits for the
 * other builds that are timing, and makes later ones wait until the timer stops. Infinity, with a
 * notice, if the driver refuses to launch it. */
KILN_MUST_USE kiln_error *kiln_cuda_time(kiln_cuda_timer *timer, const kiln_cuda_recipe *recipe,
                                         float *out_seconds);

#endif
