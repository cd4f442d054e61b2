/* Yield, If and Loop, and the types that flow through their regions. */
#include <stdlib.h>

#include "ir/infer.h"

const kiln_op_def kiln_op_yield = {
    .id = KILN_OP_YIELD, .name = "Yield", .inputs = {.max = KILN_ANY_COUNT}};
const kiln_op_def kiln_op_if = {.id = KILN_OP_IF, .name = "If", .inputs = {.min = 1, .max = 1}};
const kiln_op_def kiln_op_loop = {
    .id = KILN_OP_LOOP, .name = "Loop", .inputs = {.max = KILN_ANY_COUNT, .fixed = 2}};

/* Each level of nesting multiplies the passes over the innermost body, so those of one loop are
 * bounded, and so are those of all the loops inside an outermost one. */
enum { MOST_GRADUAL_PASSES = 4, MOST_NESTED_PASSES = 1 << 13 };

static kiln_error *check_scalar(const kiln_value *value, kiln_dtype dtype, const char *what) {
    if (!value || (value->type.dtype == dtype && !value->type.rank && !value->type.is_list)) {
        return NULL;
    }
    return kiln_errorf(KILN_INVALID_MODEL, "its %s is %s, but must be %s[]", what,
                       kiln_type_label(&value->type).text, kiln_dtype_name(dtype));
}

static bool is_defined_in(const kiln_symbol *symbol, void *region) {
    return kiln_region_contains(region, symbol->origin->region);
}

/* The type of a region's result, as the code around the region can know it. */
static kiln_type result_type(kiln_region *region, int index) {
    kiln_type type = region->last->inputs[index]->type;
    for (int i = 0; i < type.rank; i++) {
        if (kiln_dim_any_symbol(type.dims[i], is_defined_in, region)) {
            type.dims[i] = kiln_dim_unknown();
        }
    }
    return type;
}

kiln_error *kiln_if_join_branches(kiln_node *node) {
    KILN_TRY(check_scalar(node->inputs[0], KILN_BOOL, "condition"));
    for (int i = 0; i < node->output_count; i++) {
        kiln_type first = result_type(node->regions[0], i);
        kiln_type second = result_type(node->regions[1], i), joined;
        KILN_TRY_NOTE(kiln_type_join(&first, &second, &joined), "result %d of its branches", i);
        kiln_value_set_type(node->outputs[i], &joined);
    }
    return NULL;
}

void kiln_loop_type_params(kiln_region *body, const kiln_type *carried) {
    body->params.at[0]->type = (kiln_type){.dtype = KILN_I64};
    for (size_t i = 1; i < body->params.count; i++) {
        kiln_value_set_type(body->params.at[i], &carried[i - 1]);
    }
}

static kiln_error *widen(kiln_region *body, kiln_type *carried, int count, bool *out_changed) {
    KILN_TRY(check_scalar(body->last->inputs[0], KILN_BOOL, "body's condition"));
    for (int i = 0; i < count; i++) {
        kiln_type yielded = result_type(body, i + 1), joined;
        KILN_TRY_NOTE(kiln_type_join(&carried[i], &yielded, &joined), "carried value %d", i);
        *out_changed |= joined.rank != carried[i].rank;
        for (int axis = 0; axis < carried[i].rank; axis++) {
            *out_changed |= joined.dims[axis].expr != carried[i].dims[axis].expr;
        }
        carried[i] = joined;
    }
    return NULL;
}

/* With `spares_shapes`, small integer tensors keep their sizes: Reshape and its kin need them. */
static void open_sizes(kiln_type *carried, int count, bool spares_shapes) {
    for (int i = 0; i < count; i++) {
        if (spares_shapes && kiln_type_tracks_contents(&carried[i])) continue;
        for (int axis = 0; axis < carried[i].rank; axis++) {
            carried[i].dims[axis] = kiln_dim_unknown();
        }
    }
}

static kiln_error *settle(kiln_node *node, kiln_loop_pass_fn *pass, void *user, kiln_type *carried,
                          bool starts_open) {
    int count = node->output_count;
    for (int i = 0; i < count; i++) {
        carried[i] = node->inputs[i + 2]->type;
        carried[i].contents = NULL;
    }
    if (starts_open) open_sizes(carried, count, true);
    bool changed = true;
    for (int passes = 0; changed; passes++) {
        if (passes >= MOST_GRADUAL_PASSES)
            open_sizes(carried, count, passes == MOST_GRADUAL_PASSES);
        if (passes > 2 * MOST_GRADUAL_PASSES) {
            return kiln_errorf(KILN_UNSUPPORTED, "the ranks of its lists do not settle");
        }
        if (++node->parent->graph->loop_passes > MOST_NESTED_PASSES) {
            return kiln_errorf(KILN_UNSUPPORTED,
                               "too many nested loops change the sizes of what they carry");
        }
        kiln_region *body;
        changed = false;
        KILN_TRY(pass(user, carried, &body));
        KILN_TRY(widen(body, carried, count, &changed));
    }
    for (int i = 0; i < count; i++) kiln_value_set_type(node->outputs[i], &carried[i]);
    return NULL;
}

kiln_error *kiln_loop_settle(kiln_node *node, kiln_loop_pass_fn *pass, void *user) {
    KILN_TRY(check_scalar(node->inputs[0], KILN_I64, "trip limit"));
    KILN_TRY(check_scalar(node->inputs[1], KILN_BOOL, "condition"));
    kiln_type *carried = calloc((size_t)node->output_count + 1, sizeof *carried);
    if (!carried) return kiln_out_of_memory();
    kiln_graph *graph = node->parent->graph;
    if (!graph->loops_settling++) graph->loop_passes = 0;
    kiln_error *error = settle(node, pass, user, carried, false);
    /* The initial sizes may be ones at which a part of the body never runs. */
    kiln_status status = kiln_error_status(error);
    if (error && status != KILN_OUT_OF_MEMORY && status != KILN_LIMIT_EXCEEDED) {
        kiln_error *second = settle(node, pass, user, carried, true);
        kiln_error_free(second ? second : error);
        if (!second) error = NULL;
    }
    graph->loops_settling--;
    free(carried);
    return error;
}
