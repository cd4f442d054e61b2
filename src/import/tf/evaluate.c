/* Emitting nodes on demand, so that a branch which a constant rules out is never looked at. A work
 * list follows the graph's depth; only nested branches and loops recurse. */
#include <string.h>

#include "import/tf/importer.h"
#include "import/tf/rules/rules.h"

/* A node asks for its predicate and then for the rest. Asking again means a cycle. */
enum { MAX_VISITS = 2 };

static kiln_error *set_values(kiln_tf_importer *im, kiln_tf_node *node, kiln_value **values,
                              int count) {
    if (!values) return kiln_out_of_memory();
    node->is.values = values;
    node->is.value_count = count;
    node->is.was_emitted = true;
    KILN_TRY_PUSH(im->arena, &im->emitted, node);
    return NULL;
}

static kiln_error *bind_pair(kiln_tf_importer *im, kiln_tf_node *node, kiln_value *first,
                             kiln_value *second) {
    kiln_value *pair[] = {first, second};
    return set_values(im, node, kiln_arena_copy(im->arena, pair, sizeof pair), 2);
}

kiln_error *kiln_tf_bind(kiln_tf_importer *im, kiln_tf_node *node, kiln_value *value) {
    return bind_pair(im, node, value, NULL);
}

void kiln_tf_forget(kiln_tf_importer *im, size_t count) {
    while (im->emitted.count > count) {
        kiln_tf_node *node = im->emitted.at[--im->emitted.count];
        bool is_stored = node->role == KILN_TF_CONSTANT || node->role == KILN_TF_VARIABLE;
        bool lasts = is_stored && node->is.values && kiln_is_constant(node->is.values[0]);
        if (!lasts) node->is.values = NULL;
    }
}

static kiln_error *value_of(kiln_tf_tensor tensor, kiln_value **out_value) {
    tensor = kiln_tf_forwarded(tensor);
    kiln_tf_node *node = tensor.node;
    node->is.is_read = true;
    *out_value = kiln_tf_known_value(tensor);
    if (*out_value) return NULL;
    return kiln_errorf(KILN_UNSUPPORTED, "node '%s' (%s) has no output %d that Kiln computes",
                       node->name, node->op, tensor.index);
}

kiln_value *kiln_tf_emit_predicate(kiln_builder *b, kiln_value *value) {
    return kiln_emit_reshape(b, kiln_emit_cast(b, value, KILN_BOOL), NULL, 0);
}

/* ---- What a node waits for. ---- */

static kiln_error *require(kiln_tf_importer *im, kiln_tf_tensor tensor) {
    kiln_tf_node *node = tensor.node ? kiln_tf_forwarded(tensor).node : NULL;
    if (node && !node->is.values) KILN_TRY_PUSH(im->arena, &im->pending, node);
    return NULL;
}

/* Requires all that `ends` and the nodes behind them in `scope` read from outside it. */
static kiln_error *require_captures(kiln_tf_importer *im, const kiln_tf_scope *scope,
                                    const kiln_tf_nodes *ends) {
    uint32_t walk = ++im->walk_count;
    kiln_tf_nodes work = {0};
    for (size_t i = 0; i < ends->count; i++) KILN_TRY_PUSH(im->arena, &work, ends->at[i]);
    while (work.count) {
        const kiln_tf_node *node = work.at[--work.count];
        kiln_tf_tensor input;
        for (size_t i = 0; kiln_tf_dependency(node, i, &input); i++) {
            if (!input.node || input.node->is.walk == walk) continue;
            input.node->is.walk = walk;
            if (kiln_tf_scope_encloses(scope, input.node->is.scope)) {
                KILN_TRY_PUSH(im->arena, &work, input.node);
            } else {
                KILN_TRY(require(im, input));
            }
        }
    }
    return NULL;
}

/* Which of a Merge's two inputs is the one for `side`. */
static int input_on(const kiln_tf_node *merge, const kiln_tf_scope *side) {
    return kiln_tf_scope_of(merge->inputs.at[1]) == side ||
           kiln_tf_scope_of(merge->inputs.at[0]) == side->other_side;
}

/* The side of a Merge that its predicate, which has a value, always takes; or NULL. */
static kiln_tf_scope *constant_side(const kiln_tf_node *merge) {
    kiln_tf_scope *branch = merge->is.branch;
    double truth;
    if (!kiln_constant_scalar(kiln_tf_known_value(branch->predicate), &truth)) return NULL;
    return truth != 0 ? branch : branch->other_side;
}

static kiln_error *require_for_merge(kiln_tf_importer *im, kiln_tf_node *merge) {
    const kiln_tf_scope *branch = merge->is.branch;
    if (!branch->predicate.node->is.values) return require(im, branch->predicate);
    const kiln_tf_scope *side = constant_side(merge);
    if (side) return require(im, merge->inputs.at[input_on(merge, side)]);
    return require_captures(im, branch, &kiln_tf_leader(merge)->is.group);
}

static kiln_error *require_inputs(kiln_tf_importer *im, kiln_tf_node *node) {
    if (node->is.is_tangled || kiln_tf_merge_input(node, KILN_TF_NEXT_ITERATION).node) {
        return kiln_errorf(KILN_UNSUPPORTED,
                           "its control flow is not of a form that tf.cond or tf.while_loop makes");
    }
    if (node->role == KILN_TF_EXIT) {
        const kiln_tf_scope *loop = node->inputs.at[0].node->is.scope;
        return require_captures(im, loop, &loop->exits);
    }
    if (node->role == KILN_TF_MERGE && node->is.branch) return require_for_merge(im, node);
    if (node->role == KILN_TF_SWITCH) return require(im, node->inputs.at[0]);
    if (!node->rule) return NULL;
    /* The last is pushed first, so that nodes come out in the order of the inputs. */
    kiln_tf_tensor input;
    for (size_t i = node->inputs.count; i-- > 0 && kiln_tf_dependency(node, i, &input);) {
        KILN_TRY(require(im, input));
    }
    return NULL;
}

/* ---- Conditions. ---- */

typedef struct branch_emitter {
    kiln_tf_importer *im;
    const kiln_tf_nodes *merges;
    const kiln_tf_scope *side;
} branch_emitter;

static kiln_error *emit_branch(kiln_builder *b, void *user, kiln_value *const *params,
                               kiln_value **out_results) {
    (void)b, (void)params;
    const branch_emitter *branch = user;
    size_t emitted_count = branch->im->emitted.count;
    kiln_error *error = NULL;
    for (size_t i = 0; !error && i < branch->merges->count; i++) {
        const kiln_tf_node *merge = branch->merges->at[i];
        error = kiln_tf_evaluate(branch->im, merge->inputs.at[input_on(merge, branch->side)],
                                 &out_results[i]);
    }
    kiln_tf_forget(branch->im, emitted_count);
    return error;
}

/* A Merge's second output tells which input it took. */
static kiln_error *bind_merge(kiln_tf_importer *im, kiln_tf_node *merge, kiln_value *value,
                              kiln_value *predicate) {
    kiln_builder *b = &im->builder;
    if (input_on(merge, merge->is.branch) == 0)
        predicate = kiln_emit_unary(b, KILN_FN_NOT, predicate);
    return bind_pair(im, merge, value, kiln_emit_cast(b, predicate, KILN_I32));
}

static kiln_error *emit_condition(kiln_tf_importer *im, kiln_tf_node *merge) {
    kiln_builder *b = &im->builder;
    kiln_tf_scope *side = constant_side(merge), *branch = merge->is.branch;
    kiln_value *predicate, *value;
    KILN_TRY(value_of(branch->predicate, &predicate));
    predicate = kiln_tf_emit_predicate(b, predicate);
    if (side) {
        side->is_dead = false;
        side->other_side->is_dead = true;
        KILN_TRY(value_of(merge->inputs.at[input_on(merge, side)], &value));
        return bind_merge(im, merge, value, predicate);
    }
    const kiln_tf_nodes *merges = &kiln_tf_leader(merge)->is.group;
    kiln_value **results = KILN_NEW(im->arena, kiln_value *, merges->count);
    if (!results) return kiln_out_of_memory();
    branch->is_dead = branch->other_side->is_dead = false;
    branch_emitter sides[] = {{im, merges, branch}, {im, merges, branch->other_side}};
    kiln_emit_if(b, predicate, emit_branch, &sides[0], &sides[1], (int)merges->count, results);
    for (size_t i = 0; i < merges->count; i++)
        KILN_TRY(bind_merge(im, merges->at[i], results[i], predicate));
    return NULL;
}

/* ---- Other nodes. ---- */

static kiln_error *apply_rule(kiln_tf_importer *im, kiln_tf_node *node) {
    kiln_tf_call call = {im, &im->builder, node, .variant = node->rule->variant,
                         .count = (int)node->inputs.count};
    call.in = KILN_NEW(im->arena, kiln_value *, node->inputs.count);
    if (!call.in) return kiln_out_of_memory();
    for (int i = 0; i < call.count; i++) {
        KILN_TRY(value_of(node->inputs.at[i], &call.in[i]));
        if (call.in[i]->type.is_list && !node->rule->takes_lists) {
            return kiln_errorf(KILN_UNSUPPORTED, "its input %d is a list of tensors", i);
        }
    }
    kiln_value *first = node->rule->emit(&call);
    if (call.b->error) return NULL;
    if (!kiln_value_label(first, node->name)) return kiln_out_of_memory();
    if (!call.out_count) return kiln_tf_bind(im, node, first);
    call.out[0] = first;
    return set_values(im, node, call.out, call.out_count);
}

static kiln_error *emit_node(kiln_tf_importer *im, kiln_tf_node *node) {
    kiln_builder *b = &im->builder;
    if (node->role == KILN_TF_IDENTITY_N) return kiln_tf_bind(im, node, NULL);
    if (!node->rule) {
        im->met_unsupported = true;
        return kiln_errorf(KILN_UNSUPPORTED, "Kiln does not support this operator");
    }
    if (node->role == KILN_TF_EXIT) return kiln_tf_emit_loop(im, node->inputs.at[0].node->is.scope);
    if (node->role == KILN_TF_MERGE && node->is.branch) return emit_condition(im, node);
    if (node->role == KILN_TF_VARIABLE)
        return kiln_tf_bind(im, node, kiln_tf_emit_variable(im, node));
    if (node->role == KILN_TF_CONSTANT) {
        kiln_bytes tensor = kiln_tf_attr(node->proto, "value", KILN_TF_ATTR_TENSOR);
        return kiln_tf_bind(im, node, kiln_tf_emit_tensor(b, tensor, im->is_mapped));
    }
    if (node->rule->emit) return apply_rule(im, node);
    if (node->rule->input_count == 0)
        return kiln_errorf(KILN_INVALID_ARGUMENT, "it gives no tensor");
    kiln_value *value;
    KILN_TRY(value_of(node->inputs.at[0], &value));
    return bind_pair(im, node, value, node->role == KILN_TF_SWITCH ? value : NULL);
}

static kiln_error *step(kiln_tf_importer *im, kiln_tf_node *node) {
    size_t waiting = im->pending.count;
    KILN_TRY(require_inputs(im, node));
    if (im->pending.count > waiting) {
        if (++node->is.visits <= MAX_VISITS) return NULL;
        return kiln_errorf(KILN_UNSUPPORTED, "its branch or loop depends on its own result");
    }
    kiln_builder *b = &im->builder;
    const char *outer_name = b->name;
    kiln_builder_set_name(b, node->name, strlen(node->name));
    kiln_builder_fail(b, emit_node(im, node));
    b->name = outer_name;
    if (b->error) node->is.values = NULL;
    return kiln_builder_take_error(b);
}

kiln_error *kiln_tf_evaluate(kiln_tf_importer *im, kiln_tf_tensor tensor, kiln_value **out_value) {
    KILN_TRY(kiln_builder_take_error(&im->builder));
    KILN_TRY(kiln_check_nesting(&im->request->limits, im->depth / 2));
    im->depth++;
    size_t base = im->pending.count;
    kiln_error *error = require(im, tensor);
    while (im->pending.count > base) {
        kiln_tf_node *node = im->pending.at[im->pending.count - 1];
        if (error || node->is.values) {
            node->is.visits = 0;
            im->pending.count--;
        } else if (node->is.input_error) {
            error = kiln_errorf(kiln_error_status(node->is.input_error), "%s",
                                kiln_error_message(node->is.input_error));
        } else {
            error = kiln_error_note(step(im, node), "node '%s' (%s)", node->name, node->op);
        }
    }
    im->depth--;
    return error ? error : value_of(tensor, out_value);
}
