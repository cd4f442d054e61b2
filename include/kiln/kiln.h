/* Kiln's whole C API. */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include "kiln/builder.h"
#include "kiln/context.h"
#include "kiln/describe.h"
#include "kiln/engine.h"
#include "kiln/error.h"
#include "kiln/network.h"
#include "kiln/plugin.h"
#include "kiln/refit.h"
#include "kiln/tensor.h"

#define KILN_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the library that is loaded, which may be later than KILN_VERSION. */
KILN_API const char *kiln_version(void);

#ifdef __cplusplus
}
#endif
#endif
