/* Inlining function calls, and lowering If, Case and While. The calling node becomes an IdentityN
 * of the results, so edges that point at it stay valid. */
#include <assert.h>
#include <string.h>

#include "import/request.h"
#include "import/tf/graph.h"

enum { SIGNATURE = 1, RESULT = 4, CONTROL_RESULT = 6 };
enum { NAME = 1, INPUT_ARGUMENT = 2, OUTPUT_ARGUMENT = 3 };

typedef struct expansion {
    kiln_tf_graph *graph;
    kiln_tf_node *call;
    kiln_arena scratch;
} expansion;

/* One copy of a function's body. */
typedef struct instance {
    kiln_bytes function_name;
    const char *part; /* Added to the call's name, or NULL. */
    kiln_tf_tensors arguments;
    kiln_tf_node *pivot; /* Every node gets a control edge from it, which puts it in its scope. */
    kiln_tf_tensors results;
} instance;

static kiln_error *add(expansion *e, const char *op, const kiln_tf_tensor *inputs, size_t count,
                       kiln_tf_node **out_node) {
    KILN_TRY(kiln_tf_graph_add(e->graph, e->call->name, op, e->call, out_node));
    for (size_t i = 0; i < count; i++) {
        KILN_TRY_PUSH(&e->graph->arena, &(*out_node)->inputs, inputs[i]);
    }
    return NULL;
}

/* Adds a node of one input, or two if `second` has a node, and gives its output 0. */
static kiln_error *apply(expansion *e, const char *op, kiln_tf_tensor first, kiln_tf_tensor second,
                         kiln_tf_tensor *out) {
    *out = (kiln_tf_tensor){0};
    return add(e, op, (kiln_tf_tensor[]){first, second}, second.node ? 2 : 1, &out->node);
}

static const kiln_tf_tensor none = {0};

static kiln_error *find_function(const expansion *e, kiln_bytes name, const kiln_bytes **out) {
    *out = name.size ? kiln_map_get(&e->graph->functions, name.data, name.size) : NULL;
    if (!*out) {
        return kiln_errorf(KILN_INVALID_MODEL, "it calls '%.*s', which is not in the graph",
                           (int)name.size, name.data ? (const char *)name.data : "");
    }
    int depth = 0;
    for (const kiln_tf_node *node = e->call; node; node = node->caller) {
        if (node->function == *out) {
            return kiln_errorf(KILN_UNSUPPORTED, "recursive functions are not supported");
        }
        depth++;
    }
    return kiln_check_nesting(&e->graph->request->limits, depth);
}

static kiln_error *bind_arguments(kiln_tf_namespace *names, kiln_bytes signature,
                                  const kiln_tf_tensors *arguments) {
    kiln_pb_cursor cursor = {signature};
    kiln_bytes argument;
    size_t count = 0;
    for (; kiln_pb_seek(&cursor, INPUT_ARGUMENT, &argument); count++) {
        kiln_bytes name = kiln_pb_first(argument, NAME);
        if (count >= arguments->count || !name.size) continue;
        KILN_TRY(kiln_map_put(names->arena, &names->arguments, name.data, name.size,
                              &arguments->at[count]));
    }
    if (count == arguments->count) return NULL;
    return kiln_errorf(KILN_INVALID_MODEL, "it passes %zu arguments to a function that takes %zu",
                       arguments->count, count);
}

static kiln_error *find_results(expansion *e, const kiln_tf_namespace *names, kiln_bytes function,
                                kiln_tf_tensors *out) {
    kiln_map by_name = {0};
    kiln_pb_cursor cursor = {function};
    kiln_bytes entry;
    while (kiln_pb_seek(&cursor, RESULT, &entry)) {
        kiln_bytes key = kiln_pb_first(entry, KILN_TF_ENTRY_KEY);
        kiln_tf_tensor result = kiln_tf_resolve(names, kiln_pb_first(entry, KILN_TF_ENTRY_VALUE));
        if (!key.size || !result.node) continue;
        void *copy = kiln_arena_copy(&e->scratch, &result, sizeof result);
        if (!copy) return kiln_out_of_memory();
        KILN_TRY(kiln_map_put(&e->scratch, &by_name, key.data, key.size, copy));
    }
    cursor = (kiln_pb_cursor){kiln_pb_first(function, SIGNATURE)};
    while (kiln_pb_seek(&cursor, OUTPUT_ARGUMENT, &entry)) {
        kiln_bytes name = kiln_pb_first(entry, NAME);
        const kiln_tf_tensor *result =
            name.size ? kiln_map_get(&by_name, name.data, name.size) : NULL;
        if (!result) return kiln_tf_damaged("the function that it calls");
        KILN_TRY_PUSH(&e->graph->arena, out, *result);
    }
    return NULL;
}

static kiln_error *instantiate(expansion *e, instance *copy) {
    kiln_tf_graph *graph = e->graph;
    const kiln_bytes *function;
    KILN_TRY(find_function(e, copy->function_name, &function));
    assert(function);
    kiln_map nodes = {0};
    kiln_tf_namespace names = {&e->scratch, &nodes, .caller = e->call, .prefix = e->call->name};
    if (copy->part)
        names.prefix = kiln_arena_printf(&e->scratch, "%s/%s", names.prefix, copy->part);
    if (!names.prefix) return kiln_out_of_memory();
    KILN_TRY(bind_arguments(&names, kiln_pb_first(*function, SIGNATURE), &copy->arguments));

    size_t first = graph->nodes.count;
    KILN_TRY(kiln_tf_graph_add_nodes(graph, &names, *function, KILN_TF_FUNCTION_NODE));
    for (size_t i = first; i < graph->nodes.count; i++) {
        graph->nodes.at[i]->function = function;
        KILN_TRY_PUSH(&graph->arena, &graph->nodes.at[i]->controls, copy->pivot);
    }
    kiln_tf_nodes *effects = copy->part ? &e->call->effects : &e->call->controls;
    kiln_pb_cursor cursor = {*function};
    kiln_bytes entry;
    while (kiln_pb_seek(&cursor, CONTROL_RESULT, &entry)) {
        kiln_tf_node *effect =
            kiln_tf_resolve(&names, kiln_pb_first(entry, KILN_TF_ENTRY_VALUE)).node;
        if (effect) KILN_TRY_PUSH(&graph->arena, effects, effect);
    }
    return find_results(e, &names, *function, &copy->results);
}

static kiln_bytes function_attr(const kiln_tf_node *node, const char *name) {
    return kiln_pb_first(kiln_tf_attr(node->proto, name, KILN_TF_ATTR_FUNCTION), NAME);
}

/* A node that follows all that the call follows. */
static kiln_error *add_start(expansion *e, kiln_tf_node **out_node) {
    KILN_TRY(add(e, "NoOp", e->call->inputs.at, e->call->inputs.count, out_node));
    (*out_node)->controls = e->call->controls;
    e->call->controls = (kiln_tf_nodes){0};
    return NULL;
}

static kiln_error *inline_call(expansion *e, kiln_bytes name, kiln_tf_tensors *out_results) {
    instance body = {name, .arguments = e->call->inputs};
    KILN_TRY(add_start(e, &body.pivot));
    KILN_TRY(instantiate(e, &body));
    *out_results = body.results;
    return NULL;
}

/* Splits `rest` on a predicate: `taken` gets the true side, and `rest` keeps the false one. */
static kiln_error *split(expansion *e, kiln_tf_tensor predicate, instance *taken, instance *rest) {
    KILN_TRY_PUSH(&e->graph->arena, &predicate.node->controls, rest->pivot);
    kiln_tf_tensor gate;
    for (size_t i = 0; i < rest->arguments.count; i++) {
        KILN_TRY(apply(e, "Switch", rest->arguments.at[i], predicate, &gate));
        KILN_TRY_PUSH(&e->scratch, &taken->arguments, (kiln_tf_tensor){gate.node, 1});
        rest->arguments.at[i] = gate;
    }
    KILN_TRY(apply(e, "Switch", predicate, predicate, &gate));
    KILN_TRY(add(e, "NoOp", &(kiln_tf_tensor){gate.node, 1}, 1, &taken->pivot));
    return add(e, "NoOp", &gate, 1, &rest->pivot);
}

/* The first branch whose test holds is taken; the last has no test. */
static kiln_error *lower_choice(expansion *e, instance *branches, size_t count, const char *test,
                                kiln_tf_tensors *out_results) {
    const kiln_tf_tensors *inputs = &e->call->inputs;
    if (!inputs->count || !count) return kiln_tf_damaged("it");
    instance *last = &branches[count - 1];
    KILN_TRY(add_start(e, &last->pivot));
    for (size_t i = 1; i < inputs->count; i++) {
        KILN_TRY_PUSH(&e->scratch, &last->arguments, inputs->at[i]);
    }
    for (size_t i = 0; i + 1 < count; i++) {
        kiln_tf_tensor predicate;
        KILN_TRY(apply(e, test, inputs->at[0], none, &predicate));
        predicate.node->case_index = (int)i;
        KILN_TRY(split(e, predicate, &branches[i], last));
    }
    for (size_t i = 0; i < count; i++) KILN_TRY(instantiate(e, &branches[i]));
    *out_results = last->results;
    for (size_t i = count - 1; i-- > 0;) {
        if (branches[i].results.count != out_results->count) {
            return kiln_errorf(KILN_INVALID_MODEL,
                               "its branches give different numbers of results");
        }
        for (size_t k = 0; k < out_results->count; k++) {
            kiln_tf_tensor *result = &out_results->at[k];
            KILN_TRY(apply(e, "Merge", *result, branches[i].results.at[k], result));
        }
    }
    return NULL;
}

static kiln_error *lower_if(expansion *e, kiln_tf_tensors *out_results) {
    instance branches[] = {{function_attr(e->call, "then_branch"), "then"},
                           {function_attr(e->call, "else_branch"), "else"}};
    return lower_choice(e, branches, 2, "ToBool", out_results);
}

static kiln_error *lower_case(expansion *e, kiln_tf_tensors *out_results) {
    KILN_VEC(instance) branches = {0};
    kiln_pb_cursor cursor = {kiln_tf_attr(e->call->proto, "branches", KILN_TF_ATTR_LIST)};
    kiln_bytes function;
    while (kiln_pb_seek(&cursor, KILN_TF_ATTR_FUNCTIONS, &function)) {
        const char *part = kiln_arena_printf(&e->scratch, "branch%zu", branches.count);
        if (!part) return kiln_out_of_memory();
        KILN_TRY_PUSH(&e->scratch, &branches, (instance){kiln_pb_first(function, NAME), part});
    }
    return lower_choice(e, branches.at, branches.count, "_CaseTest", out_results);
}

/* Makes each input a loop variable, whose Merge is an argument of `test`. */
static kiln_error *enter_loop(expansion *e, instance *test) {
    kiln_tf_node *start;
    KILN_TRY(add_start(e, &start));
    for (size_t i = 0; i < e->call->inputs.count; i++) {
        kiln_tf_tensor enter, merge;
        KILN_TRY(apply(e, "Enter", e->call->inputs.at[i], none, &enter));
        enter.node->frame = e->call->name;
        KILN_TRY_PUSH(&e->graph->arena, &enter.node->controls, start);
        KILN_TRY(apply(e, "Merge", enter, none, &merge));
        KILN_TRY_PUSH(&e->scratch, &test->arguments, merge);
    }
    if (!test->arguments.count) return kiln_tf_damaged("it");
    test->pivot = test->arguments.at[0].node;
    return NULL;
}

static kiln_error *lower_while(expansion *e, kiln_tf_tensors *out_results) {
    instance test = {function_attr(e->call, "cond"), "cond"};
    KILN_TRY(enter_loop(e, &test));
    KILN_TRY(instantiate(e, &test));
    if (test.results.count != 1) return kiln_tf_damaged("its condition");
    kiln_tf_tensor go_on;
    KILN_TRY(apply(e, "ToBool", test.results.at[0], none, &go_on));
    KILN_TRY(apply(e, "LoopCond", go_on, none, &go_on));

    instance body = {function_attr(e->call, "body"), "body", .pivot = test.pivot};
    for (size_t i = 0; i < test.arguments.count; i++) {
        kiln_tf_tensor gate, exit;
        KILN_TRY(apply(e, "Switch", test.arguments.at[i], go_on, &gate));
        KILN_TRY_PUSH(&e->scratch, &body.arguments, (kiln_tf_tensor){gate.node, 1});
        KILN_TRY(apply(e, "Exit", gate, none, &exit));
        KILN_TRY_PUSH(&e->graph->arena, out_results, exit);
    }
    KILN_TRY(instantiate(e, &body));
    if (body.results.count != test.arguments.count) return kiln_tf_damaged("its body");
    for (size_t i = 0; i < body.results.count; i++) {
        kiln_tf_tensor next;
        KILN_TRY(apply(e, "NextIteration", body.results.at[i], none, &next));
        KILN_TRY_PUSH(&e->graph->arena, &test.arguments.at[i].node->inputs, next);
    }
    return NULL;
}

static bool is_either(const kiln_tf_node *node, const char *op, const char *other_op) {
    return kiln_tf_is(node, op) || kiln_tf_is(node, other_op);
}

/* TF-TRT keeps what an engine replaced as a function, which three generations name in three ways.
 */
static kiln_error *inline_native_segment(expansion *e, kiln_tf_tensors *out_results) {
    const kiln_tf_node *node = e->call;
    kiln_bytes name = function_attr(node, "segment_func");
    if (!name.size) name = kiln_tf_attr(node->proto, "segment_funcdef_name", KILN_TF_ATTR_STRING);
    if (!name.size) {
        const char *usual = kiln_arena_printf(&e->scratch, "%s_native_segment", node->name);
        if (!usual) return kiln_out_of_memory();
        name = (kiln_bytes){(const uint8_t *)usual, strlen(usual)};
    }
    if (kiln_map_get(&e->graph->functions, name.data, name.size)) {
        return inline_call(e, name, out_results);
    }
    return kiln_errorf(
        KILN_INVALID_MODEL,
        "TF-TRT converted this graph and kept no '_native_segment' function, and only "
        "TensorRT reads its engines; the original model is needed");
}

static kiln_error *expand(expansion *e) {
    kiln_tf_node *node = e->call;
    kiln_bytes op = {(const uint8_t *)node->op, strlen(node->op)};
    kiln_tf_tensors results = {0};
    if (is_either(node, "PartitionedCall", "StatefulPartitionedCall")) {
        KILN_TRY(inline_call(e, function_attr(node, "f"), &results));
    } else if (is_either(node, "If", "StatelessIf")) {
        KILN_TRY(lower_if(e, &results));
    } else if (is_either(node, "Case", "StatelessCase")) {
        KILN_TRY(lower_case(e, &results));
    } else if (is_either(node, "While", "StatelessWhile")) {
        KILN_TRY(lower_while(e, &results));
    } else if (kiln_tf_is(node, "TRTEngineOp")) {
        KILN_TRY(inline_native_segment(e, &results));
    } else if (kiln_tf_is(node, "KilnEngineOp")) {
        return kiln_errorf(KILN_INVALID_MODEL, "this graph was converted for Kiln already, and "
                                               "runs in TensorFlow; the original model is needed");
    } else if (!node->rule && kiln_map_get(&e->graph->functions, op.data, op.size)) {
        KILN_TRY(inline_call(e, op, &results));
    } else {
        return NULL;
    }
    node->inputs = results;
    node->role = KILN_TF_IDENTITY_N;
    return NULL;
}

kiln_error *kiln_tf_expand_call(kiln_tf_graph *graph, kiln_tf_node *node) {
    if (node->fault) return NULL;
    expansion e = {graph, node};
    kiln_error *error = expand(&e);
    kiln_arena_free(&e.scratch);
    kiln_status status = kiln_error_status(error);
    if (!error || status == KILN_OUT_OF_MEMORY || status == KILN_LIMIT_EXCEEDED) return error;
    node->fault = kiln_arena_printf(&graph->arena, "%s", kiln_error_message(error));
    kiln_error_free(error);
    return node->fault ? NULL : kiln_out_of_memory();
}
