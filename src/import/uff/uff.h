/* The UFF importer. It writes a file's nodes into a network, as ONNX's operators, so that a parsed
 * model can be edited and refitted like any other. */
#ifndef KILN_IMPORT_UFF_UFF_H
#define KILN_IMPORT_UFF_UFF_H

#include "import/request.h"
#include "kiln/network.h"

/* True if `bytes` are a UFF file, or the start of one. */
bool kiln_uff_recognise(kiln_bytes bytes);

/* Fills the empty `graph` from the request's `bytes`. */
KILN_MUST_USE kiln_error *kiln_uff_import(kiln_import_request *request, kiln_graph *graph);

#endif
