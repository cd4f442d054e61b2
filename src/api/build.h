/* The parts of a build that other entry points share. */
#ifndef KILN_API_BUILD_H
#define KILN_API_BUILD_H

#include "api/engine.h"
#include "import/request.h"

/* Imports the model at `path` as `options` (may be NULL) ask. Whether or not it fails, the caller
 * frees `request` and destroys *out_graph, which holds as much as was read, or is NULL. */
KILN_MUST_USE kiln_error *kiln_import_model(const char *path, const kiln_build_options *options,
                                            kiln_import_request *request, kiln_graph **out_graph);

/* Lowers the simplified graph in the engine's contents for `device`, and starts the engine. */
KILN_MUST_USE kiln_error *kiln_engine_finish(kiln_engine *engine, kiln_device_choice device,
                                             const kiln_build_options *options);

/* Runs `batched` on a few different samples, and `single` on each of them. Fails if they differ. */
KILN_MUST_USE kiln_error *kiln_check_rebatching(const kiln_graph *single, const kiln_graph *batched,
                                                const kiln_log *log);

#endif
