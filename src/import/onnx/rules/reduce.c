/* Reductions, running totals and softmax. */
#include <math.h>

#include "import/onnx/expansions.h"

/* Reductions beyond those of kiln_reduction. */
enum { L1 = KILN_REDUCE_MEAN + 1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

/* What to subtract before exp() so that it cannot overflow. */
static kiln_value *finite_or_zero(kiln_builder *b, kiln_value *peak) {
    return where(b, less_scalar(b, kiln_emit_unary(b, KILN_FN_ABS, peak), INFINITY), peak, 0);
}

/* Keeps the axes. */
static kiln_value *reduce_by_formula(kiln_builder *b, int kind, kiln_value *x,
                                     const kiln_ints *axes) {
    kiln_value *shift = NULL;
    if (kind == LOG_SUM_EXP) {
        shift = finite_or_zero(b, kiln_emit_reduce(b, KILN_REDUCE_MAX, x, axes, true));
        x = kiln_emit_unary(b, KILN_FN_EXP, sub(b, x, shift));
    } else if (kind != LOG_SUM) {
        x = kind == L1 ? kiln_emit_unary(b, KILN_FN_ABS, x) : mul(b, x, x);
    }
    kiln_value *sum = kiln_emit_reduce(b, KILN_REDUCE_SUM, x, axes, true);
    if (kind == L1 || kind == SUM_SQUARE) return sum;
    return add_optional(b, kiln_emit_unary(b, kind == L2 ? KILN_FN_SQRT : KILN_FN_LOG, sum), shift);
}

static kiln_value *reduce(kiln_builder *b, int kind, kiln_value *x, const kiln_ints *axes,
                          bool keep_dims) {
    if (kind < L1) return kiln_emit_reduce(b, (kiln_reduction)kind, x, axes, keep_dims);
    kiln_value *wide = kiln_is_float(x->type.dtype)       ? widened(b, x)
                       : kind == L1 || kind == SUM_SQUARE ? x
                                                          : kiln_emit_cast(b, x, KILN_F64);
    kiln_value *y = cast_like(b, reduce_by_formula(b, kind, wide, axes), x);
    if (keep_dims) return y;
    bool is_reduced[KILN_MAX_RANK] = {false};
    for (int i = 0; i < axes->count; i++)
        is_reduced[kiln_emit_axis(b, axes->at[i], rank_of(x))] = true;
    for (int axis = rank_of(x); axis-- > 0;) {
        if (is_reduced[axis]) y = kiln_emit_squeeze(b, y, axis);
    }
    return y;
}

/* Each axis becomes two, of which one has its size and the other 1; the second ones are reduced. */
static kiln_value *reduce_at_run_time(const kiln_onnx_call *c, kiln_value *axes, int count) {
    if (!kiln_onnx_check_rank(c, 0, 1, KILN_MAX_RANK / 2)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *shape = kiln_emit_shape(b, x);
    kiln_value *flags = kiln_onnx_axis_flags(b, axes, rank_of(x));
    kiln_value *kept = along_axis(b, kiln_emit_select(b, flags, kiln_emit_int(b, 1), shape), 0, 2);
    kiln_value *pairs = CONCAT(b, 1, kept, along_axis(b, where(b, flags, shape, 1), 0, 2));
    kiln_ints seconds = {0};
    for (int axis = 0; axis < rank_of(x); axis++) seconds.at[seconds.count++] = 2 * axis + 1;
    x = KILN_EMIT(b, &kiln_op_reshape, NULL, x, flatten(b, pairs));
    x = reduce(b, c->variant, x, &seconds, false);
    return kiln_onnx_int(c, "keepdims", 1) ? x : kiln_onnx_squeeze_at_run_time(b, x, axes, count);
}

static kiln_value *import_reduce(kiln_onnx_call *c) {
    kiln_value *x = input(c, 0), *axes = kiln_onnx_vector(c, 1, "axes");
    int count = 0;
    if (axes && !kiln_onnx_vector_length(c, axes, KILN_MAX_RANK, &count)) return failed(c);
    kiln_ints known = axes_between(0, kiln_onnx_int(c, "noop_with_empty_axes", 0) ? 0 : rank_of(x));
    if (count && !kiln_constant_ints(axes, &known)) return reduce_at_run_time(c, axes, count);
    return reduce(c->b, c->variant, x, &known, kiln_onnx_int(c, "keepdims", 1));
}

enum { GREATEST, SMALLEST };

static kiln_value *import_arg_reduce(kiln_onnx_call *c) {
    kiln_arg_reduce_attrs attrs = {.axis = kiln_onnx_axis(c, "axis", 0, rank_of(input(c, 0))),
                                   .smallest = c->variant == SMALLEST,
                                   .last_of_ties = kiln_onnx_int(c, "select_last_index", 0)};
    kiln_value *y = KILN_EMIT(c->b, &kiln_op_arg_reduce, &attrs, input(c, 0));
    return kiln_onnx_int(c, "keepdims", 1) ? y : kiln_emit_squeeze(c->b, y, attrs.axis);
}

static kiln_value *import_cumulate(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *axis = as_scalar(b, as_int64(b, input(c, 1)));
    kiln_cumulate_attrs attrs = {.reduction = (kiln_reduction)c->variant,
                                 .axis = 1,
                                 .exclusive = kiln_onnx_int(c, "exclusive", 0),
                                 .reverse = kiln_onnx_int(c, "reverse", 0)};
    kiln_ints known;
    if (kiln_constant_ints(axis, &known)) {
        attrs.axis = kiln_emit_axis(b, known.at[0], rank_of(x));
        return KILN_EMIT(b, &kiln_op_cumulate, &attrs, x);
    }
    kiln_value *y = KILN_EMIT(b, &kiln_op_cumulate, &attrs, kiln_onnx_isolate_axis(b, x, axis));
    return reshape_like(b, y, x);
}

static kiln_error *add_next_in_log_space(kiln_builder *b, void *rows, kiln_value *const *params,
                                         kiln_value **out_results) {
    kiln_value *total = params[1], *next = kiln_emit_gather(b, rows, params[0], 0);
    kiln_value *shift = finite_or_zero(b, maximum(b, total, next));
    kiln_value *sum = kiln_emit_unary(b, KILN_FN_EXP, sub(b, total, shift));
    sum = add(b, sum, kiln_emit_unary(b, KILN_FN_EXP, sub(b, next, shift)));
    out_results[1] = out_results[2] = add(b, kiln_emit_unary(b, KILN_FN_LOG, sum), shift);
    return NULL;
}

/* One shift for the whole axis would lose the prefixes that lie far below its peak. */
static kiln_value *import_log_cum_sum_exp(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    int axis = kiln_onnx_axis(c, "axis", 0, rank_of(input(c, 0)));
    kiln_value *rows = kiln_emit_move_axis(b, widened(b, input(c, 0)), axis, 0);
    if (b->error) return failed(c);
    kiln_value *nothing = kiln_emit_expand(b, scalar_like(b, rows, -INFINITY), rows->type.dims + 1,
                                           rank_of(rows) - 1);
    kiln_onnx_fold fold = {.trips = kiln_emit_dim(b, dim_at(rows, 0)),
                           .initial = &nothing,
                           .carried_count = 1,
                           .collected_count = 1,
                           .step = add_next_in_log_space,
                           .user = rows};
    kiln_value **results = kiln_onnx_emit_fold(c, &fold);
    if (!results) return failed(c);
    kiln_value *totals = reshape_like(b, results[1], rows);
    return cast_like(b, kiln_emit_move_axis(b, totals, 0, axis), input(c, 0));
}

static kiln_value *hardmax(kiln_builder *b, kiln_value *x, int axis) {
    kiln_value *best = KILN_EMIT(b, &kiln_op_arg_reduce, &(kiln_arg_reduce_attrs){axis}, x);
    kiln_value *places = along_axis(b, iota(b, dim_at(x, axis)), axis, rank_of(x));
    return cast_like(b, equal(b, places, best), x);
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

/* Before opset 13, all the axes from `axis` on count as one. */
static kiln_value *import_softmax(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0);
    int rank = rank_of(x), axis = kiln_onnx_axis(c, "axis", c->opset < 13 ? 1 : -1, rank);
    bool is_coerced = c->opset < 13 && !kiln_dim_is(dims_between(x, axis + 1, rank), 1);
    if (is_coerced) {
        x = RESHAPE(b, x, dims_between(x, 0, axis), dims_between(x, axis, rank));
        axis = 1;
    }
    kiln_softmax_attrs attrs = {axis, c->variant == LOG_SOFTMAX};
    x = c->variant == HARDMAX ? hardmax(b, x, axis) : KILN_EMIT(b, &kiln_op_softmax, &attrs, x);
    return is_coerced ? reshape_like(b, x, input(c, 0)) : x;
}

const kiln_onnx_rule kiln_onnx_reduce_rules[] = {
    {"ArgMax", import_arg_reduce, 1, GREATEST},
    {"ArgMin", import_arg_reduce, 1, SMALLEST},
    {"CumProd", import_cumulate, 2, KILN_REDUCE_PRODUCT},
    {"CumSum", import_cumulate, 2, KILN_REDUCE_SUM},
    {"Hardmax", import_softmax, 1, HARDMAX},
    {"LogCumSumExp", import_log_cum_sum_exp, 1},
    {"LogSoftmax", import_softmax, 1, LOG_SOFTMAX},
    {"ReduceL1", import_reduce, 1, L1},
    {"ReduceL2", import_reduce, 1, L2},
    {"ReduceLogSum", import_reduce, 1, LOG_SUM},
    {"ReduceLogSumExp", import_reduce, 1, LOG_SUM_EXP},
    {"ReduceMax", import_reduce, 1, KILN_REDUCE_MAX},
    {"ReduceMean", import_reduce, 1, KILN_REDUCE_MEAN},
    {"ReduceMin", import_reduce, 1, KILN_REDUCE_MIN},
    {"ReduceProd", import_reduce, 1, KILN_REDUCE_PRODUCT},
    {"ReduceSum", import_reduce, 1, KILN_REDUCE_SUM},
    {"ReduceSumSquare", import_reduce, 1, SUM_SQUARE},
    {"Softmax", import_softmax, 1, SOFTMAX},
    {0},
};
