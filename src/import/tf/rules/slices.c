/* Slicing, splitting and reversing. */
#include "import/formulas.h"
#include "import/tf/rules/rules.h"

/* Bounds that lie beyond either end of any axis. */
#define PAST_END KILN_MAX_ELEMENTS
#define BEFORE_START (-KILN_MAX_ELEMENTS - 1)

/* The operands of one Slice node, gathered axis by axis as int64[1]. */
typedef struct slicer {
    kiln_slice_attrs attrs;
    kiln_value *starts[KILN_MAX_RANK], *ends[KILN_MAX_RANK], *steps[KILN_MAX_RANK];
} slicer;

static kiln_value *one_int(kiln_tf_call *c, int64_t value) {
    return kiln_emit_ints(c->b, &value, 1);
}

static bool is_constant(const kiln_value *x, double expected) {
    double value;
    return kiln_constant_scalar(x, &value) && value == expected;
}

static void add_axis(slicer *s, int axis, kiln_value *start, kiln_value *end, kiln_value *step) {
    if (is_constant(start, 0) && is_constant(end, (double)PAST_END) && is_constant(step, 1)) return;
    int at = s->attrs.axes.count++;
    s->attrs.axes.at[at] = axis;
    s->starts[at] = start;
    s->ends[at] = end;
    s->steps[at] = step;
}

static kiln_value *emit_slicer(kiln_tf_call *c, const slicer *s, kiln_value *x) {
    int count = s->attrs.axes.count;
    if (!count) return x;
    return KILN_EMIT(
        c->b, &kiln_op_slice, &s->attrs, x, kiln_emit_concat(c->b, s->starts, count, 0),
        kiln_emit_concat(c->b, s->ends, count, 0), kiln_emit_concat(c->b, s->steps, count, 0));
}

static kiln_value *slice(kiln_tf_call *c) {
    slicer s = {0};
    for (int axis = 0; axis < c->in[0]->type.rank; axis++) {
        kiln_value *start = kiln_tf_element(c, c->in[1], axis),
                   *size = kiln_tf_element(c, c->in[2], axis);
        kiln_value *takes_rest = WITH_SCALAR(LESS, size, 0), *end = one_int(c, PAST_END);
        if (!is_constant(takes_rest, 1)) {
            kiln_value *sum = BINARY(ADD, start, size);
            end = is_constant(takes_rest, 0) ? sum : kiln_emit_select(c->b, takes_rest, end, sum);
        }
        add_axis(&s, axis, start, end, one_int(c, 1));
    }
    return emit_slicer(c, &s, c->in[0]);
}

/* ---- StridedSlice. ---- */

enum { NEW_AXIS = -1 };

typedef struct strided_slice_plan {
    slicer slicer;
    kiln_value *picks[KILN_MAX_RANK]; /* For an axis that shrinks to an index found at run time. */
    int sources[2 * KILN_MAX_RANK];   /* For each output axis: an input axis, or NEW_AXIS. */
    int rank;
} strided_slice_plan;

static bool has_bit(const kiln_tf_call *c, const char *mask, int bit) {
    return (uint64_t)int_attr(c, mask, 0) >> bit & 1;
}

static void plan_index(kiln_tf_call *c, strided_slice_plan *plan, int entry, int axis) {
    kiln_value *start = kiln_tf_element(c, c->in[1], entry);
    if (!kiln_is_constant(start)) {
        plan->picks[axis] = start;
        return;
    }
    kiln_value *end = is_constant(start, -1) ? one_int(c, PAST_END) : WITH_SCALAR(ADD, start, 1);
    add_axis(&plan->slicer, axis, start, end, one_int(c, 1));
}

static void plan_range(kiln_tf_call *c, strided_slice_plan *plan, int entry, int axis) {
    kiln_value *step = kiln_tf_element(c, c->in[3], entry),
               *is_backwards = WITH_SCALAR(LESS, step, 0);
    kiln_value *start = has_bit(c, "begin_mask", entry)
                            ? kiln_emit_select(c->b, is_backwards, one_int(c, -1), one_int(c, 0))
                            : kiln_tf_element(c, c->in[1], entry);
    kiln_value *end =
        has_bit(c, "end_mask", entry)
            ? kiln_emit_select(c->b, is_backwards, one_int(c, BEFORE_START), one_int(c, PAST_END))
            : kiln_tf_element(c, c->in[2], entry);
    add_axis(&plan->slicer, axis, start, end, step);
    plan->sources[plan->rank++] = axis;
}

static bool plan_strided_slice(kiln_tf_call *c, int entries, strided_slice_plan *plan) {
    int rank = c->in[0]->type.rank, axis = 0, spare = rank;
    for (int i = 0; i < entries; i++)
        spare -= !has_bit(c, "ellipsis_mask", i) && !has_bit(c, "new_axis_mask", i);
    if (spare < 0) return false;
    for (int i = 0; i < entries; i++) {
        if (has_bit(c, "ellipsis_mask", i)) {
            for (; spare > 0; spare--) plan->sources[plan->rank++] = axis++;
        } else if (has_bit(c, "new_axis_mask", i)) {
            plan->sources[plan->rank++] = NEW_AXIS;
        } else if (has_bit(c, "shrink_axis_mask", i)) {
            plan_index(c, plan, i, axis++);
        } else {
            plan_range(c, plan, i, axis++);
        }
    }
    while (axis < rank) plan->sources[plan->rank++] = axis++;
    return plan->rank <= KILN_MAX_RANK;
}

static kiln_value *strided_slice(kiln_tf_call *c) {
    int64_t entries;
    strided_slice_plan plan = {0};
    if (!kiln_tf_fixed_size(c, c->in[1], 0, &entries)) return NULL;
    if (entries > KILN_MAX_RANK || !plan_strided_slice(c, (int)entries, &plan)) {
        return kiln_tf_fail(c, KILN_INVALID_MODEL, "it has too many indices for %s",
                            kiln_type_label(&c->in[0]->type).text);
    }
    kiln_value *x = emit_slicer(c, &plan.slicer, c->in[0]);
    for (int axis = 0; axis < KILN_MAX_RANK; axis++) {
        if (plan.picks[axis]) x = kiln_emit_gather(c->b, x, plan.picks[axis], axis);
    }
    kiln_dim dims[KILN_MAX_RANK];
    for (int i = 0; i < plan.rank; i++) {
        dims[i] = plan.sources[i] == NEW_AXIS ? kiln_dim_of(1) : x->type.dims[plan.sources[i]];
    }
    return kiln_emit_reshape(c->b, x, dims, plan.rank);
}

/* ---- Splitting. ---- */

/* `x` with `axis` stated to have `size`, which a run checks. */
static kiln_value *with_size(kiln_tf_call *c, kiln_value *x, int axis, kiln_dim size) {
    kiln_type type = x->type;
    type.dims[axis] = size;
    return kiln_emit_reshape(c->b, x, type.dims, type.rank);
}

static kiln_value *unpack(kiln_tf_call *c) {
    int axis = kiln_emit_axis(c->b, int_attr(c, "axis", 0), c->in[0]->type.rank);
    if (!kiln_tf_reserve_outputs(c, int_attr(c, "num", 0))) return NULL;
    kiln_value *x = with_size(c, c->in[0], axis, kiln_dim_of(c->out_count));
    for (int i = 0; i < c->out_count; i++) {
        c->out[i] = kiln_emit_squeeze(
            c->b, kiln_emit_slice(c->b, x, axis, kiln_dim_of(i), kiln_dim_of(i + 1)), axis);
    }
    return c->out[0];
}

static kiln_value *split(kiln_tf_call *c) {
    int axis = kiln_tf_input_axis(c, 0, c->in[1]->type.rank);
    if (!kiln_tf_reserve_outputs(c, int_attr(c, "num_split", 0))) return NULL;
    kiln_dim count = kiln_dim_of(c->out_count),
             size = kiln_dim_floor_div(c->in[1]->type.dims[axis], count);
    kiln_value *x = with_size(c, c->in[1], axis, kiln_dim_mul(size, count));
    for (int i = 0; i < c->out_count; i++) {
        kiln_dim start = kiln_dim_mul(size, kiln_dim_of(i));
        c->out[i] = kiln_emit_slice(c->b, x, axis, start, kiln_dim_add(start, size));
    }
    return c->out[0];
}

static kiln_value *split_by_sizes(kiln_tf_call *c) {
    kiln_value *x = c->in[0], *sizes = kiln_emit_cast(c->b, c->in[1], KILN_I64);
    int axis = kiln_tf_input_axis(c, 2, x->type.rank);
    if (!kiln_tf_reserve_outputs(c, int_attr(c, "num_split", 0))) return NULL;
    kiln_value *given = kiln_tf_reduce(c, KILN_REDUCE_SUM, WITH_SCALAR(MAX, sizes, 0), 0, true);
    kiln_value *rest = BINARY(SUB, kiln_emit_dim(c->b, x->type.dims[axis]), given),
               *start = one_int(c, 0);
    for (int i = 0; i < c->out_count; i++) {
        kiln_value *size = kiln_tf_element(c, sizes, i);
        kiln_value *end =
            BINARY(ADD, start, kiln_emit_select(c->b, WITH_SCALAR(LESS, size, 0), rest, size));
        slicer s = {0};
        add_axis(&s, axis, start, end, one_int(c, 1));
        c->out[i] = emit_slicer(c, &s, x);
        start = end;
    }
    return c->out[0];
}

/* ---- Reordering. ---- */

/* The variant tells whether the axes come as a mask. */
static kiln_value *reverse(kiln_tf_call *c) {
    int rank = c->in[0]->type.rank;
    kiln_value *given = c->in[1] = kiln_emit_cast(c->b, c->in[1], KILN_I64);
    kiln_ints axes = kiln_type_count(&given->type) ? kiln_tf_input_ints(c, 1) : (kiln_ints){0};
    slicer s = {0};
    for (int i = 0; i < axes.count; i++) {
        if (c->variant && !axes.at[i]) continue;
        add_axis(&s, kiln_emit_axis(c->b, c->variant ? i : axes.at[i], rank), one_int(c, -1),
                 one_int(c, BEFORE_START), one_int(c, -1));
    }
    return emit_slicer(c, &s, c->in[0]);
}

static kiln_value *reverse_sequence(kiln_tf_call *c) {
    kiln_value *x = c->in[0];
    int rank = x->type.rank, axis = kiln_emit_axis(c->b, int_attr(c, "seq_dim", 0), rank);
    int batch_axis = kiln_emit_axis(c->b, int_attr(c, "batch_dim", 0), rank);
    return kiln_emit_reverse_sequence(c->b, x, c->in[1], axis, batch_axis);
}

static kiln_value *roll(kiln_tf_call *c) {
    kiln_value *x = c->in[0];
    kiln_ints axes = kiln_tf_input_ints(c, 2);
    for (int i = 0; i < axes.count; i++) {
        int axis = kiln_emit_axis(c->b, axes.at[i], x->type.rank);
        kiln_dim size = x->type.dims[axis];
        kiln_value *sources = BINARY(SUB, kiln_tf_iota(c, size), kiln_tf_element(c, c->in[1], i));
        x = kiln_emit_gather(c->b, x, BINARY(MOD, sources, kiln_emit_dim(c->b, size)), axis);
    }
    return x;
}

const kiln_tf_rule kiln_tf_slice_rules[] = {
    {"Slice", 3, slice},
    {"StridedSlice", 4, strided_slice},
    {"Unpack", 1, unpack},
    {"Split", 2, split},
    {"SplitV", 3, split_by_sizes},
    {"Reverse", 2, reverse, true},
    {"ReverseV2", 2, reverse, false},
    {"ReverseSequence", 2, reverse_sequence},
    {"Roll", 3, roll},
    {NULL},
};
