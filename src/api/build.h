/* The parts of a build that other entry points share. */
#ifndef KILN_API_BUILD_H
#define KILN_API_BUILD_H

#include "api/engine.h"
#include "import/request.h"
#include "kiln/network.h"

/* Imports the model at `path` as `options` (may be NULL) ask. Whether or not it fails, the caller
 * frees `request` and destroys *out_graph, which holds as much as was read, or is NULL. */
KILN_MUST_USE kiln_error *kiln_import_model(const char *path, const kiln_build_options *options,
                                            kiln_import_request *request, kiln_graph **out_graph);

/* Builds from `bytes`, or if there are none from `path`. `predecessor` is NULL but for a refit. */
KILN_MUST_USE kiln_error *kiln_build_source(const char *path, kiln_bytes bytes,
                                            const kiln_build_options *options,
                                            const kiln_engine *predecessor,
                                            kiln_engine **out_engine);
KILN_MUST_USE kiln_error *kiln_build_network(const kiln_network *network,
                                             const kiln_build_options *options,
                                             const kiln_engine *predecessor,
                                             kiln_engine **out_engine);

/* Gives the graph's inputs the options' `more_profiles`. */
KILN_MUST_USE kiln_error *kiln_add_profiles(kiln_graph *graph, const kiln_build_options *options);

/* Makes an engine that was just built from this source refittable. */
KILN_MUST_USE kiln_error *kiln_engine_keep_recipe(kiln_engine *engine, const char *path,
                                                  kiln_bytes bytes,
                                                  const kiln_build_options *options);
/* Gives a lowered engine the GPU code and tactics of its predecessor, if it has one and they fit.
 */
bool kiln_engine_take_over_kernels(kiln_engine *engine);

/* Lowers the simplified graph in the engine's contents for `device`, and starts the engine. */
KILN_MUST_USE kiln_error *kiln_engine_finish(kiln_engine *engine, kiln_device_choice device,
                                             const kiln_build_options *options);

/* Runs `batched` on a few different samples, and `single` on each of them. Fails if they differ. */
KILN_MUST_USE kiln_error *kiln_check_rebatching(const kiln_graph *single, const kiln_graph *batched,
                                                const kiln_log *log);

#endif
