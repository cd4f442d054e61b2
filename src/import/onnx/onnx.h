/* The ONNX importer. */
#ifndef KILN_IMPORT_ONNX_ONNX_H
#define KILN_IMPORT_ONNX_ONNX_H

#include "import/request.h"

/* In the metadata of a model that was translated from another format: that format's name. */
#define KILN_ONNX_FORMAT_KEY "ai.kiln.format"

/* True if `bytes` are an ONNX model or the start of one. */
bool kiln_onnx_recognise(kiln_bytes bytes);

/* Fills the empty `graph` from the request's `bytes`, and finds external data beside its `path`. */
KILN_MUST_USE kiln_error *kiln_onnx_import(kiln_import_request *request, kiln_graph *graph);

/* True for a plugin too. Those outside the default domain are named like "com.microsoft.Gelu". */
bool kiln_onnx_supports(const char *name);

#endif
