/* Measuring a graph with its calls written out, before any is. A few functions that each call the
 * next one twice would otherwise take gigabytes on the way to the limit. */
#include "import/request.h"
#include "import/tf/graph.h"

typedef struct extent {
    size_t nodes;
    uint64_t bytes; /* The text of the functions, once for each call. */
} extent;

typedef struct measurer {
    kiln_tf_graph *graph;
    kiln_map extents; /* By function name. */
    int depth;
} measurer;

static kiln_error *add_nodes(measurer *m, kiln_bytes message, uint32_t number, extent *sum);

/* A function that is missing or calls itself adds nothing here; inlining reports it. */
static kiln_error *add_call(measurer *m, kiln_bytes name, extent *sum) {
    const kiln_bytes *function = kiln_map_get(&m->graph->functions, name.data, name.size);
    if (!function || m->depth > KILN_MOST_NESTING) return NULL;
    extent *known = kiln_map_get(&m->extents, name.data, name.size);
    if (!known) {
        known = KILN_NEW(&m->graph->arena, extent, 1);
        if (!known) return kiln_out_of_memory();
        KILN_TRY(kiln_map_put(&m->graph->arena, &m->extents, name.data, name.size, known));
        extent body = {.bytes = function->size};
        m->depth++;
        KILN_TRY(add_nodes(m, *function, KILN_TF_FUNCTION_NODE, &body));
        m->depth--;
        *known = body;
    }
    sum->nodes += known->nodes;
    sum->bytes += known->bytes;
    KILN_TRY(kiln_check_node_count(&m->graph->request->limits, sum->nodes));
    return kiln_check_folded(&m->graph->request->limits, sum->bytes);
}

static kiln_error *add_attribute(measurer *m, kiln_bytes value, extent *sum) {
    enum { NAME = 1 };
    KILN_TRY(add_call(m, kiln_pb_first(kiln_pb_first(value, KILN_TF_ATTR_FUNCTION), NAME), sum));
    kiln_pb_cursor list = {kiln_pb_first(value, KILN_TF_ATTR_LIST)};
    for (kiln_bytes function; kiln_pb_seek(&list, KILN_TF_ATTR_FUNCTIONS, &function);) {
        KILN_TRY(add_call(m, kiln_pb_first(function, NAME), sum));
    }
    return NULL;
}

static kiln_error *add_nodes(measurer *m, kiln_bytes message, uint32_t number, extent *sum) {
    kiln_pb_cursor nodes = {message};
    for (kiln_bytes node; kiln_pb_seek(&nodes, number, &node); sum->nodes++) {
        KILN_TRY(add_call(m, kiln_pb_first(node, KILN_TF_NODE_OP), sum));
        kiln_pb_cursor attributes = {node};
        for (kiln_bytes entry; kiln_pb_seek(&attributes, KILN_TF_NODE_ATTR, &entry);) {
            KILN_TRY(add_attribute(m, kiln_pb_first(entry, KILN_TF_ENTRY_VALUE), sum));
        }
    }
    return NULL;
}

kiln_error *kiln_tf_check_inlined_size(kiln_tf_graph *graph, kiln_bytes graph_def) {
    if (!graph->functions.count) return NULL;
    return add_nodes(&(measurer){graph}, graph_def, KILN_TF_GRAPH_NODE, &(extent){0});
}
