/* The integer arithmetic by which exporters count and cut their lists. */
#include "passes/detect/trace.h"
#include "passes/match.h"

static kiln_dim shared_length(const kiln_symbol *symbol, void *user) {
    const kiln_meaning *meaning = &((const kiln_trace *)user)->meanings[symbol->origin->id];
    bool has_rows = meaning->kind == KILN_MEANS_COLUMN || meaning->kind == KILN_MEANS_COUNTING;
    return has_rows && meaning->axis == symbol->axis ? meaning->length
                                                     : symbol->origin->type.dims[symbol->axis];
}

kiln_dim kiln_trace_dim(const kiln_trace *t, kiln_dim dim) {
    kiln_dim shared = kiln_dim_substitute(dim, shared_length, (void *)t);
    return kiln_dim_is_unknown(shared) ? dim : shared;
}

static bool is_wide_integer(const kiln_type *type) {
    return !type->is_list && (type->dtype == KILN_I32 || type->dtype == KILN_I64);
}

bool kiln_trace_amount(const kiln_trace *t, const kiln_value *value, kiln_amount *out) {
    const kiln_meaning *meaning = &t->meanings[value->id];
    if (meaning->kind == KILN_MEANS_AMOUNT) {
        *out = meaning->amount;
        return true;
    }
    if (!is_wide_integer(&value->type) || kiln_type_count(&value->type) != 1) return false;
    *out = (kiln_amount){kiln_trace_dim(t, kiln_type_element(&value->type, 0))};
    return !kiln_dim_is_unknown(out->most);
}

static bool lesser(const kiln_trace *t, const kiln_value *x, const kiln_value *y,
                   kiln_amount *out) {
    kiln_amount other;
    if (!kiln_trace_amount(t, x, out) || !kiln_trace_amount(t, y, &other) ||
        (out->mask.list && other.mask.list)) {
        return false;
    }
    out->most = kiln_dim_min(out->most, other.most);
    if (other.mask.list) out->mask = other.mask;
    return !kiln_dim_is_unknown(out->most);
}

static bool selected(const kiln_trace *t, const kiln_node *select, kiln_amount *out) {
    const kiln_node *test = kiln_producer_if_fn(select->inputs[0], KILN_FN_LESS);
    kiln_amount x, y;
    if (!test || !kiln_trace_amount(t, test->inputs[0], &x) ||
        !kiln_trace_amount(t, test->inputs[1], &y)) {
        return false;
    }
    if (select->inputs[1] == test->inputs[0] && select->inputs[2] == test->inputs[1]) {
        return lesser(t, test->inputs[0], test->inputs[1], out);
    }
    if (!y.mask.list && kiln_dim_less(x.most, y.most)) {
        return kiln_trace_amount(t, select->inputs[1], out);
    }
    kiln_dim least = x.mask.list ? kiln_dim_min(x.most, kiln_dim_of(0)) : x.most;
    return kiln_dim_less_equal(y.most, least) && kiln_trace_amount(t, select->inputs[2], out);
}

/* sum(cast(mask)) */
static bool counted(const kiln_trace *t, const kiln_node *reduce, kiln_amount *out) {
    const kiln_node *cast = kiln_producer_if_fn(reduce->inputs[0], KILN_FN_CAST);
    if (!cast || ((const kiln_reduce_attrs *)reduce->attrs)->reduction != KILN_REDUCE_SUM) {
        return false;
    }
    const kiln_meaning *mask = &t->meanings[cast->inputs[0]->id];
    *out = (kiln_amount){mask->length, mask->column};
    return mask->kind == KILN_MEANS_COLUMN && mask->column.field->dtype == KILN_BOOL &&
           mask->column.field->width == 1;
}

static bool amount_from(const kiln_trace *t, const kiln_node *node, kiln_amount *out) {
    if (kiln_trace_amount(t, node->outputs[0], out)) return true;
    if (node->op == &kiln_op_reshape) return kiln_trace_amount(t, node->inputs[0], out);
    if (node->op == &kiln_op_reduce) return counted(t, node, out);
    switch (kiln_fn_of(node)) {
    case KILN_FN_CAST:
        return kiln_trace_amount(t, node->inputs[0], out) &&
               (node->outputs[0]->type.dtype == KILN_I64 || !kiln_dim_is_constant(out->most) ||
                out->most.value == (int32_t)out->most.value);
    case KILN_FN_MIN: return lesser(t, node->inputs[0], node->inputs[1], out);
    case KILN_FN_SELECT: return selected(t, node, out);
    default: return false;
    }
}

kiln_meaning kiln_trace_integers(const kiln_trace *t, const kiln_node *node) {
    const kiln_type *type = &node->outputs[0]->type;
    kiln_meaning meaning = {0};
    if (!is_wide_integer(type)) return meaning;
    if (node->op == &kiln_op_iota && kiln_trace_amount(t, node->inputs[0], &meaning.amount) &&
        kiln_dim_less_equal(kiln_dim_of(0), meaning.amount.most)) {
        int64_t ceiling = kiln_dim_ceiling(meaning.amount.most);
        meaning.kind = KILN_MEANS_COUNTING;
        meaning.length = !meaning.amount.mask.list ? meaning.amount.most
                         : ceiling == INT64_MAX    ? type->dims[0]
                                                : kiln_dim_min(type->dims[0], kiln_dim_of(ceiling));
    } else if (kiln_fn_of(node) == KILN_FN_CAST &&
               t->meanings[node->inputs[0]->id].kind == KILN_MEANS_COUNTING) {
        meaning = t->meanings[node->inputs[0]->id];
    } else if (kiln_type_count(type) == 1 && amount_from(t, node, &meaning.amount)) {
        meaning.kind = KILN_MEANS_AMOUNT;
    }
    return meaning;
}
