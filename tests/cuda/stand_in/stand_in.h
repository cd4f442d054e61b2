/* What tests may ask of the stand-in for libcuda.so.1.
 *
 * It has one GPU, whose architecture is STAND_IN_ARCHITECTURE (default 90; 0 is no GPU), with
 * STAND_IN_MULTIPROCESSORS, STAND_IN_MEMORY bytes and STAND_IN_DRIVER_VERSION if those are set. It
 * ends the process when it is misused. With the stand-in for NVRTC beside it, it also runs kernels,
 * by compiling them for the host; real GPU code is only checked, and does nothing. */
#ifndef KILN_TESTS_STAND_IN_H
#define KILN_TESTS_STAND_IN_H

#include <stddef.h>

/* The calls so far of the driver's functions whose names start with `prefix`. */
long stand_in_calls(const char *prefix);
/* Makes the call that is `count` calls from now fail, of those that can. Negative: none. Returns
 * the calls that were left of the last such request, which is negative if it took effect. */
long stand_in_fail_after(long count);
/* Allocations, modules, streams, events and graphs. */
long stand_in_live_objects(void);
/* The most launches of the last instantiated graph that depend on one and the same launch. */
size_t stand_in_widest_fork(void);

#endif
