/* New weights for an engine that was built as refittable, without tuning it again. */
#ifndef KILN_REFIT_H
#define KILN_REFIT_H

#include "kiln/network.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A refit leaves `engine` as it is and gives another, on the same device and refittable too. The
 * caller releases *out_engine, which is NULL on failure. Thread-safe. */

/* Replaces weights by name, each with one of the same type and number of elements. Only for an
 * engine that came from an ONNX model or a network. */
KILN_API KILN_MUST_USE kiln_error *kiln_engine_refit(const kiln_engine *engine,
                                                     const kiln_tensor *weights, size_t count,
                                                     kiln_engine **out_engine);

/* Takes all weights from a retrained model of any format. It must have the engine's inputs, outputs
 * and number of operators. */
KILN_API KILN_MUST_USE kiln_error *
kiln_engine_refit_model(const kiln_engine *engine, const char *path, kiln_engine **out_engine);

/* A copy of the network that kiln_engine_refit() changes, for listing and reading its weights,
 * which are as the engine rounded them. The caller destroys *out_network, which is NULL on failure.
 */
KILN_API KILN_MUST_USE kiln_error *kiln_engine_network(const kiln_engine *engine,
                                                       kiln_network **out_network);

KILN_API bool kiln_engine_is_refittable(const kiln_engine *engine);

#ifdef __cplusplus
}
#endif
#endif
