/* Chooses what a fused graph stores in 16 bits: weights, and the activations between layers.
 * Programs compute in float32 whatever they read and write, so only stored values are at stake. */
#include "base/sets.h"
#include "ir/constant.h"
#include "lower/program.h"
#include "lower/retype.h"
#include "passes/ranges.h"
#include "passes/rules.h"

enum {
    AFTER_LAYER = 1 << 0,
    BEFORE_LAYER = 1 << 1,
    STAYS_WIDE = 1 << 2,   /* Decides positions or sizes, or may be out of range. */
    HAS_OTHER_USE = 1 << 3 /* Is more than a program's result that only narrow layers read. */
};

enum {
    LEAST_NARROWED_OPERAND = 16 * 1024, /* In elements. Below it there is little to gain. */
    LEAST_ALWAYS_NARROWED = 256 * 1024
};

typedef struct chooser {
    kiln_retyping plan;
    const kiln_precisions *precisions;
    bool computes_fp16;
    uint8_t *flags, *hazards; /* By value id. */
} chooser;

/* The float type that the node's precision asks for. */
static kiln_dtype type_for(const chooser *c, const kiln_node *node) {
    kiln_precision precision = kiln_precision_of(c->precisions, node);
    if (precision == KILN_PRECISION_INT8) precision = kiln_precision_beside_int8(c->computes_fp16);
    return precision == KILN_PRECISION_FP16   ? KILN_F16
           : precision == KILN_PRECISION_BF16 ? KILN_BF16
                                              : KILN_F32;
}

/* True if a rule or the guard asks for FP32, which then overrides a model's own float16 too. */
static bool is_pinned(const chooser *c, const kiln_node *node) {
    return kiln_precision_of(c->precisions, node) == KILN_PRECISION_FP32 &&
           (c->precisions->base != KILN_PRECISION_FP32 || kiln_rule_for(c->precisions, node));
}

/* Weights far below 1 would lose their digits among float16's subnormal numbers. */
static bool fits(const kiln_value *constant, kiln_dtype dtype) {
    double largest = kiln_largest_magnitude(constant);
    if (dtype == KILN_BF16) return largest <= 0x1p127;
    return largest == 0 || (largest >= 0x1p-12 && largest <= 65504);
}

static bool quantises(const kiln_node *node) {
    const kiln_program *program = kiln_program_of(node);
    return program && program->length && program->code[program->length - 1].fn == KILN_FN_SATURATE;
}

static bool is_f32(const kiln_value *value) {
    return value && value->type.dtype == KILN_F32 && !value->type.is_list;
}

static bool is_sampled_image(const kiln_node *node, int index) {
    int id = node->op->id;
    return index == 0 &&
           (id == KILN_OP_ROI_ALIGN || id == KILN_OP_CROP_AND_RESIZE || id == KILN_OP_GRID_SAMPLE);
}

/* True if the input's elements flow on into the node's result. */
static bool flows(const kiln_node *node, int index) {
    if (node->op->traits & KILN_TRAIT_SHAPES_ONLY) return false;
    return kiln_input_kind_of(node, index) != KILN_INPUT_FIXED || is_sampled_image(node, index);
}

static void trace_forwards(chooser *c, const kiln_node *node) {
    if (!node->output_count || !kiln_is_float(node->outputs[0]->type.dtype)) return;
    uint32_t id = node->outputs[0]->id;
    c->hazards[id] = (uint8_t)kiln_range_hazards(node, c->hazards);
    bool is_embedding = node->op->id == KILN_OP_GATHER && kiln_output_is_free(node);
    if (kiln_is_layer(node) || is_embedding) c->flags[id] |= AFTER_LAYER;
    for (int i = 0; i < node->input_count; i++) {
        if (flows(node, i)) c->flags[id] |= c->flags[node->inputs[i]->id] & AFTER_LAYER;
    }
}

static bool gives_positions(const kiln_node *node, int index) {
    switch (node->op->id) {
    case KILN_OP_NMS:
    case KILN_OP_DETECT: return index == 0;
    case KILN_OP_ROI_ALIGN:
    case KILN_OP_CROP_AND_RESIZE:
    case KILN_OP_GRID_SAMPLE: return index == 1;
    case KILN_OP_POINTWISE: return kiln_is_integer(node->outputs[0]->type.dtype);
    default: return index < 32 && (node->op->planned_inputs >> index & 1);
    }
}

static void trace_backwards(chooser *c, const kiln_node *node) {
    unsigned result = node->output_count ? c->flags[node->outputs[0]->id] : 0;
    bool ends_at_layer = kiln_is_layer(node);
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i] || !kiln_is_float(node->inputs[i]->type.dtype)) continue;
        uint8_t *flags = &c->flags[node->inputs[i]->id];
        if (quantises(node) || (ends_at_layer && kiln_input_kind_of(node, i) != KILN_INPUT_FREE)) {
            *flags |= BEFORE_LAYER;
        } else if (gives_positions(node, i)) {
            *flags |= STAYS_WIDE;
        } else if (flows(node, i)) {
            *flags |= result & (BEFORE_LAYER | STAYS_WIDE);
        }
    }
}

static bool can_narrow_product(const chooser *c, const kiln_node *node, kiln_dtype to) {
    if (!kiln_epilogue_of(node) || !kiln_is_layer(node)) return false;
    for (int i = 0; i < 2; i++) {
        const kiln_value *factor = node->inputs[i];
        if (factor->type.dtype != KILN_F32 && factor->type.dtype != to) return false;
        if (kiln_is_constant(factor) ? !fits(factor, to) : c->hazards[factor->id]) return false;
    }
    return true;
}

static bool should_narrow_constant(const chooser *c, const kiln_node *node, int index,
                                   kiln_dtype to) {
    const kiln_value *constant = node->inputs[index];
    kiln_input_kind kind = kiln_input_kind_of(node, index);
    if (kiln_epilogue_of(node) && index < 2) {
        return c->computes_fp16
                   ? c->plan.computed[node->id] == to
                   : kind == KILN_INPUT_WEIGHT && kiln_is_layer(node) && fits(constant, to);
    }
    if (kind == KILN_INPUT_FIXED || quantises(node)) return false;
    unsigned result = c->flags[node->outputs[0]->id];
    int64_t count = kiln_type_count(&constant->type);
    bool is_worth_it = node->op->id == KILN_OP_RNN;
    if (result & BEFORE_LAYER) {
        is_worth_it |=
            count >= (kind == KILN_INPUT_TIED ? LEAST_ALWAYS_NARROWED : LEAST_NARROWED_OPERAND);
    } else {
        is_worth_it |= kind == KILN_INPUT_WEIGHT && count >= LEAST_ALWAYS_NARROWED;
    }
    return is_worth_it && !(c->flags[constant->id] & STAYS_WIDE) && fits(constant, to);
}

static void store_constant_as(chooser *c, const kiln_value *constant, kiln_dtype dtype) {
    for (const kiln_value *view = constant->weight->values; view; view = view->next_view) {
        if (is_f32(view)) c->plan.stored[view->id] = dtype;
    }
}

/* Comes before all narrowing, since other layers may share the weights. */
static void pin(chooser *c, const kiln_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        kiln_input_kind kind = kiln_input_kind_of(node, i);
        if (kind == KILN_INPUT_FACTOR) c->plan.computed[node->id] = KILN_F32;
        if (kind == KILN_INPUT_WEIGHT) store_constant_as(c, node->inputs[i], KILN_F32);
    }
}

static void narrow_operands(chooser *c, const kiln_node *node, kiln_dtype to) {
    if (c->computes_fp16 && can_narrow_product(c, node, to)) c->plan.computed[node->id] = to;
    for (int i = 0; i < node->input_count; i++) {
        const kiln_value *input = node->inputs[i];
        if (!is_f32(input) || !kiln_is_constant(input) || c->plan.stored[input->id]) continue;
        if (should_narrow_constant(c, node, i, to)) store_constant_as(c, input, to);
    }
}

/* The flags that the node's result gives to its set. */
static unsigned flags_for_set(const chooser *c, const kiln_node *node) {
    const kiln_value *result = node->outputs[0];
    unsigned flags = c->flags[result->id];
    if (c->hazards[result->id] || kiln_accumulates(node)) flags |= STAYS_WIDE;
    if (node->op->id == KILN_OP_ATTENTION) flags |= BEFORE_LAYER;
    if (!kiln_output_is_free(node)) return flags | HAS_OTHER_USE;
    KILN_EACH_USE (use, result) {
        if (kiln_dtype_size(c->plan.computed[use->node->id]) != 2 || use->index > 1)
            flags |= HAS_OTHER_USE;
    }
    return flags;
}

typedef struct set_choice {
    unsigned flags;
    kiln_dtype dtype; /* The one that its members agree on. */
    bool is_f32, is_pinned;
} set_choice;

static void add_to_set(const chooser *c, const kiln_node *node, set_choice *set) {
    set->flags |= flags_for_set(c, node);
    set->is_f32 |= is_f32(node->outputs[0]);
    if (!kiln_chooses_precision(node) && !kiln_rule_for(c->precisions, node)) return;
    kiln_dtype wanted = type_for(c, node);
    set->dtype = !set->dtype || set->dtype == wanted ? wanted : KILN_F32;
    set->is_pinned |= is_pinned(c, node);
}

static kiln_dtype stored_type(const chooser *c, const set_choice *set) {
    if (set->is_pinned) return KILN_F32;
    bool gains = set->flags & AFTER_LAYER || !(set->flags & HAS_OTHER_USE);
    if (!set->is_f32 || !gains || !(set->flags & BEFORE_LAYER) || set->flags & STAYS_WIDE)
        return KILN_DTYPE_NONE;
    if (set->dtype) return set->dtype;
    return c->precisions->base == KILN_PRECISION_BF16 ? KILN_BF16
           : c->precisions->base                      ? KILN_F16
                                                      : KILN_F32;
}

static kiln_error *choose_activations(chooser *c, const kiln_graph *graph) {
    kiln_retyping *plan = &c->plan;
    set_choice *sets = KILN_NEW(&plan->arena, set_choice, graph->value_count);
    if (!sets) return kiln_out_of_memory();
    for (size_t n = 0; n < plan->nodes.count; n++) {
        const kiln_node *node = plan->nodes.at[n];
        if (!node->output_count || !kiln_can_retype(node->outputs[0])) continue;
        add_to_set(c, node, &sets[kiln_sets_find(plan->sets, node->outputs[0]->id)]);
    }
    for (uint32_t id = 0; id < graph->value_count; id++) {
        if (!plan->stored[id]) plan->stored[id] = stored_type(c, &sets[id]);
    }
    return NULL;
}

static kiln_error *narrow(chooser *c, kiln_graph *graph) {
    kiln_retyping *plan = &c->plan;
    KILN_TRY(kiln_retyping_begin(graph, plan));
    c->flags = KILN_NEW(&plan->arena, uint8_t, graph->value_count);
    c->hazards = KILN_NEW(&plan->arena, uint8_t, graph->value_count);
    if (!c->flags || !c->hazards) return kiln_out_of_memory();
    for (size_t n = 0; n < plan->nodes.count; n++) trace_forwards(c, plan->nodes.at[n]);
    for (size_t n = plan->nodes.count; n-- > 0;) {
        trace_backwards(c, plan->nodes.at[n]);
        if (is_pinned(c, plan->nodes.at[n])) pin(c, plan->nodes.at[n]);
    }
    for (size_t n = 0; n < plan->nodes.count; n++) {
        kiln_dtype to = type_for(c, plan->nodes.at[n]);
        if (to != KILN_F32) narrow_operands(c, plan->nodes.at[n], to);
    }
    if (c->computes_fp16) KILN_TRY(choose_activations(c, graph));
    return kiln_retyping_apply(graph, plan);
}

kiln_error *kiln_narrow_floats(kiln_graph *graph, const kiln_precisions *precisions,
                               bool computes_fp16) {
    chooser c = {.precisions = precisions, .computes_fp16 = computes_fp16};
    kiln_error *error = narrow(&c, graph);
    kiln_arena_free(&c.plan.arena);
    return error;
}
