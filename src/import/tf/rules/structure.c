/* The list of rule families, and the operators that make up a graph's structure. */
#include "import/tf/rules/rules.h"
#include "kiln/describe.h"

const kiln_tf_rule *const kiln_tf_rule_families[] = {
    kiln_tf_structure_rules, kiln_tf_elementwise_rules, kiln_tf_reduction_rules,
    kiln_tf_shape_rules,     kiln_tf_slice_rules,       kiln_tf_index_rules,
    kiln_tf_segment_rules,   kiln_tf_conv_rules,        kiln_tf_pool_rules,
    kiln_tf_block_rules,     kiln_tf_norm_rules,        kiln_tf_image_rules,
    kiln_tf_filter_rules,    kiln_tf_selection_rules,   kiln_tf_quantize_rules,
    kiln_tf_recurrent_rules, kiln_tf_list_rules,        NULL};

const char *kiln_tensorflow_operator(size_t index) {
    for (const kiln_tf_rule *const *family = kiln_tf_rule_families; *family; family++) {
        for (const kiln_tf_rule *rule = *family; rule->op; rule++) {
            if (rule->op[0] != '_' && index-- == 0) return rule->op;
        }
    }
    return NULL;
}

static kiln_value *to_bool(kiln_tf_call *c) {
    kiln_value *x = c->in[0];
    if (x->type.rank > 0) x = kiln_emit_dim(c->b, kiln_dim_product(x->type.dims, x->type.rank));
    return kiln_emit_cast(c->b, x, KILN_BOOL);
}

static kiln_value *case_test(kiln_tf_call *c) {
    return WITH_SCALAR(EQUAL, c->in[0], c->node->case_index);
}

/* The value that an assignment gives, for the nodes that read it from there. */
static kiln_value *assign(kiln_tf_call *c) {
    return c->variant ? kiln_emit_binary(c->b, (kiln_fn)c->variant, c->in[0], c->in[1]) : c->in[1];
}

static kiln_value *unsupported_update(kiln_tf_call *c) {
    return kiln_tf_fail(c, KILN_UNSUPPORTED,
                        "the outputs read a variable that it changes, but Kiln freezes variables");
}

/* The shape that EnsureShape promises may fix sizes that Kiln cannot work out. */
static kiln_value *ensure_shape(kiln_tf_call *c) {
    kiln_shape shape;
    kiln_type type = c->in[0]->type;
    kiln_builder_fail(
        c->b, kiln_tf_shape(kiln_tf_attr(c->node->proto, "shape", KILN_TF_ATTR_SHAPE), &shape));
    for (int i = 0; shape.rank == type.rank && i < type.rank; i++) {
        if (shape.dims[i] >= 0 && !kiln_dim_is_constant(type.dims[i]))
            type.dims[i] = kiln_dim_of(shape.dims[i]);
    }
    return kiln_emit_reshape(c->b, c->in[0], type.dims, type.rank);
}

#define SWITCH_OUTPUTS "output_false output_true"

const kiln_tf_rule kiln_tf_structure_rules[] = {
    {"Const", 0, .role = KILN_TF_CONSTANT},
    {"HostConst", 0, .role = KILN_TF_CONSTANT},
    {"Placeholder", 0, .role = KILN_TF_INPUT},
    {"PlaceholderV2", 0, .role = KILN_TF_INPUT},
    {"PlaceholderWithDefault", 1, .role = KILN_TF_DEFAULTED_INPUT},
    {"Variable", 0, .role = KILN_TF_VARIABLE},
    {"VariableV2", 0, .role = KILN_TF_VARIABLE},
    {"VarHandleOp", 0, .role = KILN_TF_VARIABLE},
    {"ReadVariableOp", 1},
    {"Assign", 2, assign, .role = KILN_TF_UPDATE},
    {"AssignAdd", 2, assign, KILN_FN_ADD, .role = KILN_TF_UPDATE},
    {"AssignSub", 2, assign, KILN_FN_SUB, .role = KILN_TF_UPDATE},
    {"AssignVariableOp", 2, unsupported_update, .role = KILN_TF_UPDATE},
    {"AssignAddVariableOp", 2, unsupported_update, .role = KILN_TF_UPDATE},
    {"AssignSubVariableOp", 2, unsupported_update, .role = KILN_TF_UPDATE},
    {"ResourceScatterAdd", 3, unsupported_update, .role = KILN_TF_UPDATE},
    {"ResourceScatterUpdate", 3, unsupported_update, .role = KILN_TF_UPDATE},
    {"ResourceScatterNdUpdate", 3, unsupported_update, .role = KILN_TF_UPDATE},
    {"ResourceStridedSliceAssign", 5, unsupported_update, .role = KILN_TF_UPDATE},
    {"Identity", 1, .role = KILN_TF_IDENTITY},
    {"RefIdentity", 1, .role = KILN_TF_IDENTITY},
    {"Snapshot", 1, .role = KILN_TF_IDENTITY},
    {"StopGradient", 1, .role = KILN_TF_IDENTITY},
    {"PreventGradient", 1, .role = KILN_TF_IDENTITY},
    {"GuaranteeConst", 1, .role = KILN_TF_IDENTITY},
    {"CheckNumerics", 1, .role = KILN_TF_IDENTITY},
    {"CheckNumericsV2", 1, .role = KILN_TF_IDENTITY},
    {"Print", 1, .role = KILN_TF_IDENTITY},
    {"IdentityN", 0, .role = KILN_TF_IDENTITY_N},
    {"EnsureShape", 1, ensure_shape},
    {"NoOp", 0},
    {"Assert", 0},
    {"Switch", 2, .outputs = SWITCH_OUTPUTS, .role = KILN_TF_SWITCH},
    {"RefSwitch", 2, .outputs = SWITCH_OUTPUTS, .role = KILN_TF_SWITCH},
    {"Merge", 1, .outputs = "output value_index", .role = KILN_TF_MERGE},
    {"RefMerge", 1, .outputs = "output value_index", .role = KILN_TF_MERGE},
    {"Enter", 1, .role = KILN_TF_ENTER},
    {"RefEnter", 1, .role = KILN_TF_ENTER},
    {"Exit", 1, .role = KILN_TF_EXIT},
    {"RefExit", 1, .role = KILN_TF_EXIT},
    {"NextIteration", 1, .role = KILN_TF_NEXT_ITERATION},
    {"RefNextIteration", 1, .role = KILN_TF_NEXT_ITERATION},
    {"LoopCond", 1, .role = KILN_TF_LOOP_CONDITION},
    {"ToBool", 1, to_bool},
    {"_CaseTest", 1, case_test},
    /* These are gone once the graph is loaded: see functions.c. */
    {"PartitionedCall", 0},
    {"StatefulPartitionedCall", 0},
    {"If", 0},
    {"StatelessIf", 0},
    {"Case", 0},
    {"StatelessCase", 0},
    {"While", 0},
    {"StatelessWhile", 0},
    {NULL},
};
