/* Merges layers that read the same input into one wider layer, whose result is sliced. */
#include "passes/match.h"
#include "passes/rules.h"

enum { MOST_SIBLINGS = 8, FARTHEST_SIBLING = 256, CHANNEL_ALIGNMENT = 16 };

typedef struct family {
    kiln_node *layers[MOST_SIBLINGS];
    int count;
} family;

static bool has_own_parameters(const kiln_node *layer) {
    return kiln_is_private_constant(layer->inputs[1]) &&
           (!layer->inputs[2] ||
            (kiln_is_constant(layer->inputs[2]) && layer->inputs[2]->type.dtype == KILN_F32));
}

static kiln_dim width_of(const kiln_node *layer) {
    return layer->outputs[0]->type.dims[layer->outputs[0]->type.rank - 1];
}

/* `root` and the nodes soon after it that read its input and that `matches` accepts. */
static family find_family(kiln_node *root, bool (*matches)(const kiln_node *, const kiln_node *)) {
    family f = {{root}, 1};
    if (root->inputs[0]->use_count < 2 || !matches(root, root)) return f;
    kiln_node *other = root->next;
    for (int i = 0; i < FARTHEST_SIBLING && other && f.count < MOST_SIBLINGS; i++) {
        if (other->op == root->op && other->inputs[0] == root->inputs[0] &&
            other->inputs[1]->type.dtype == root->inputs[1]->type.dtype && matches(root, other)) {
            f.layers[f.count++] = other;
        }
        other = other->next;
    }
    return f;
}

/* The family's weights, joined along their rows, and biases, with zeroes for those that lack one.
 */
static kiln_value *emit_merged_layer(kiln_builder *b, const family *f) {
    kiln_value *weights[MOST_SIBLINGS] = {0}, *biases[MOST_SIBLINGS] = {0};
    bool has_bias = false;
    for (int i = 0; i < f->count; i++) has_bias |= f->layers[i]->inputs[2] != NULL;
    for (int i = 0; i < f->count; i++) {
        kiln_dim width = width_of(f->layers[i]);
        weights[i] = f->layers[i]->inputs[1];
        biases[i] = f->layers[i]->inputs[2];
        if (biases[i] || !has_bias) continue;
        biases[i] =
            kiln_emit_folded(b, kiln_emit_expand(b, kiln_emit_scalar(b, KILN_F32, 0), &width, 1));
    }
    const kiln_node *first = f->layers[0];
    kiln_value *all = kiln_emit_folded(b, kiln_emit_concat(b, weights, f->count, 0));
    kiln_value *bias =
        has_bias ? kiln_emit_folded(b, kiln_emit_concat(b, biases, f->count, 0)) : NULL;
    return KILN_EMIT(b, first->op, first->attrs, first->inputs[0], all, bias);
}

/* Replaces each of `results` by its columns of `merged`, whose producer takes their names. */
static kiln_error *hand_out(kiln_patch *patch, const family *f, kiln_value *const *results,
                            kiln_value *merged) {
    kiln_dim begin = kiln_dim_of(0);
    for (int i = 0; i < f->count; i++) {
        kiln_dim end = kiln_dim_add(begin, width_of(f->layers[i]));
        kiln_value *part = kiln_emit_slice(patch->builder, merged, -1, begin, end);
        KILN_TRY(kiln_patch_replace(patch, results[i], part));
        if (merged->producer && !kiln_node_take_sources(merged->producer, f->layers[i])) {
            return kiln_out_of_memory();
        }
        begin = end;
    }
    return NULL;
}

/* The Attention node that reads the layer's result as it is, or NULL. */
static const kiln_node *attention_after(const kiln_node *layer) {
    const kiln_node *next = kiln_next_in_chain(layer->outputs[0]);
    if (next && next->op->id == KILN_OP_RESHAPE) next = kiln_next_in_chain(next->outputs[0]);
    return next && next->op->id == KILN_OP_ATTENTION ? next : NULL;
}

static bool projects_for_same_attention(const kiln_node *root, const kiln_node *other) {
    const kiln_matmul_attrs *attrs = other->attrs;
    return has_own_parameters(other) && other->inputs[1]->type.rank == 2 && attrs->transpose_b &&
           !attrs->transpose_a && attention_after(other) &&
           attention_after(other) == attention_after(root);
}

static void sort_by_operand(family *f) {
    const kiln_node *attention = attention_after(f->layers[0]);
    for (int operand = 0, sorted = 0; operand < 3; operand++) {
        const kiln_node *source = attention->inputs[operand]->producer;
        if (source && source->op->id == KILN_OP_RESHAPE) source = source->inputs[0]->producer;
        for (int i = sorted; i < f->count; i++) {
            if (f->layers[i] != source) continue;
            kiln_node *layer = f->layers[i];
            f->layers[i] = f->layers[sorted];
            f->layers[sorted++] = layer;
            break;
        }
    }
}

static kiln_error *merge_projections(kiln_patch *patch, kiln_node *root) {
    family f = find_family(root, projects_for_same_attention);
    if (f.count < 2) return NULL;
    sort_by_operand(&f);
    kiln_value *results[MOST_SIBLINGS];
    for (int i = 0; i < f.count; i++) results[i] = f.layers[i]->outputs[0];
    return hand_out(patch, &f, results, emit_merged_layer(patch->builder, &f));
}

const kiln_rule kiln_rule_merge_projections = {"merge-projections", KILN_OP_MATMUL,
                                               merge_projections};

/* The function of the layer's result and scalars that is all that follows it, or NULL. */
static const kiln_node *activation_after(const kiln_node *layer) {
    const kiln_node *next = kiln_next_in_chain(layer->outputs[0]);
    if (kiln_fn_of(next) == KILN_FN_COUNT || !kiln_has_only_scalar_operands(next)) return NULL;
    KILN_EACH_USE (use, next->outputs[0]) {
        /* What would have joined the epilogue, or been written in place, would now cost a pass. */
        int id = use->node->op->id;
        if (id != KILN_OP_CONV && id != KILN_OP_CONCAT) return NULL;
    }
    return kiln_fn_of(next) == KILN_FN_CAST ? NULL : next;
}

static bool is_pointwise_twin(const kiln_node *root, const kiln_node *other) {
    const kiln_conv_attrs *attrs = other->attrs;
    const kiln_node *own = activation_after(other), *wanted = activation_after(root);
    if (!kiln_is_pointwise_conv(other) || attrs->groups != 1 || !has_own_parameters(other))
        return false;
    return own && wanted && kiln_fn_of(own) == kiln_fn_of(wanted) &&
           own->inputs[1] == wanted->inputs[1] && own->inputs[2] == wanted->inputs[2] &&
           width_of(other).value % CHANNEL_ALIGNMENT == 0;
}

static kiln_error *merge_pointwise_convs(kiln_patch *patch, kiln_node *root) {
    family f = find_family(root, is_pointwise_twin);
    if (f.count < 2) return NULL;
    kiln_value *results[MOST_SIBLINGS];
    for (int i = 0; i < f.count; i++) results[i] = activation_after(f.layers[i])->outputs[0];
    const kiln_node *activation = activation_after(root);
    kiln_builder *b = patch->builder;
    return hand_out(patch, &f, results,
                    kiln_emit_like(b, activation, activation->attrs, emit_merged_layer(b, &f)));
}

const kiln_rule kiln_rule_merge_pointwise_convs = {"merge-pointwise-convs", KILN_OP_CONV,
                                                   merge_pointwise_convs};
