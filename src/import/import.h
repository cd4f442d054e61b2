/* Reading a model of any format into a graph. */
#ifndef KILN_IMPORT_IMPORT_H
#define KILN_IMPORT_IMPORT_H

#include "import/request.h"

/* Recognises the model at the request's `path`, or in its `bytes`, by content and fills the empty
 * `graph`. A file of a kind that Kiln does not read is named for what it is. */
KILN_MUST_USE kiln_error *kiln_import(kiln_import_request *request, kiln_graph *graph);

#endif
