/* Recognises attention: a product, scales and masks, a softmax and another product. */
#include <math.h>

#include "passes/axes.h"
#include "passes/match.h"
#include "passes/rules.h"

enum { MOST_STEPS = 10, RANK = 4 };

/* A score that is added to this vanishes, just as if it had been replaced. */
static const double absorbing_fill = -1e30;
/* A key with this score gets no weight beside any other. */
static const double highest_fill = -1e4;

typedef struct step {
    const kiln_node *node;
    int scores; /* The input that has them. */
} step;

typedef struct pattern {
    const kiln_node *first, *second; /* The products. */
    step steps[MOST_STEPS];          /* Between the first and the softmax, last first. */
    int step_count;
} pattern;

static bool is_plain_product(const kiln_node *node) {
    return node && node->op->id == KILN_OP_MATMUL && !node->inputs[2] &&
           !((const kiln_matmul_attrs *)node->attrs)->transpose_a;
}

static bool keeps_matrices(const kiln_node *reshape) {
    const kiln_type *from = &reshape->inputs[0]->type, *to = &reshape->outputs[0]->type;
    return from->rank >= 2 && to->rank >= 2 && kiln_shape_is_foreseen(reshape->outputs[0]) &&
           !kiln_dim_differ(from->dims[from->rank - 1], to->dims[to->rank - 1]) &&
           (kiln_dim_equal(from->dims[from->rank - 2], to->dims[to->rank - 2]) ||
            kiln_dim_equal(from->dims[from->rank - 1], to->dims[to->rank - 1])) &&
           !kiln_dim_differ(from->dims[from->rank - 2], to->dims[to->rank - 2]);
}

/* A cast to a wider float for the softmax and back, or a new grouping of the heads. */
static bool is_transparent(const kiln_node *node) {
    if (node->op->id == KILN_OP_RESHAPE) return keeps_matrices(node);
    return kiln_fn_of(node) == KILN_FN_CAST && kiln_is_float(node->inputs[0]->type.dtype);
}

/* False where the operand provably makes the scores larger. */
static bool may_fit(const kiln_value *operand, const kiln_value *scores) {
    int extra = scores->type.rank - operand->type.rank;
    for (int i = 0; extra >= 0 && i < operand->type.rank; i++) {
        if (kiln_dim_is(scores->type.dims[extra + i], 1) &&
            !kiln_dim_is(operand->type.dims[i], 1)) {
            return false;
        }
    }
    return extra >= 0;
}

static bool can_carry_scores(const kiln_node *node, int index) {
    const kiln_value *scores = node->inputs[index];
    double number;
    switch (kiln_fn_of(node)) {
    case KILN_FN_ADD: return index < 2 && may_fit(node->inputs[1 - index], scores);
    case KILN_FN_SUB: return index == 0 && may_fit(node->inputs[1], scores);
    case KILN_FN_SELECT:
        return index > 0 && may_fit(node->inputs[0], scores) &&
               may_fit(node->inputs[3 - index], scores) &&
               kiln_is_uniform(node->inputs[3 - index], &number) && number <= highest_fill;
    /* Some models keep the sum of two masks finite this way. */
    case KILN_FN_MAX:
        return index == 0 && kiln_is_scalar(node->inputs[1], &number) && number <= absorbing_fill;
    case KILN_FN_MUL:
    case KILN_FN_DIV:
        return index == 0 && kiln_unscaled(node->outputs[0], &number) && number > 0 && number < 1e4;
    default: return index == 0 && is_transparent(node);
    }
}

/* Searches up from the softmax's input, through values that nothing else uses. */
static bool find_scores(pattern *p, const kiln_value *value, int depth) {
    const kiln_node *node = value->producer;
    if (!kiln_next_in_chain(value)) return false;
    if (is_plain_product(node) && !kiln_is_constant(node->inputs[1])) {
        p->first = node;
        p->step_count = depth;
        return true;
    }
    for (int i = 0; i < node->input_count && depth < MOST_STEPS; i++) {
        if (!node->inputs[i] || !can_carry_scores(node, i)) continue;
        p->steps[depth] = (step){node, i};
        if (find_scores(p, node->inputs[i], depth + 1)) return true;
    }
    return false;
}

/* select(is_nan(w), 0, w) is how exporters give zeroes to a query that sees no key. */
static const kiln_value *without_nan_guard(const kiln_value *value) {
    const kiln_node *select = kiln_producer_if_fn(value, KILN_FN_SELECT);
    const kiln_node *test = select ? kiln_producer_if_fn(select->inputs[0], KILN_FN_IS_NAN) : NULL;
    if (!test || !kiln_is_scalar_equal(select->inputs[1], 0)) return NULL;
    const kiln_value *weights = select->inputs[2];
    return test->inputs[0] == weights && weights->use_count == 2 ? weights : NULL;
}

static bool find_pattern(pattern *p) {
    const kiln_value *value = p->second->inputs[0];
    for (int i = 0; i < MOST_STEPS && kiln_next_in_chain(value); i++) {
        const kiln_value *guarded = without_nan_guard(value);
        const kiln_node *node = guarded ? guarded->producer : value->producer;
        if (!node) return false;
        if (node->op->id == KILN_OP_SOFTMAX) {
            const kiln_softmax_attrs *attrs = node->attrs;
            return !attrs->log && attrs->axis == value->type.rank - 1 &&
                   find_scores(p, node->inputs[0], 0);
        }
        if (!is_transparent(node)) return false;
        value = node->inputs[0];
    }
    return false;
}

/* What the steps so far add to the scaled scores. */
typedef struct masking {
    double scale;
    kiln_value *mask;       /* Float32, or NULL. */
    const kiln_type *frame; /* The shape of the scores that it broadcasts to. */
    bool is_exact;
} masking;

static bool has_unit_batch(const kiln_value *mask) {
    for (int i = 0; i + 2 < mask->type.rank; i++) {
        if (!kiln_dim_is(mask->type.dims[i], 1)) return false;
    }
    return true;
}

/* Makes the mask broadcast to scores whose leading axes are grouped as `frame`'s. */
static void regroup_mask(kiln_builder *b, masking *m, const kiln_type *frame) {
    const kiln_type *old = m->frame;
    m->frame = frame;
    bool is_same = m->mask && old->rank == frame->rank;
    for (int i = 0; is_same && i < old->rank - 2; i++) {
        is_same = !kiln_dim_differ(old->dims[i], frame->dims[i]) &&
                  (old->rank == 3 || kiln_dim_equal(old->dims[1], frame->dims[1]));
    }
    if (!m->mask || (is_same && old->rank <= RANK)) return;
    kiln_value *mask = kiln_emit_with_rank(b, m->mask, old->rank);
    if (b->error) return;
    int lead = old->rank - 2;
    if (has_unit_batch(mask)) {
        m->mask = kiln_emit_splice_dims(b, mask, 0, lead, NULL, 0);
        return;
    }
    kiln_type full = *old;
    full.dims[lead] = full.dims[lead + 1] = kiln_dim_of(1);
    mask = kiln_emit_expand(b, mask, full.dims, full.rank);
    m->mask = kiln_emit_splice_dims(b, mask, 0, lead, frame->dims, frame->rank - 2);
}

static void add_term(kiln_builder *b, masking *m, kiln_value *term, const kiln_type *frame) {
    regroup_mask(b, m, frame);
    term = kiln_emit_cast(b, term, KILN_F32);
    m->mask = m->mask ? kiln_emit_binary(b, KILN_FN_ADD, m->mask, term) : term;
}

/* Adding a fill replaces a score only if it absorbs it. A milder one that is the only mask may be
 * made stronger: either way, a row that it covers gets equal weights. */
static void apply_select(kiln_builder *b, masking *m, const step *s, bool is_only_mask) {
    const kiln_node *select = s->node;
    double fill = 0;
    kiln_is_uniform(select->inputs[3 - s->scores], &fill);
    if (fill > absorbing_fill) {
        m->is_exact &= is_only_mask;
        fill = absorbing_fill;
    }
    regroup_mask(b, m, &select->outputs[0]->type);
    kiln_value *kept = m->mask ? m->mask : kiln_emit_scalar(b, KILN_F32, 0);
    kiln_value *shut = kiln_emit_scalar(b, KILN_F32, fill);
    m->mask = kiln_emit_select(b, select->inputs[0], s->scores == 1 ? kept : shut,
                               s->scores == 1 ? shut : kept);
}

static bool is_mask_step(const step *s) {
    kiln_fn fn = kiln_fn_of(s->node);
    return fn == KILN_FN_ADD || fn == KILN_FN_SUB || fn == KILN_FN_SELECT;
}

static void apply_step(kiln_builder *b, masking *m, const step *s, bool is_only_mask) {
    const kiln_node *node = s->node;
    const kiln_type *frame = &node->outputs[0]->type;
    kiln_fn fn = kiln_fn_of(node);
    double factor;
    if (fn == KILN_FN_ADD) {
        add_term(b, m, node->inputs[1 - s->scores], frame);
    } else if (fn == KILN_FN_SUB) {
        add_term(b, m, kiln_emit_unary(b, KILN_FN_NEG, node->inputs[1]), frame);
    } else if (fn == KILN_FN_SELECT) {
        apply_select(b, m, s, is_only_mask);
    } else if (fn == KILN_FN_MAX && m->mask) {
        m->mask = kiln_emit_binary(b, fn, m->mask, kiln_emit_cast(b, node->inputs[1], KILN_F32));
    } else if (kiln_unscaled(node->outputs[0], &factor)) {
        m->scale *= factor;
        if (m->mask) m->mask = kiln_emit_with_scalar(b, KILN_FN_MUL, m->mask, factor);
    }
}

static masking read_masks(kiln_builder *b, const pattern *p) {
    masking m = {.scale = 1, .is_exact = true};
    int mask_count = 0;
    for (int i = 0; i < p->step_count; i++) mask_count += is_mask_step(&p->steps[i]);
    for (int i = p->step_count; i-- > 0 && !b->error;) {
        apply_step(b, &m, &p->steps[i], mask_count == 1);
    }
    return m;
}

static kiln_value *take_scale(kiln_value *x, double *scale) {
    double factor;
    kiln_value *source = kiln_unscaled(x, &factor);
    if (!source || !(factor > 1e-4 && factor < 1e4)) return x;
    *scale *= factor;
    return source;
}

/* The shape [batch, heads, ...] in which to see the scores: one that the model uses, if any. */
static kiln_type choose_frame(const kiln_value *q, const masking *m) {
    const kiln_node *reshape = kiln_producer_if(q, KILN_OP_RESHAPE);
    if (q->type.rank == RANK) return q->type;
    if (m->mask && m->frame->rank == RANK) return *m->frame;
    if (reshape && reshape->inputs[0]->type.rank == RANK && keeps_matrices(reshape)) {
        return reshape->inputs[0]->type;
    }
    kiln_type frame = {.rank = RANK, .dims = {kiln_dim_of(1), kiln_dim_of(1)}};
    const kiln_node *transpose = kiln_producer_if(q, KILN_OP_TRANSPOSE);
    int lead = q->type.rank - 2;
    if (lead > 2) {
        frame.dims[0] = kiln_dim_product(q->type.dims, lead - 1);
        frame.dims[1] = q->type.dims[lead - 1];
    } else if (lead == 1) {
        /* With the sequence first in memory, the whole batch can count as heads. */
        frame.dims[transpose && kiln_perm_of(transpose)->at[0] != 0] = q->type.dims[0];
    }
    return frame;
}

/* True if the operand has one matrix for each of q's, or one for all the heads of a sample. */
static bool lines_up(const kiln_value *operand, const kiln_value *q) {
    if (operand->type.rank != q->type.rank) return false;
    for (int i = 0; i < q->type.rank - 2; i++) {
        kiln_dim own = operand->type.dims[i], wanted = q->type.dims[i];
        if (q->type.rank == RANK && i == 1 && kiln_dim_is(own, 1)) continue;
        if (kiln_dim_is(own, 1) != kiln_dim_is(wanted, 1) || kiln_dim_differ(own, wanted))
            return false;
    }
    return true;
}

/* [..., positions, depth], or its transposed form, as [batch, positions, heads, depth]. */
static kiln_value *emit_by_position(kiln_builder *b, kiln_value *x, const kiln_type *frame,
                                    bool is_transposed) {
    if (x->type.rank != RANK) x = kiln_emit_splice_dims(b, x, 0, x->type.rank - 2, frame->dims, 2);
    kiln_ints perm = {RANK, {0, is_transposed ? 3 : 2, 1, is_transposed ? 2 : 3}};
    return kiln_emit_transpose(b, x, &perm);
}

static bool transposes_b(const kiln_node *matmul) {
    return ((const kiln_matmul_attrs *)matmul->attrs)->transpose_b;
}

static kiln_value *emit_attention(kiln_builder *b, const pattern *p) {
    kiln_value *q = p->first->inputs[0], *k = p->first->inputs[1], *v = p->second->inputs[1];
    const kiln_value *result = p->second->outputs[0];
    kiln_dtype dtype = q->type.dtype;
    if (dtype == KILN_F64 || k->type.dtype != dtype || v->type.dtype != dtype) return NULL;
    if (result->type.dtype != dtype || !lines_up(k, q) || !lines_up(v, q)) return NULL;
    if (!lines_up(p->second->inputs[0], q) || !kiln_shape_is_foreseen(result)) return NULL;
    if (q->type.rank == RANK && (kiln_dim_differ(k->type.dims[1], v->type.dims[1]) ||
                                 kiln_dim_differ(q->type.dims[1], result->type.dims[1]))) {
        return NULL;
    }
    masking m = read_masks(b, p);
    if (!m.is_exact || b->error) return NULL;
    q = take_scale(q, &m.scale);
    k = take_scale(k, &m.scale);
    kiln_type frame = choose_frame(q, &m);
    regroup_mask(b, &m, &frame);

    kiln_value *inputs[] = {emit_by_position(b, q, &frame, false),
                            emit_by_position(b, k, &frame, !transposes_b(p->first)),
                            emit_by_position(b, v, &frame, transposes_b(p->second)),
                            m.mask ? kiln_emit_with_rank(b, m.mask, RANK) : NULL};
    kiln_attention_attrs attrs = {.scale = (float)m.scale};
    kiln_value *attention = kiln_emit(b, &kiln_op_attention, &attrs, inputs, 4);
    kiln_value *by_head = kiln_emit_transpose(b, attention, &(kiln_ints){RANK, {0, 2, 1, 3}});
    return result->type.rank == RANK ? by_head : kiln_emit_reshape_like(b, by_head, result);
}

static kiln_error *recognise_attention(kiln_patch *patch, kiln_node *matmul) {
    pattern p = {.second = matmul};
    if (!is_plain_product(matmul) || !find_pattern(&p)) return NULL;
    return kiln_replace_root(patch, matmul, emit_attention(patch->builder, &p));
}

const kiln_rule kiln_rule_recognise_attention = {"recognise-attention", KILN_OP_MATMUL,
                                                 recognise_attention};
