/* Measuring the tensors that an INT8 engine may store as bytes. */
#ifndef KILN_QUANT_CALIBRATOR_H
#define KILN_QUANT_CALIBRATOR_H

#include "ir/graph.h"
#include "kiln/context.h"
#include "quant/histogram.h"

/* Zero is one that measures nothing. */
typedef struct kiln_calibrator {
    size_t first_output;
    KILN_VEC(struct kiln_measured_tensor *) tensors;
} kiln_calibrator;

/* Makes those tensors further outputs of the arranged `graph`. The calibrator lives in `arena`. */
KILN_MUST_USE kiln_error *kiln_calibrator_attach(kiln_arena *arena, kiln_graph *graph,
                                                 kiln_calibrator *out);
/* Takes in the results of a run of that graph. Fails if one is not finite. */
KILN_MUST_USE kiln_error *kiln_calibrator_add(const kiln_calibrator *calibrator,
                                              const kiln_context *context);
void kiln_calibrator_write_cache(const kiln_calibrator *calibrator, kiln_calibration_method method,
                                 double percentile, kiln_text *out);

#endif
