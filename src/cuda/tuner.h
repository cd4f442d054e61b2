/* Finding the fastest tactic for each step of a plan. */
#ifndef KILN_CUDA_TUNER_H
#define KILN_CUDA_TUNER_H

#include "cuda/session.h"

/* Records the winners in the device, with their kernels. The caller holds the device's lock. */
KILN_MUST_USE kiln_error *kiln_cuda_tune(kiln_session *session, const kiln_plan *plan);

#endif
