/* A build's samples, one at a time. */
#ifndef KILN_API_BUILD_SAMPLES_H
#define KILN_API_BUILD_SAMPLES_H

#include "api/engine.h"
#include "kiln/builder.h"

/* Set the first three fields, and leave the rest zero. */
typedef struct kiln_sample_reader {
    const kiln_build_options *options;
    kiln_engine *engine;
    size_t output_count; /* How many of the engine's outputs are the model's own. */
    kiln_arena arena;    /* The caller frees it. */
    kiln_tensor *tensors;
    size_t count;
    size_t given_count; /* How often the caller has given tensors. */
    int64_t rows_left;  /* Of the batch that `tensors` are one row of. */
    enum { KILN_ROWS_UNTRIED, KILN_ROWS_SAMPLES, KILN_ROWS_LINKED } rows_are;
} kiln_sample_reader;

/* Puts the next sample in the reader's `tensors` and `count`; `tensors` is NULL after the last. A
 * missing batch axis is added, and a batch is taken apart, so that its size costs no memory. */
KILN_MUST_USE kiln_error *kiln_read_sample(kiln_sample_reader *reader);

/* Of a tensor that a run has taken or given. */
kiln_view kiln_tensor_view(const kiln_tensor *tensor);

#endif
