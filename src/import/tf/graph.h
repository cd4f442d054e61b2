/* A TensorFlow graph in one flat form. Function calls are inlined, and If, Case and While are
 * lowered to Switch, Merge, Enter and Exit, so that one way of pruning and of raising control flow
 * serves TensorFlow 1 and 2 alike. */
#ifndef KILN_IMPORT_TF_GRAPH_H
#define KILN_IMPORT_TF_GRAPH_H

#include "import/tf/proto.h"

typedef struct kiln_tf_node kiln_tf_node;
typedef struct kiln_tf_scope kiln_tf_scope;

typedef struct kiln_tf_tensor {
    kiln_tf_node *node;
    int index;
} kiln_tf_tensor;

typedef KILN_VEC(kiln_tf_node *) kiln_tf_nodes;
typedef KILN_VEC(kiln_tf_tensor) kiln_tf_tensors;

/* What a node is to the structure of the graph. */
typedef enum kiln_tf_role {
    KILN_TF_PLAIN,
    KILN_TF_CONSTANT,
    KILN_TF_INPUT,
    KILN_TF_DEFAULTED_INPUT,
    KILN_TF_VARIABLE,
    KILN_TF_UPDATE,     /* Writes the variable that is its input 0. */
    KILN_TF_IDENTITY,   /* Gives its input 0. */
    KILN_TF_IDENTITY_N, /* Output i is input i, and needs no other. */
    KILN_TF_SWITCH,
    KILN_TF_MERGE,
    KILN_TF_ENTER,
    KILN_TF_EXIT,
    KILN_TF_NEXT_ITERATION,
    KILN_TF_LOOP_CONDITION
} kiln_tf_role;

/* What one import finds out about a node. Cleared before the next. */
typedef struct kiln_tf_analysis {
    bool is_reached; /* The outputs lead to it, by data or control edges. */
    bool is_ordered;
    bool is_needed;  /* The outputs depend on its data. */
    bool is_tangled; /* Its inputs come from unrelated branches or loops. */
    bool was_emitted, is_read;
    bool follows_update;         /* It runs after some variable has been written. */
    const kiln_tf_node *updater; /* Of a variable: a node that writes it in every run. */
    int visits;
    uint32_t walk; /* The last walk that passed it. */
    kiln_tf_scope *scope;
    kiln_tf_scope *branch; /* A Switch's true branch, or that of a Merge that ends a condition. */
    kiln_tf_tensor origin; /* See kiln_tf_origin(). */
    kiln_tf_node *leader;  /* Union-find over the Merges that form one If. */
    kiln_tf_nodes group;   /* A leader's Merges. */
    kiln_value **values;   /* NULL until it is emitted, and again once its region is left. */
    int value_count;
    kiln_error *input_error; /* Why this input could not be declared. */
} kiln_tf_analysis;

struct kiln_tf_node {
    size_t id; /* Its place in the graph's nodes. */
    const char *name, *op;
    kiln_bytes proto;                /* Its NodeDef; empty for a node that lowering made. */
    const struct kiln_tf_rule *rule; /* NULL if Kiln lacks the operator. */
    kiln_tf_role role;
    kiln_tf_tensors inputs;
    kiln_tf_nodes controls;
    kiln_tf_nodes effects; /* Nodes inside a lowered branch or loop that run for their effects. */
    kiln_tf_nodes users;   /* One for each data edge. */
    const char *fault;     /* Why it cannot be used. This only matters if it is reached. */
    kiln_tf_node *caller;  /* The call that it was inlined from, or NULL. */
    const void *function;  /* The function that it was inlined from. */
    const char *frame;     /* An Enter's loop. */
    int case_index;        /* The branch that a lowered Case's test selects. */
    const kiln_type *cut_type; /* Set on the input that stands for a cut tensor. */
    const char *signature_key; /* Of an input. */
    kiln_bytes signature_shape;
    kiln_tf_analysis is;
};

typedef struct kiln_tf_graph {
    const struct kiln_import_request *request;
    kiln_arena arena;
    kiln_tf_nodes nodes; /* In the file's order, then the inlined ones. */
    kiln_map by_name;    /* Those of the file's own graph. */
    kiln_map functions;  /* kiln_bytes of FunctionDefs. */
    kiln_map rules;
    int64_t producer;
    uint64_t prefix_bytes; /* Callers' names, which each inlined node repeats before its own. */
} kiln_tf_graph;

/* Fills a graph that has only its request, borrowing `graph_def`. Free its arena afterwards, on
 * failure too. */
KILN_MUST_USE kiln_error *kiln_tf_graph_load(kiln_tf_graph *graph, kiln_bytes graph_def);

/* Finds "name" or "name:index". The node is NULL if there is none. */
kiln_tf_tensor kiln_tf_graph_find(const kiln_tf_graph *graph, const char *name);
/* Says that no tensor has this name, and which one may be meant. */
KILN_MUST_USE kiln_error *kiln_tf_graph_unknown_name(kiln_tf_graph *graph, const char *flag,
                                                     const char *name);
/* "name", or "name:index" past output 0. NULL if memory ran out. */
const char *kiln_tf_tensor_name(kiln_arena *arena, kiln_tf_tensor tensor);

bool kiln_tf_is(const kiln_tf_node *node, const char *op);

static inline bool kiln_tf_same(kiln_tf_tensor a, kiln_tf_tensor b) {
    return a.node == b.node && a.index == b.index;
}

/* For loading and inlining. */

/* A node with no edges. `name` lives as long as the graph. */
KILN_MUST_USE kiln_error *kiln_tf_graph_add(kiln_tf_graph *graph, const char *name, const char *op,
                                            kiln_tf_node *caller, kiln_tf_node **out_node);

/* The names that the inputs of one GraphDef's or one function's nodes may use. */
typedef struct kiln_tf_namespace {
    kiln_arena *arena;
    kiln_map *nodes;
    kiln_map arguments; /* kiln_tf_tensor */
    kiln_tf_node *caller;
    const char *prefix; /* For the names of new nodes; NULL outside functions. */
} kiln_tf_namespace;

/* Adds the NodeDefs that are field `number` of `message`, and connects them. */
KILN_MUST_USE kiln_error *kiln_tf_graph_add_nodes(kiln_tf_graph *graph, kiln_tf_namespace *names,
                                                  kiln_bytes message, uint32_t number);
/* The node is NULL if the name is unknown. */
kiln_tf_tensor kiln_tf_resolve(const kiln_tf_namespace *names, kiln_bytes name);
/* Fails if inlining would pass the limits. */
KILN_MUST_USE kiln_error *kiln_tf_check_inlined_size(kiln_tf_graph *graph, kiln_bytes graph_def);
/* Inlines or lowers `node` if it calls functions. The new nodes go at the graph's end. */
KILN_MUST_USE kiln_error *kiln_tf_expand_call(kiln_tf_graph *graph, kiln_tf_node *node);

#endif
