/* INT8, for an arranged graph. Calibrated ranges first become the pairs of quantising and
 * dequantising nodes that a quantised model comes with. The layers between such pairs then become
 * products of bytes, with all that is left of the pairs in their epilogues. */
#ifndef KILN_PASSES_INT8_INT8_H
#define KILN_PASSES_INT8_INT8_H

#include "passes/layer_precision.h"

/* True if some layer has both its input and its weights quantised by the model itself. */
bool kiln_is_quantised(const kiln_graph *graph);

/* Layers that are not set to INT8 change only where that is exact. */
KILN_MUST_USE kiln_error *kiln_multiply_bytes(kiln_graph *graph, const kiln_precisions *precisions,
                                              bool is_gpu);

#endif
