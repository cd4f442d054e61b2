/* Running any model or engine on seeded inputs, and comparing the results. */
#ifndef KILN_TESTS_TRIAL_H
#define KILN_TESTS_TRIAL_H

#include "../c/check.h"
#include "base/arena.h"
#include "kiln/kiln.h"

/* Inputs, and the outputs that they gave in a context of their own. */
typedef struct trial {
    kiln_arena arena; /* The caller frees it. */
    kiln_tensor *inputs, *outputs;
    size_t input_count, output_count;
} trial;

/* Opens an engine or builds a model. */
kiln_error *open_or_build(const char *path, const char *device, int threads,
                          kiln_engine **out_engine);

/* An open size is the one tuned for, if any, or else `open_size`. */
trial make_trial(kiln_engine *engine, int64_t open_size);
kiln_error *run_trial(const trial *t, kiln_context *context);
/* The context's outputs must be the trial's, but for the last bits of a float. */
void check_outputs(const trial *t, const kiln_context *context);
/* Runs and checks it in a new context. */
void check_engine(const trial *t, kiln_engine *engine);

#endif
