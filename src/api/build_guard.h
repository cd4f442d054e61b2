/* The accuracy guard: comparing a build with FP32 on samples, and raising layers until it is close.
 */
#ifndef KILN_API_BUILD_GUARD_H
#define KILN_API_BUILD_GUARD_H

#include "api/engine.h"
#include "passes/layer_precision.h"

/* Set the first four fields, and leave the rest zero. */
typedef struct kiln_guard {
    kiln_arena *arena;
    kiln_engine *engine; /* The one being built. */
    kiln_device_choice device;
    const kiln_build_options *options;
    KILN_VEC(struct kiln_kept_sample) samples;
    size_t sample_bytes;
} kiln_guard;

/* Starts an engine that is quick to make and is never saved, from an arranged graph that it takes.
 * The caller releases *out_engine, on failure too. */
KILN_MUST_USE kiln_error *kiln_start_trial(kiln_graph *graph, kiln_device_choice device,
                                           const kiln_precisions *precisions,
                                           const kiln_build_options *options,
                                           kiln_engine **out_engine);

/* False once the guard has as many samples as it keeps. */
bool kiln_guard_has_room(const kiln_guard *guard);
/* Copies a sample, and the FP32 outputs that `reference` has just computed from it. */
KILN_MUST_USE kiln_error *kiln_guard_keep(kiln_guard *guard, const kiln_tensor *inputs,
                                          size_t count, const kiln_context *reference);

/* While the engine's graph is still the arranged one: fills in `precisions->raised`. */
KILN_MUST_USE kiln_error *kiln_guard_raise_layers(kiln_guard *guard, kiln_precisions *precisions);
/* Once the engine has started: records each output's error, and fails beyond the tolerance. */
KILN_MUST_USE kiln_error *kiln_guard_report(kiln_guard *guard);

#endif
