/* Emitting If and Loop. */
#include <stdlib.h>

#include "ir/builder.h"
#include "ir/infer.h"

static kiln_error *add_region(kiln_node *owner, int index) {
    KILN_TRY(kiln_check_nesting(&owner->parent->graph->limits, owner->parent->depth + 1));
    kiln_region *region = kiln_region_create(owner->parent->graph, owner->parent);
    if (!region) return kiln_out_of_memory();
    region->owner = owner;
    owner->regions[index] = region;
    owner->region_count = index + 1;
    return NULL;
}

static kiln_error *yield(kiln_region *region, kiln_value *const *results, int count) {
    kiln_node *node = kiln_node_create(region, NULL, &kiln_op_yield, NULL, results, count, 0, "");
    return node ? kiln_node_check_inputs(node) : kiln_out_of_memory();
}

/* Callers keep one builder for a whole model, so it is that one which is pointed at the region. */
static kiln_error *fill_region(kiln_builder *b, kiln_region *region, kiln_region_fn *emit,
                               void *user, int result_count) {
    kiln_value **results = calloc((size_t)result_count + 1, sizeof(kiln_value *));
    if (!results) return kiln_out_of_memory();
    kiln_builder outside = *b;
    b->region = region;
    b->position = NULL;
    kiln_error *error = emit(b, user, region->params.at, results);
    kiln_builder_fail(b, error);
    error = kiln_builder_take_error(b);
    *b = outside;
    if (!error) error = yield(region, results, result_count);
    free(results);
    return error;
}

/* The node is made first, to own its regions. A region's function may have emitted values for it
 * to capture into the region around it, so the node then moves behind those. */
static void finish(kiln_builder *b, kiln_node *node, kiln_error *error, int count,
                   kiln_value **out_values) {
    kiln_builder_fail(b, error);
    if (node && b->error) kiln_node_remove(node);
    while (node && !b->error && node->next != b->position) kiln_node_move_before(node->next, node);
    for (int i = 0; i < count; i++) {
        out_values[i] = node && !b->error ? node->outputs[i] : b->graph->placeholder;
    }
}

static kiln_error *fill_if(kiln_builder *b, kiln_node *node, kiln_region_fn *emit_branch,
                           void *const *users) {
    if (!node) return kiln_out_of_memory();
    KILN_TRY(kiln_node_check_inputs(node));
    for (int i = 0; i < 2; i++) {
        KILN_TRY(add_region(node, i));
        KILN_TRY(fill_region(b, node->regions[i], emit_branch, users[i], node->output_count));
    }
    return kiln_if_join_branches(node);
}

void kiln_emit_if(kiln_builder *b, kiln_value *condition, kiln_region_fn *emit_branch,
                  void *then_user, void *else_user, int result_count, kiln_value **out_values) {
    double truth;
    kiln_node *node = NULL;
    kiln_error *error = NULL;
    if (!b->error && kiln_constant_scalar(condition, &truth)) {
        const char *name = b->name;
        error = emit_branch(b, truth != 0 ? then_user : else_user, NULL, out_values);
        b->name = name;
        if (!error && !b->error) return;
    } else if (!b->error) {
        node = kiln_node_create(b->region, b->position, &kiln_op_if, NULL, &condition, 1,
                                result_count, b->name);
        error = fill_if(b, node, emit_branch, (void *[]){then_user, else_user});
    }
    finish(b, node, error, result_count, out_values);
}

typedef struct loop_emitter {
    kiln_builder *b;
    kiln_node *node;
    kiln_region_fn *emit_body;
    void *user;
} loop_emitter;

static kiln_error *emit_loop_body(void *user, const kiln_type *carried, kiln_region **out_body) {
    const loop_emitter *loop = user;
    kiln_node *node = loop->node;
    if (node->region_count) kiln_region_clear(node->regions[0]);
    KILN_TRY(add_region(node, 0));
    kiln_region *body = *out_body = node->regions[0];
    for (int i = 0; i <= node->output_count; i++) {
        if (!kiln_region_add_param(body)) return kiln_out_of_memory();
    }
    kiln_loop_type_params(body, carried);
    return fill_region(loop->b, body, loop->emit_body, loop->user, node->output_count + 1);
}

static kiln_node *create_loop(kiln_builder *b, kiln_value *trip_limit, kiln_value *condition,
                              kiln_value *const *initial, int count) {
    kiln_value **inputs = calloc((size_t)count + 2, sizeof(kiln_value *));
    if (!inputs) return NULL;
    inputs[0] = trip_limit;
    inputs[1] = condition;
    for (int i = 0; i < count; i++) inputs[i + 2] = initial[i];
    kiln_node *node = kiln_node_create(b->region, b->position, &kiln_op_loop, NULL, inputs,
                                       count + 2, count, b->name);
    free(inputs);
    return node;
}

void kiln_emit_loop(kiln_builder *b, kiln_value *trip_limit, kiln_value *condition,
                    kiln_value *const *initial, int carried_count, kiln_region_fn *emit_body,
                    void *user, kiln_value **out_values) {
    loop_emitter loop = {b, NULL, emit_body, user};
    kiln_error *error = NULL;
    if (!b->error) {
        loop.node = create_loop(b, trip_limit, condition, initial, carried_count);
        error = loop.node ? kiln_node_check_inputs(loop.node) : kiln_out_of_memory();
        if (!error) error = kiln_loop_settle(loop.node, emit_loop_body, &loop);
    }
    finish(b, loop.node, error, carried_count, out_values);
}
