/* The TensorFlow importer: GraphDefs, SavedModels and checkpoints. */
#ifndef KILN_IMPORT_TF_TF_H
#define KILN_IMPORT_TF_TF_H

#include "import/request.h"

/* If `path` is a SavedModel's or a checkpoint's folder, prefix or part, gives the file that holds
 * the graph; otherwise `path` itself. A folder with no model in it is an error. */
KILN_MUST_USE kiln_error *kiln_tf_locate(kiln_arena *arena, const char *path,
                                         const char **out_file);

/* True if `bytes` are a GraphDef, a MetaGraphDef or a SavedModel, or the start of one. */
bool kiln_tf_recognise(kiln_bytes bytes);

/* Fills the empty `graph` from the request's `bytes`, and finds variables beside its `path`. */
KILN_MUST_USE kiln_error *kiln_tf_import(kiln_import_request *request, kiln_graph *graph);

#endif
