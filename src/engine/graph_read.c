#include <string.h>

#include "base/serial.h"
#include "engine/graph_codec.h"
#include "ir/constant.h"
#include "ir/infer.h"
#include "ir/verify.h"
#include "ops/ops.h"

/* Keeps its first error; after it, every read gives zero or "". */
typedef struct reader {
    kiln_bytes in;
    kiln_graph *graph;
    kiln_arena arena;
    KILN_VEC(kiln_value *) values, operands;
    kiln_bytes last_name;
    kiln_error *error;
} reader;

static void fail(reader *r, kiln_error *error) {
    if (r->error) kiln_error_free(error);
    if (!r->error) r->error = error;
}

static bool require(reader *r, bool holds) {
    if (!holds) fail(r, kiln_errorf(KILN_INVALID_ENGINE, "it is malformed"));
    return !r->error;
}

static bool allocated(reader *r, bool succeeded) {
    if (!succeeded) fail(r, kiln_out_of_memory());
    return succeeded && !r->error;
}

static size_t read_up_to(reader *r, size_t limit) {
    uint64_t value = 0;
    return require(r, kiln_read_varint(&r->in, &value) && value <= limit) ? (size_t)value : 0;
}

/* Of things that each take at least a byte of what follows. */
static size_t read_count(reader *r) {
    return read_up_to(r, r->in.size < INT32_MAX ? r->in.size : INT32_MAX);
}

static int64_t read_size(reader *r) {
    int64_t size = 0;
    bool is_read = kiln_read_signed(&r->in, &size);
    return require(r, is_read && size >= -1 && size <= KILN_MAX_ELEMENTS) ? size : 0;
}

static const char *read_after(reader *r, kiln_bytes start) {
    kiln_bytes rest = {0};
    if (!require(r, kiln_read_bytes(&r->in, &rest))) return "";
    char *string = kiln_arena_array(&r->graph->arena, start.size + rest.size + 1, 1);
    if (!allocated(r, string)) return "";
    if (start.size) memcpy(string, start.data, start.size);
    if (rest.size) memcpy(string + start.size, rest.data, rest.size);
    return string;
}

static const char *read_string(reader *r) {
    return read_after(r, (kiln_bytes){0});
}

static const char *read_name(reader *r) {
    size_t most = r->last_name.size < KILN_MOST_SHARED ? r->last_name.size : KILN_MOST_SHARED;
    r->last_name.size = read_up_to(r, most);
    const char *name = read_after(r, r->last_name);
    r->last_name = (kiln_bytes){(const uint8_t *)name, strlen(name)};
    return name;
}

static void define(reader *r, kiln_value *value) {
    allocated(r, value && KILN_PUSH(&r->arena, &r->values, value));
}

static void read_notes(reader *r, bool are_facts) {
    for (size_t left = read_count(r); left && !r->error; left--) {
        const char *key = read_string(r), *value = read_string(r);
        fail(r, are_facts ? kiln_graph_add_fact(r->graph, key, "%s", value)
                          : kiln_graph_add_metadata(r->graph, key, value));
    }
}

static void read_constant(reader *r, kiln_weight *const *weights, size_t weight_count) {
    size_t number = read_up_to(r, weight_count);
    kiln_packing packing = (kiln_packing)read_up_to(r, KILN_PACKING_COUNT - 1);
    kiln_dtype dtype = (kiln_dtype)read_up_to(r, KILN_DTYPE_COUNT - 1);
    kiln_shape shape = {(int)read_up_to(r, KILN_MAX_RANK)};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = (int64_t)read_up_to(r, KILN_MAX_ELEMENTS);
    if (!require(r, number < weight_count)) return;
    kiln_value *value = NULL;
    fail(r, kiln_graph_view_weight(r->graph, weights[number], dtype, &shape, packing, &value));
    define(r, value);
}

static void read_aliases(reader *r, kiln_graph_port *port) {
    for (size_t left = read_count(r); left && !r->error; left--) {
        fail(r, kiln_graph_add_alias(r->graph, port, read_string(r)));
    }
}

static kiln_size_range read_range(reader *r) {
    kiln_size_range range;
    range.min = read_size(r);
    range.best = read_size(r);
    range.max = read_size(r);
    return range;
}

static void read_input(reader *r) {
    kiln_type type = {.dtype = (kiln_dtype)read_up_to(r, KILN_DTYPE_COUNT - 1)};
    const char *dim_names[KILN_MAX_RANK] = {0};
    kiln_size_range tuning[KILN_MAX_RANK];
    type.rank = (int)read_up_to(r, KILN_MAX_RANK);
    for (int axis = 0; axis < type.rank; axis++) {
        int64_t size = read_size(r);
        type.dims[axis] = size < 0 ? kiln_dim_unknown() : kiln_dim_of(size);
        if (size < 0) dim_names[axis] = read_string(r);
        tuning[axis] = read_range(r);
    }
    kiln_graph_port later = {0};
    for (size_t i = 0; i < r->graph->later_profile_count * (size_t)type.rank && !r->error; i++) {
        allocated(r, KILN_PUSH(&r->graph->arena, &later.later_tuning, read_range(r)));
    }
    const char *name = read_string(r);
    kiln_value *value = NULL;
    if (!r->error) fail(r, kiln_graph_add_input(r->graph, name, &type, dim_names, &value));
    if (r->error) return;
    define(r, value);
    kiln_graph_port *port = &r->graph->inputs.at[r->graph->inputs.count - 1];
    memcpy(port->tuning, tuning, (size_t)type.rank * sizeof *tuning);
    port->later_tuning = later.later_tuning;
    read_aliases(r, port);
}

static void read_nodes(reader *r, kiln_region *region);

static void read_region(reader *r, kiln_node *owner) {
    if (!require(r, owner->parent->depth < KILN_MOST_NESTING)) return;
    kiln_region *region = kiln_region_create(r->graph, owner->parent);
    if (!allocated(r, region)) return;
    region->owner = owner;
    owner->regions[owner->region_count++] = region;
    size_t param_count = read_up_to(r, (size_t)owner->input_count);
    for (size_t i = 0; i < param_count && !r->error; i++) define(r, kiln_region_add_param(region));
    read_nodes(r, region);
}

static const kiln_op_def *read_operator(reader *r) {
    size_t id = read_up_to(r, INT32_MAX);
    const kiln_op_def *op = kiln_op_by_id((int)id);
    if (!op) fail(r, kiln_errorf(KILN_INVALID_ENGINE, "operator %zu is from a later Kiln", id));
    return r->error ? NULL : op;
}

static kiln_node *read_node(reader *r, kiln_region *region) {
    const kiln_op_def *op = read_operator(r);
    void *attrs = NULL;
    if (!op) return NULL;
    fail(r, kiln_attrs_decode(&r->graph->arena, op, &r->in, &attrs));
    r->operands.count = 0;
    for (size_t left = read_count(r); left && !r->error; left--) {
        size_t number = read_up_to(r, r->values.count);
        allocated(r, KILN_PUSH(&r->arena, &r->operands, number ? r->values.at[number - 1] : NULL));
    }
    size_t output_count =
        op == &kiln_op_if || op == &kiln_op_loop ? read_count(r) : read_up_to(r, KILN_MAX_OUTPUTS);
    const char *name = read_name(r);
    if (r->error) return NULL;
    kiln_node *node = kiln_node_create(region, NULL, op, attrs, r->operands.at,
                                       (int)r->operands.count, (int)output_count, name);
    if (!allocated(r, node)) return NULL;
    for (size_t left = read_count(r); left && !r->error; left--) {
        allocated(r, kiln_node_take_sources(node, &(kiln_node){.name = read_name(r)}));
    }
    for (size_t left = read_up_to(r, 2); left && !r->error; left--) read_region(r, node);
    for (size_t i = 0; i < output_count; i++) define(r, node->outputs[i]);
    return r->error ? NULL : node;
}

static void read_nodes(reader *r, kiln_region *region) {
    const kiln_node *node;
    do {
        node = read_node(r, region);
    } while (node && node->op != &kiln_op_yield);
}

static void read_outputs(reader *r) {
    kiln_graph *graph = r->graph;
    for (int i = 0; !r->error && i < graph->main->last->input_count; i++) {
        kiln_graph_port port = {.name = read_string(r)};
        read_aliases(r, &port);
        allocated(r, KILN_PUSH(&graph->arena, &graph->outputs, port));
    }
}

static void check_graph(reader *r) {
    if (!require(r, !r->in.size)) return;
    fail(r, kiln_graph_verify(r->graph));
    if (!r->error) fail(r, kiln_graph_refresh(r->graph));
    for (size_t i = 0; !r->error && i < r->graph->outputs.count; i++) {
        require(r, !r->graph->main->last->inputs[i]->type.is_list);
    }
}

kiln_error *kiln_graph_decode(kiln_bytes in, kiln_weight *const *weights, size_t weight_count,
                              kiln_graph *graph) {
    reader r = {in, graph};
    read_notes(&r, false);
    read_notes(&r, true);
    for (size_t left = read_count(&r); left && !r.error; left--) {
        read_constant(&r, weights, weight_count);
    }
    graph->later_profile_count = read_count(&r);
    for (size_t left = read_count(&r); left && !r.error; left--) read_input(&r);
    read_nodes(&r, graph->main);
    read_outputs(&r);
    check_graph(&r);
    kiln_arena_free(&r.arena);
    return kiln_error_reclassify(r.error, KILN_INVALID_ENGINE);
}
