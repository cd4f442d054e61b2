/* Raising one frame of Enter, Merge, Switch, NextIteration and Exit nodes to a Loop.
 *
 * A variable that the body passes on unchanged becomes a capture. One that counts up by 1 is worked
 * out from the iteration, and a test "counter < limit" becomes the trip limit. So the loops of
 * map_fn and of recurrent layers have no condition left to compute. */
#include "import/tf/importer.h"
#include "ops/emit.h"

typedef struct variable {
    kiln_tf_node *merge;
    kiln_tf_tensor next;
    kiln_value *initial;
    bool is_invariant, is_counter;
    int slot; /* Among the carried values, or -1. */
} variable;

typedef struct loop_emitter {
    kiln_tf_importer *im;
    kiln_tf_scope *scope;
    variable *variables;
    size_t count;
    kiln_map by_merge;
    KILN_VEC(kiln_value *) carried;
    kiln_tf_tensors tests; /* What is left of the condition: all must hold. */
    kiln_value *trip_limit;
} loop_emitter;

static variable *variable_of(const loop_emitter *loop, kiln_tf_tensor tensor) {
    kiln_tf_tensor origin = kiln_tf_origin(tensor);
    return origin.index ? NULL : kiln_map_get(&loop->by_merge, &origin.node->id, sizeof(size_t));
}

/* Gives the tensor's value if it is plainly the same in every iteration, else NULL. */
static kiln_error *invariant_value(loop_emitter *loop, kiln_tf_tensor tensor,
                                   kiln_value **out_value) {
    const variable *v = variable_of(loop, tensor);
    kiln_tf_tensor origin = kiln_tf_origin(tensor);
    *out_value = v && v->is_invariant ? v->initial : NULL;
    if (origin.node->role != KILN_TF_CONSTANT &&
        kiln_tf_scope_contains(loop->scope, origin.node->is.scope))
        return NULL;
    return kiln_tf_evaluate(loop->im, origin, out_value);
}

static kiln_error *read_variables(loop_emitter *loop) {
    kiln_arena *arena = loop->im->arena;
    loop->count = loop->scope->merges.count;
    loop->variables = KILN_NEW(arena, variable, loop->count);
    if (!loop->variables) return kiln_out_of_memory();
    for (size_t i = 0; i < loop->count; i++) {
        variable *v = &loop->variables[i];
        v->merge = loop->scope->merges.at[i];
        v->next = kiln_tf_merge_input(v->merge, KILN_TF_NEXT_ITERATION).node->inputs.at[0];
        v->is_invariant = kiln_tf_origin(v->next).node == v->merge;
        v->slot = -1;
        const kiln_tf_node *enter = kiln_tf_merge_input(v->merge, KILN_TF_ENTER).node;
        KILN_TRY(kiln_tf_evaluate(loop->im, enter->inputs.at[0], &v->initial));
        KILN_TRY(kiln_map_put(arena, &loop->by_merge, &v->merge->id, sizeof(size_t), v));
    }
    return NULL;
}

static bool is_index(const kiln_value *value) {
    return value && !value->type.is_list && value->type.rank == 0 &&
           (value->type.dtype == KILN_I32 || value->type.dtype == KILN_I64);
}

static kiln_error *find_counter(loop_emitter *loop, variable *v) {
    const kiln_tf_node *sum = kiln_tf_origin(v->next).node;
    if (!is_index(v->initial) || (!kiln_tf_is(sum, "Add") && !kiln_tf_is(sum, "AddV2")))
        return NULL;
    for (int side = 0; side < 2 && !v->is_counter; side++) {
        if (variable_of(loop, sum->inputs.at[side]) != v) continue;
        kiln_value *step;
        double amount;
        KILN_TRY(invariant_value(loop, sum->inputs.at[1 - side], &step));
        v->is_counter = is_index(step) && kiln_constant_scalar(step, &amount) && amount == 1;
    }
    return NULL;
}

/* Takes a test as a trip limit if it is one, and otherwise keeps it. */
static kiln_error *add_test(loop_emitter *loop, kiln_tf_tensor test) {
    kiln_builder *b = &loop->im->builder;
    const kiln_tf_node *less = kiln_tf_origin(test).node;
    const variable *v = kiln_tf_is(less, "Less") ? variable_of(loop, less->inputs.at[0]) : NULL;
    kiln_value *end = NULL;
    if (v && v->is_counter) KILN_TRY(invariant_value(loop, less->inputs.at[1], &end));
    if (!is_index(end)) {
        KILN_TRY_PUSH(loop->im->arena, &loop->tests, test);
        return NULL;
    }
    kiln_value *trips = kiln_emit_cast(b, end, KILN_I64);
    double start;
    if (!kiln_constant_scalar(v->initial, &start) || start != 0) {
        trips = kiln_emit_binary(b, KILN_FN_SUB, trips, kiln_emit_cast(b, v->initial, KILN_I64));
    }
    loop->trip_limit =
        loop->trip_limit ? kiln_emit_binary(b, KILN_FN_MIN, loop->trip_limit, trips) : trips;
    return NULL;
}

static kiln_error *split_condition(loop_emitter *loop) {
    enum { MAX_PARTS = 32 };
    kiln_tf_tensor parts[MAX_PARTS] = {loop->scope->predicate};
    const kiln_tf_node *first = kiln_tf_origin(parts[0]).node;
    int count = 1;
    if (kiln_tf_is(first, "ToBool") && !first->proto.data) parts[0] = first->inputs.at[0];
    for (int i = 0; i < count; i++) {
        const kiln_tf_node *node = kiln_tf_origin(parts[i]).node;
        if (kiln_tf_is(node, "LogicalAnd") && count + 2 <= MAX_PARTS) {
            parts[count++] = node->inputs.at[0];
            parts[count++] = node->inputs.at[1];
        } else {
            KILN_TRY(add_test(loop, parts[i]));
        }
    }
    return NULL;
}

/* Gives the variables their values for one iteration: the first if `iteration` is NULL. */
static kiln_error *bind_variables(const loop_emitter *loop, kiln_value *iteration,
                                  kiln_value *const *carried) {
    kiln_builder *b = &loop->im->builder;
    for (size_t i = 0; i < loop->count; i++) {
        const variable *v = &loop->variables[i];
        kiln_value *value = v->slot >= 0 ? carried[v->slot] : v->initial;
        if (v->is_counter && iteration) {
            double start;
            value = kiln_emit_cast(b, iteration, v->initial->type.dtype);
            if (!kiln_constant_scalar(v->initial, &start) || start != 0) {
                value = kiln_emit_binary(b, KILN_FN_ADD, value, v->initial);
            }
        }
        KILN_TRY(kiln_tf_bind(loop->im, v->merge, value));
    }
    return NULL;
}

/* Whether to run the iteration that starts with these values. NULL if nothing is left to test. */
static kiln_error *emit_tests(const loop_emitter *loop, kiln_value *iteration,
                              kiln_value *const *carried, kiln_value **out_go_on) {
    kiln_builder *b = &loop->im->builder;
    *out_go_on = NULL;
    if (!loop->tests.count) return NULL;
    size_t emitted_count = loop->im->emitted.count;
    if (iteration) iteration = kiln_emit_with_scalar(b, KILN_FN_ADD, iteration, 1);
    kiln_error *error = bind_variables(loop, iteration, carried);
    for (size_t i = 0; !error && i < loop->tests.count; i++) {
        kiln_value *test;
        error = kiln_tf_evaluate(loop->im, loop->tests.at[i], &test);
        if (error) break;
        test = kiln_tf_emit_predicate(b, test);
        *out_go_on = i ? kiln_emit_binary(b, KILN_FN_AND, *out_go_on, test) : test;
    }
    kiln_tf_forget(loop->im, emitted_count);
    return error;
}

static kiln_error *emit_body(kiln_builder *b, void *user, kiln_value *const *params,
                             kiln_value **out_results) {
    const loop_emitter *loop = user;
    size_t emitted_count = loop->im->emitted.count;
    kiln_error *error = bind_variables(loop, params[0], params + 1);
    for (size_t i = 0; !error && i < loop->count; i++) {
        const variable *v = &loop->variables[i];
        if (v->slot >= 0) error = kiln_tf_evaluate(loop->im, v->next, &out_results[1 + v->slot]);
    }
    kiln_tf_forget(loop->im, emitted_count);
    KILN_TRY(error);
    KILN_TRY(emit_tests(loop, params[0], out_results + 1, &out_results[0]));
    if (!out_results[0]) out_results[0] = kiln_emit_scalar(b, KILN_BOOL, 1);
    return NULL;
}

static kiln_error *carry(loop_emitter *loop, variable *v) {
    if (v->is_invariant || v->slot >= 0) return NULL;
    v->slot = (int)loop->carried.count;
    KILN_TRY_PUSH(loop->im->arena, &loop->carried, v->initial);
    return NULL;
}

static kiln_error *choose_carried(loop_emitter *loop) {
    for (size_t i = 0; i < loop->count; i++) {
        KILN_TRY(find_counter(loop, &loop->variables[i]));
        if (!loop->variables[i].is_counter) KILN_TRY(carry(loop, &loop->variables[i]));
    }
    for (size_t i = 0; i < loop->scope->exits.count; i++) {
        variable *v = variable_of(loop, loop->scope->exits.at[i]->inputs.at[0]);
        if (!v)
            return kiln_errorf(KILN_UNSUPPORTED, "what leaves the loop is none of its variables");
        KILN_TRY(carry(loop, v));
    }
    return NULL;
}

kiln_error *kiln_tf_emit_loop(kiln_tf_importer *im, kiln_tf_scope *scope) {
    loop_emitter loop = {im, scope};
    KILN_TRY(read_variables(&loop));
    KILN_TRY(choose_carried(&loop));
    KILN_TRY(split_condition(&loop));
    kiln_value *go_on, **results = KILN_NEW(im->arena, kiln_value *, loop.carried.count);
    if (!results) return kiln_out_of_memory();
    if (loop.carried.count) {
        KILN_TRY(emit_tests(&loop, NULL, loop.carried.at, &go_on));
        kiln_emit_loop(&im->builder, loop.trip_limit, go_on, loop.carried.at,
                       (int)loop.carried.count, emit_body, &loop, results);
    }
    for (size_t i = 0; i < scope->exits.count; i++) {
        const variable *v = variable_of(&loop, scope->exits.at[i]->inputs.at[0]);
        KILN_TRY(
            kiln_tf_bind(im, scope->exits.at[i], v->slot >= 0 ? results[v->slot] : v->initial));
    }
    return NULL;
}
