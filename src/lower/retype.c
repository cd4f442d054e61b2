#include "lower/retype.h"

#include <string.h>

#include "base/sets.h"
#include "ir/constant.h"
#include "ir/infer.h"
#include "lower/program.h"

static bool is_float_tensor(const kiln_value *value) {
    return value && !value->type.is_list && kiln_computes_as_f32(value->type.dtype);
}

static kiln_input_kind kind_in_product(const kiln_node *node, int index) {
    if (index > 1) return KILN_INPUT_FREE;
    if (!kiln_computes_as_f32(node->inputs[0]->type.dtype)) return KILN_INPUT_FIXED;
    return index == 1 && kiln_is_constant(node->inputs[1]) ? KILN_INPUT_WEIGHT : KILN_INPUT_FACTOR;
}

static kiln_input_kind tied_if(bool condition) {
    return condition ? KILN_INPUT_TIED : KILN_INPUT_FIXED;
}

kiln_input_kind kiln_input_kind_of(const kiln_node *node, int index) {
    if (!is_float_tensor(node->inputs[index])) return KILN_INPUT_FIXED;
    if (node->op->traits & KILN_TRAIT_SHAPES_ONLY) return KILN_INPUT_FREE;
    switch (node->op->id) {
    case KILN_OP_POINTWISE: return KILN_INPUT_FREE;
    case KILN_OP_CONV:
    case KILN_OP_CONV_TRANSPOSE:
    case KILN_OP_MATMUL: return kind_in_product(node, index);
    case KILN_OP_GATHER:
        if (kiln_is_constant(node->inputs[0])) return KILN_INPUT_WEIGHT;
        return tied_if(!((const kiln_gather_attrs *)node->attrs)->to);
    case KILN_OP_RNN:
        if (index == 1 && kiln_is_constant(node->inputs[1])) return KILN_INPUT_WEIGHT;
        return KILN_INPUT_FIXED;
    case KILN_OP_NORM: return index == 0 ? KILN_INPUT_TIED : KILN_INPUT_FREE;
    case KILN_OP_ATTENTION: return index < 3 ? KILN_INPUT_TIED : KILN_INPUT_FREE;
    case KILN_OP_CONCAT:
    case KILN_OP_PAD:
    case KILN_OP_SCATTER_ELEMENTS:
    case KILN_OP_SCATTER_ND: return KILN_INPUT_TIED;
    case KILN_OP_RESHAPE:
    case KILN_OP_TRANSPOSE:
    case KILN_OP_EXPAND:
    case KILN_OP_SLICE:
    case KILN_OP_GATHER_ELEMENTS:
    case KILN_OP_GATHER_ND:
    case KILN_OP_REDUCE:
    case KILN_OP_CUMULATE:
    case KILN_OP_SOFTMAX:
    case KILN_OP_POOL:
    case KILN_OP_RESIZE: return tied_if(index == 0);
    default: return KILN_INPUT_FIXED;
    }
}

bool kiln_output_is_free(const kiln_node *node) {
    if (node->op->id == KILN_OP_GATHER) return kiln_input_kind_of(node, 0) == KILN_INPUT_WEIGHT;
    return kiln_program_of(node) != NULL;
}

bool kiln_can_retype(const kiln_value *value) {
    const kiln_node *node = value->producer;
    if (!is_float_tensor(value) || !node) return is_float_tensor(value) && kiln_is_constant(value);
    return kiln_output_is_free(node) ||
           (node->input_count && kiln_input_kind_of(node, 0) == KILN_INPUT_TIED);
}

kiln_error *kiln_retyping_begin(const kiln_graph *graph, kiln_retyping *out) {
    *out = (kiln_retyping){0};
    out->sets = kiln_sets_create(&out->arena, graph->value_count);
    out->stored = KILN_NEW(&out->arena, kiln_dtype, graph->value_count);
    out->computed = KILN_NEW(&out->arena, kiln_dtype, graph->node_count);
    if (!out->sets || !out->stored || !out->computed) return kiln_out_of_memory();
    for (kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        KILN_TRY_PUSH(&out->arena, &out->nodes, node);
        for (int i = 0; i < node->input_count; i++) {
            const kiln_value *input = node->inputs[i];
            if (kiln_input_kind_of(node, i) != KILN_INPUT_TIED) continue;
            if (!input->producer || !kiln_can_retype(input)) continue;
            kiln_sets_join(out->sets, input->id, node->outputs[0]->id);
        }
    }
    return NULL;
}

typedef struct retyper {
    kiln_graph *graph;
    kiln_retyping *plan;
    /* By the ids of the values that existed at the start. */
    kiln_dtype *old_dtypes;
    kiln_value **converted; /* The latest copy in another type. */
} retyper;

static kiln_dtype stored_dtype(const retyper *r, const kiln_value *value) {
    kiln_dtype dtype = r->plan->stored[kiln_sets_find(r->plan->sets, value->id)];
    return dtype ? dtype : r->old_dtypes[value->id];
}

static kiln_error *convert_constant(kiln_graph *graph, const kiln_value *constant, kiln_dtype to,
                                    kiln_value **out_value) {
    kiln_view from = kiln_constant_view(constant), view = from;
    int64_t count = (int64_t)(constant->weight->size / kiln_dtype_size(from.dtype));
    view.dtype = to;
    view.data = kiln_aligned_alloc((size_t)count * kiln_dtype_size(to));
    if (!view.data) return kiln_out_of_memory();
    if (from.dtype == KILN_F32 && to == KILN_F16) {
        const float *source = from.data;
        for (int64_t i = 0; i < count; i++) ((uint16_t *)view.data)[i] = kiln_f32_to_f16(source[i]);
    } else {
        for (int64_t i = 0; i < count; i++) {
            kiln_store_float(to, view.data, i, kiln_load_float(from.dtype, from.data, i));
        }
    }
    return kiln_graph_constant(graph, &view, constant->packing, KILN_TAKE, out_value);
}

/* The cast goes right after the definition, where every user can see it. */
static kiln_error *add_cast(kiln_value *value, kiln_dtype to, const kiln_node *user,
                            kiln_value **out_value) {
    kiln_graph *graph = user->parent->graph;
    kiln_region *region = kiln_is_constant(value) ? graph->main : value->region;
    kiln_instruction cast = {KILN_FN_CAST, to};
    void *attrs =
        kiln_attrs_copy(&graph->arena, &kiln_op_pointwise, &(kiln_pointwise_attrs){{1, 1, &cast}});
    kiln_node *position = value->producer ? value->producer->next : region->first;
    const char *name = value->producer ? value->producer->name : user->name;
    kiln_node *node =
        attrs ? kiln_node_create(region, position, &kiln_op_pointwise, attrs, &value, 1, 1, name)
              : NULL;
    if (!node) return kiln_out_of_memory();
    *out_value = node->outputs[0];
    node->outputs[0]->type.dtype = to;
    return NULL;
}

static kiln_dtype wanted_dtype(const retyper *r, const kiln_node *node, int index,
                               kiln_input_kind kind) {
    const kiln_value *input = node->inputs[index];
    kiln_dtype computed = r->plan->computed[node->id];
    switch (kind) {
    case KILN_INPUT_TIED: return stored_dtype(r, node->outputs[0]);
    case KILN_INPUT_FACTOR: return computed ? computed : r->old_dtypes[input->id];
    case KILN_INPUT_FIXED: return r->old_dtypes[input->id];
    default: return stored_dtype(r, input);
    }
}

/* A large weight that is stored in another type is cast at run time, not stored twice. */
static kiln_error *adapt_constant(retyper *r, kiln_node *node, int index, kiln_dtype wanted) {
    enum { MOST_ELEMENTS_STORED_TWICE = 4096 };
    kiln_value *old_value = node->inputs[index], *value = old_value;
    kiln_dtype stored = stored_dtype(r, old_value);
    if (stored == old_value->type.dtype ||
        kiln_type_count(&old_value->type) <= MOST_ELEMENTS_STORED_TWICE) {
        stored = wanted;
    }
    if (stored != old_value->type.dtype) {
        kiln_value **copy = &r->converted[old_value->id];
        if (!*copy || (*copy)->type.dtype != stored || !(*copy)->weight->data) {
            KILN_TRY(convert_constant(r->graph, old_value, stored, copy));
        }
        value = *copy;
    }
    if (stored != wanted) KILN_TRY(add_cast(value, wanted, node, &value));
    kiln_node_set_input(node, index, value);
    kiln_graph_release_weight(r->graph, old_value->weight);
    return NULL;
}

static kiln_error *adapt_input(retyper *r, kiln_node *node, int index) {
    kiln_value *input = node->inputs[index];
    if (!is_float_tensor(input)) return NULL;
    kiln_dtype wanted = wanted_dtype(r, node, index, kiln_input_kind_of(node, index));
    if (kiln_is_constant(input)) return adapt_constant(r, node, index, wanted);
    if (stored_dtype(r, input) == wanted) return NULL;
    kiln_value **copy = &r->converted[input->id];
    if (!*copy || (*copy)->type.dtype != wanted) KILN_TRY(add_cast(input, wanted, node, copy));
    kiln_node_set_input(node, index, *copy);
    return NULL;
}

static bool is_lone_cast(const kiln_program *program) {
    return program->operand_count == 1 && program->length == 1 &&
           program->code[0].fn == KILN_FN_CAST;
}

static kiln_error *store_as(kiln_node *node, kiln_dtype dtype) {
    kiln_dtype first = node->inputs[0]->type.dtype;
    const kiln_program *old = kiln_program_of(node);
    if (!old) {
        kiln_gather_attrs attrs = *(const kiln_gather_attrs *)node->attrs;
        attrs.to = dtype == first ? KILN_DTYPE_NONE : dtype;
        node->attrs = kiln_attrs_copy(&node->parent->graph->arena, node->op, &attrs);
        return node->attrs ? NULL : kiln_out_of_memory();
    }
    kiln_instruction code[KILN_MAX_PROGRAM_LENGTH] = {{KILN_FN_CAST}};
    kiln_program program = {1, 1, code};
    if (old->length) {
        program = (kiln_program){old->operand_count, old->length, code};
        memcpy(code, old->code, (size_t)old->length * sizeof *code);
    }
    code[program.length - 1].dtype = dtype;
    if (kiln_epilogue_of(node) && is_lone_cast(&program) && dtype == first) {
        program = (kiln_program){0};
    }
    node->attrs = kiln_attrs_with_program(node, &program);
    return node->attrs ? NULL : kiln_out_of_memory();
}

/* Only dtypes are kept current here; shapes do not change. */
static kiln_error *retype_node(retyper *r, kiln_node *node) {
    bool can_change = node->output_count && kiln_can_retype(node->outputs[0]);
    bool is_free = can_change && kiln_output_is_free(node);
    for (int i = node->input_count; i-- > 0;) KILN_TRY(adapt_input(r, node, i));
    if (!can_change) return NULL;
    kiln_dtype dtype = node->outputs[0]->type.dtype = stored_dtype(r, node->outputs[0]);
    return is_free ? store_as(node, dtype) : NULL;
}

static kiln_error *remove_idle_casts(kiln_graph *graph) {
    for (kiln_node *node = graph->main->first, *next; node; node = next) {
        next = kiln_graph_walk_next(node);
        if (node->op->id != KILN_OP_POINTWISE || !is_lone_cast(kiln_program_of(node))) continue;
        kiln_value *x = node->inputs[0];
        if (x->type.dtype != node->outputs[0]->type.dtype) continue;
        kiln_value_replace_uses(node->outputs[0], x);
        if (x->producer && !kiln_node_take_sources(x->producer, node)) return kiln_out_of_memory();
        kiln_node_remove(node);
    }
    return NULL;
}

kiln_error *kiln_retyping_apply(kiln_graph *graph, kiln_retyping *plan) {
    retyper r = {graph, plan, KILN_NEW(&plan->arena, kiln_dtype, graph->value_count),
                 KILN_NEW(&plan->arena, kiln_value *, graph->value_count)};
    if (!r.old_dtypes || !r.converted) return kiln_out_of_memory();
    for (size_t n = 0; n < plan->nodes.count; n++) {
        const kiln_node *node = plan->nodes.at[n];
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i]) r.old_dtypes[node->inputs[i]->id] = node->inputs[i]->type.dtype;
        }
        for (int i = 0; i < node->output_count; i++) {
            r.old_dtypes[node->outputs[i]->id] = node->outputs[i]->type.dtype;
        }
    }
    for (size_t n = 0; n < plan->nodes.count; n++) KILN_TRY(retype_node(&r, plan->nodes.at[n]));
    KILN_TRY(remove_idle_casts(graph));
    return kiln_graph_refresh(graph);
}
