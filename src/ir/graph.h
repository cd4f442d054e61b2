/* The typed SSA graph that importers build, passes rewrite and engines store. */
#ifndef KILN_IR_GRAPH_H
#define KILN_IR_GRAPH_H

#include "ir/limits.h"
#include "ir/op.h"
#include "ir/weight.h"

typedef struct kiln_graph kiln_graph;
typedef struct kiln_region kiln_region;
typedef struct kiln_node kiln_node;
typedef struct kiln_value kiln_value;

/* Input `index` of `node`. */
typedef struct kiln_use {
    kiln_node *node;
    int index;
    struct kiln_use *next, *previous;
} kiln_use;

/* A node's output, a region's parameter, or a constant. Constants belong to no region, and equal
 * ones are one value. A region may use the values of the regions around it. */
struct kiln_value {
    uint32_t id; /* Below the graph's `value_count`. */
    size_t use_count;
    kiln_use *uses;
    kiln_node *producer;
    kiln_region *region;
    int index;         /* Among the producer's outputs or the region's parameters. */
    const char *label; /* See kiln_value_label(). May be NULL. */
    kiln_weight *weight;
    kiln_packing packing;
    kiln_value *next_view;
    kiln_type type; /* Last, so that walks which only follow links touch little memory. */
};

/* The name of a node of the source model. */
typedef struct kiln_source {
    const char *name;
    struct kiln_source *next;
} kiln_source;

struct kiln_node {
    uint32_t id; /* Below the graph's `node_count`. */
    const kiln_op_def *op;
    const void *attrs;
    kiln_value **inputs; /* NULL for an absent one. Change them with kiln_node_set_input(). */
    kiln_value **outputs;
    int input_count, output_count;
    kiln_region *regions[2];
    int region_count;
    const char *name;                  /* The source node that it came from. Never NULL. */
    kiln_source *merged, *last_merged; /* Others that were merged into it; names may repeat. */
    kiln_region *parent;               /* NULL once removed. */
    kiln_node *previous, *next;
    kiln_use *uses; /* One for each input. */
};

/* Nodes in an order in which they can run. A finished region's last node is a Yield. */
struct kiln_region {
    kiln_graph *graph;
    kiln_region *parent;
    kiln_node *owner;
    int depth;
    KILN_VEC(kiln_value *) params;
    kiln_node *first, *last;
};

/* The sizes that one axis of an input is tuned for. All -1 if the user gave none. */
typedef struct kiln_size_range {
    int64_t min, best, max;
} kiln_size_range;

/* Names an input or an output of the graph. */
typedef struct kiln_graph_port {
    const char *name;
    KILN_VEC(const char *) aliases;
    kiln_size_range tuning[KILN_MAX_RANK];  /* Inputs only. */
    KILN_VEC(kiln_size_range) later_tuning; /* The same, axis by axis, for each later profile. */
} kiln_graph_port;

typedef struct kiln_metadata {
    const char *key, *value;
} kiln_metadata;

struct kiln_graph {
    kiln_arena arena;
    kiln_dim_table dims;
    kiln_region *main;
    KILN_VEC(kiln_graph_port) inputs;  /* One for each of main's parameters. */
    KILN_VEC(kiln_graph_port) outputs; /* One for each of main's results. */
    KILN_VEC(kiln_metadata) metadata;  /* The model's own. */
    KILN_VEC(kiln_metadata) facts;     /* What the build found, for summaries. */
    size_t later_profile_count;
    kiln_weight *weights;
    kiln_map weights_by_hash;
    kiln_map symbols_by_name;
    KILN_VEC(kiln_bytes) mappings;
    uint32_t value_count, node_count, weight_count; /* Ids handed out, removed ones included. */
    kiln_limits limits;
    uint64_t folded_bytes; /* Counted against those. */
    size_t model_nodes;    /* In the model that it is imported from, with functions inlined. */
    int loops_settling, loop_passes;           /* While kiln_loop_settle() runs. */
    bool may_have_dead_nodes, has_had_regions; /* False spares a walk over the graph. */
    kiln_value *placeholder;                   /* What a failed builder returns. */
};

#define KILN_EACH_NODE(node, region)                                                               \
    for (kiln_node *node = (region)->first; node; node = node->next)
#define KILN_EACH_USE(use, value) for (kiln_use *use = (value)->uses; use; use = use->next)

KILN_MUST_USE kiln_error *kiln_graph_create(kiln_graph **out_graph);
/* Accepts NULL. */
void kiln_graph_destroy(kiln_graph *graph);

/* Maps a file for as long as the graph lives, so that weights may borrow from it. */
KILN_MUST_USE kiln_error *kiln_graph_map_file(kiln_graph *graph, const char *path,
                                              kiln_bytes *out_bytes);

/* Adds an input of `type`'s dtype and dims. Unknown dims become symbols; those with the same entry
 * in `dim_names` (it or any entry may be NULL) are one symbol, which each run checks. */
KILN_MUST_USE kiln_error *kiln_graph_add_input(kiln_graph *graph, const char *name,
                                               const kiln_type *type, const char *const *dim_names,
                                               kiln_value **out_value);
/* Finishes the main region. Outputs are tensors; one value may be given more than once. */
KILN_MUST_USE kiln_error *kiln_graph_set_outputs(kiln_graph *graph, const char *const *names,
                                                 kiln_value *const *values, size_t count);
/* These copy their strings. */
KILN_MUST_USE kiln_error *kiln_graph_add_alias(kiln_graph *graph, kiln_graph_port *port,
                                               const char *alias);
KILN_MUST_USE kiln_error *kiln_graph_add_metadata(kiln_graph *graph, const char *key,
                                                  const char *value);
KILN_MUST_USE KILN_PRINTF(3, 4) kiln_error *kiln_graph_add_fact(kiln_graph *graph, const char *key,
                                                                const char *format, ...);
/* The last fact under `key`, or NULL. */
const char *kiln_graph_fact(const kiln_graph *graph, const char *key);

/* Finds a port by name or alias. The error lists the real names; `kind` is "input" or "output". */
KILN_MUST_USE kiln_error *kiln_find_port(const kiln_graph_port *ports, size_t count,
                                         const char *kind, const char *name, size_t *out_index);
/* That error, for any list of names. */
KILN_MUST_USE KILN_NEVER_NULL kiln_error *kiln_unknown_name(const char *kind, const char *name,
                                                            const char *const *names, size_t count);

/* The node after `node` in a walk that enters regions after their owner. NULL at the end. */
kiln_node *kiln_graph_walk_next(const kiln_node *node);
/* True if `inner` is `outer` or lies inside it. */
bool kiln_region_contains(const kiln_region *outer, const kiln_region *inner);

static inline kiln_node *kiln_producer_if(const kiln_value *value, int op_id) {
    return value && value->producer && value->producer->op->id == op_id ? value->producer : NULL;
}

/* The node that holds the value's only use, or NULL. It may be a Yield or in an inner region. */
static inline kiln_node *kiln_only_user(const kiln_value *value) {
    return value->use_count == 1 ? value->uses->node : NULL;
}

/* Says that `value` is the source model's tensor `name`, which calibration caches go by. The name
 * is copied, stays with the elements when they are only reordered, and passes to whatever replaces
 * the value. Inputs, constants and all but floats take none. False if memory ran out. */
bool kiln_value_label(kiln_value *value, const char *name);
/* The value that holds the label for `value`'s elements. */
kiln_value *kiln_value_before_reordering(kiln_value *value);

/* Editing. None of these infers types again: see kiln_graph_refresh(). */
void kiln_node_set_input(kiln_node *node, int index, kiln_value *value);
void kiln_value_replace_uses(kiln_value *old_value, kiln_value *new_value);
/* Moves `node` before `position`, in the same region or another. */
void kiln_node_move_before(kiln_node *node, kiln_node *position);
/* Removes a node whose outputs are unused, with its regions. */
void kiln_node_remove(kiln_node *node);
/* Removes all of a region's nodes. */
void kiln_region_clear(kiln_region *region);
/* True if it is no Yield and none of its outputs is used. */
bool kiln_node_is_dead(const kiln_node *node);
/* Moves `from`'s source names to `into`. False if memory ran out. */
bool kiln_node_take_sources(kiln_node *into, kiln_node *from);
/* Removes every node that no output depends on. */
void kiln_graph_remove_dead_nodes(kiln_graph *graph);

/* For builders and the engine reader. Each returns NULL if memory ran out. */
kiln_region *kiln_region_create(kiln_graph *graph, kiln_region *parent);
kiln_value *kiln_region_add_param(kiln_region *region);
kiln_value *kiln_value_create(kiln_graph *graph);
/* Inserts an untyped node before `position`, or at the region's end if that is NULL. It keeps the
 * pointers `attrs` and `name`, and pads the inputs as the operator asks. */
kiln_node *kiln_node_create(kiln_region *region, kiln_node *position, const kiln_op_def *op,
                            const void *attrs, kiln_value *const *inputs, int input_count,
                            int output_count, const char *name);

#endif
