/* Matching a caller's tensors to an engine's inputs. */
#ifndef KILN_API_INPUTS_H
#define KILN_API_INPUTS_H

#include "api/engine.h"
#include "runtime/executor.h"

/* Fills `out_inputs`, one for each of the engine's, of which those that `schedule` does not need
 * may be missing. Reports all mistakes together. Allocates nothing unless it fails. */
KILN_MUST_USE kiln_error *kiln_match_inputs(const kiln_engine *engine,
                                            const kiln_schedule *schedule,
                                            const kiln_tensor *tensors, size_t count,
                                            bool needs_data, kiln_argument *out_inputs);

/* Fails unless the engine can reach memory of this kind. */
KILN_MUST_USE kiln_error *kiln_side_of(const kiln_engine *engine, kiln_memory memory,
                                       kiln_side *out_side);

#endif
