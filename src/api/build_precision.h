/* Settling each layer's precision from a build's options and samples. */
#ifndef KILN_API_BUILD_PRECISION_H
#define KILN_API_BUILD_PRECISION_H

#include "api/build_guard.h"

/* The mistakes that show without the model, all together. */
KILN_MUST_USE kiln_error *kiln_check_precision_options(const kiln_build_options *options);

/* Calibrates and guards the arranged graph of the guard's engine. `out` lives in the guard's arena.
 */
KILN_MUST_USE kiln_error *kiln_settle_precisions(kiln_guard *guard, kiln_precisions *out);

#endif
