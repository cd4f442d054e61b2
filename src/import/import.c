#include "import/import.h"

#include "import/foreign.h"
#include "import/onnx/onnx.h"
#include "import/tf/tf.h"
#include "import/uff/uff.h"

static kiln_error *import_by_content(kiln_import_request *request, kiln_graph *graph) {
    graph->limits = request->limits;
    if (request->path && !request->bytes.data) {
        const char *given = request->path;
        KILN_TRY(kiln_tf_locate(&request->arena, given, &request->path));
        if (request->path != given) {
            kiln_logf(&request->log, KILN_LOG_INFO, "reading %s", request->path);
        }
        KILN_TRY(kiln_graph_map_file(graph, request->path, &request->bytes));
    }
    if (request->bytes.size == 0) return kiln_errorf(KILN_INVALID_MODEL, "the model is empty");
    if (kiln_uff_recognise(request->bytes)) return kiln_uff_import(request, graph);
    if (kiln_tf_recognise(request->bytes)) return kiln_tf_import(request, graph);
    if (kiln_onnx_recognise(request->bytes)) return kiln_onnx_import(request, graph);
    KILN_TRY(kiln_refuse_foreign_file(request->bytes));
    return kiln_errorf(KILN_INVALID_MODEL,
                       "this is not a model that Kiln reads: an ONNX file, a TensorFlow GraphDef, "
                       "a SavedModel, a checkpoint or a UFF file");
}

kiln_error *kiln_import(kiln_import_request *request, kiln_graph *graph) {
    kiln_error *error = kiln_unless_starved(&request->arena, import_by_content(request, graph));
    return kiln_unless_starved(&graph->dims.arena, kiln_unless_starved(&graph->arena, error));
}
