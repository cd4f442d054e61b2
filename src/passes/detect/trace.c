#include "passes/detect/trace.h"

#include "passes/match.h"

static const kiln_column no_column;

static kiln_filler known(double value) {
    return (kiln_filler){KILN_FILLER_KNOWN, value};
}

static kiln_dim size_of(const kiln_trace *t, const kiln_value *value, int axis) {
    return kiln_trace_dim(t, value->type.dims[axis]);
}

/* The elements in each row along `axis`, or 0 if that varies. */
static int64_t row_width(const kiln_value *value, int axis) {
    kiln_dim width = kiln_dim_product(value->type.dims + axis + 1, value->type.rank - axis - 1);
    return kiln_dim_is_constant(width) ? width.value : 0;
}

/* With no list unless `value` is a column along `axis`. */
static const kiln_column *column_at(const kiln_trace *t, const kiln_value *value, int axis) {
    const kiln_meaning *meaning = &t->meanings[value->id];
    return meaning->kind == KILN_MEANS_COLUMN && meaning->axis == axis ? &meaning->column
                                                                       : &no_column;
}

static void define(kiln_trace *t, const kiln_value *value, int axis, kiln_column column) {
    if (!column.list || !column.field) return;
    t->meanings[value->id] =
        (kiln_meaning){KILN_MEANS_COLUMN, column, axis, .length = column.list->length};
}

static bool is_filled(const kiln_value *value, double *out) {
    const kiln_node *expand = kiln_producer_if(value, KILN_OP_EXPAND);
    const kiln_value *source = expand ? expand->inputs[0] : value;
    return kiln_is_uniform(source, out) && (value->type.dtype != KILN_I64 || (float)*out == *out);
}

static kiln_column whole_column(kiln_trace *t, kiln_value *value, int axis) {
    return (kiln_column){kiln_list_of_all(&t->fields, size_of(t, value, axis)),
                         kiln_field_row(&t->fields, value, row_width(value, axis))};
}

static kiln_column positions_in(kiln_trace *t, kiln_box_list *list, kiln_box_list *source,
                                kiln_dtype dtype) {
    if (!source) return no_column;
    kiln_field model = {KILN_FIELD_POSITION, dtype, 1, .subject = source};
    if (kiln_list_is_whole(source)) model = (kiln_field){KILN_FIELD_INDEX, dtype, 1};
    return (kiln_column){list, kiln_field_of(&t->fields, model), {KILN_FILLER_POSITIONS}};
}

static void *new_array(kiln_trace *t, int count) {
    void *array = kiln_arena_array(&t->fields.arena, (size_t)count, sizeof(void *));
    t->fields.failed |= !array;
    return array;
}

/* The number in all the rows of class `c`, which start at `*row` of a constant. */
static bool number_of_class(const kiln_trace *t, const kiln_value *value, const kiln_box_list *list,
                            int c, int64_t *row, double *out) {
    const kiln_node *concat = kiln_producer_if(value, KILN_OP_CONCAT);
    kiln_dim length = list->classes[c]->length;
    if (concat) {
        return concat->input_count == list->class_count && is_filled(concat->inputs[c], out) &&
               kiln_dim_equal(size_of(t, concat->inputs[c], 0), length);
    }
    if (!kiln_is_constant(value) || !kiln_dim_is_constant(length) || length.value < 1 ||
        *row + length.value > kiln_type_count(&value->type)) {
        return false;
    }
    *out = kiln_load_float(value->type.dtype, value->weight->data, *row);
    for (int64_t end = *row + length.value; *row < end; ++*row) {
        if (kiln_load_float(value->type.dtype, value->weight->data, *row) != *out) return false;
    }
    return (float)*out == *out;
}

/* What `value` holds for the boxes of `list`. Class numbers come as plain constants. */
static kiln_column column_of(kiln_trace *t, kiln_value *value, kiln_box_list *list) {
    kiln_dtype dtype = value->type.dtype;
    double number;
    if (column_at(t, value, 0)->list == list) return *column_at(t, value, 0);
    if (value->type.rank != 1) return no_column;
    if (is_filled(value, &number)) {
        return (kiln_column){list, kiln_field_number(&t->fields, dtype, number), known(number)};
    }
    kiln_field **numbers = list->classes ? new_array(t, list->class_count) : NULL;
    if (!numbers) return no_column;
    int64_t row = 0;
    for (int c = 0; c < list->class_count; c++) {
        if (!number_of_class(t, value, list, c, &row, &number)) return no_column;
        numbers[c] = kiln_field_number(&t->fields, dtype, number);
    }
    return (kiln_column){list, kiln_field_by_class(&t->fields, numbers, list->class_count)};
}

static kiln_column cut(kiln_trace *t, kiln_column column, const kiln_amount *amount,
                       const kiln_value *result) {
    column.list = kiln_list_cut(&t->fields, column.list, amount, size_of(t, result, 0));
    return column;
}

/* True for 0 to some amount - 1. */
static bool is_counting(const kiln_trace *t, const kiln_value *value, kiln_meaning *out) {
    *out = t->meanings[value->id];
    if (!kiln_is_constant(value) || value->type.rank != 1 || kiln_is_float(value->type.dtype)) {
        return out->kind == KILN_MEANS_COUNTING;
    }
    out->amount.most = out->length = value->type.dims[0];
    for (int64_t i = 0; i < out->length.value; i++) {
        if (kiln_load_int(value->type.dtype, value->weight->data, i) != i) return false;
    }
    return true;
}

static void trace_gather(kiln_trace *t, const kiln_node *node) {
    const kiln_gather_attrs *attrs = node->attrs;
    kiln_value *x = node->inputs[0], *result = node->outputs[0];
    if (attrs->axis || attrs->batch_dims || attrs->to || node->inputs[1]->type.rank != 1) return;
    kiln_meaning counting;
    if (is_counting(t, node->inputs[1], &counting)) {
        define(t, result, 0, cut(t, *column_at(t, x, 0), &counting.amount, result));
        return;
    }
    const kiln_column *places = column_at(t, node->inputs[1], 0);
    if (!places->list) return;
    kiln_column column = no_column;
    if (places->field->kind == KILN_FIELD_INDEX) column = whole_column(t, x, 0);
    if (places->field->kind == KILN_FIELD_POSITION)
        column = column_of(t, x, places->field->subject);
    column.list = places->list;
    if (places->filler.state != KILN_FILLER_POSITIONS) column.filler.state = KILN_FILLER_UNKNOWN;
    define(t, result, 0, column);
}

static kiln_column trace_non_zero(kiln_trace *t, const kiln_node *node, const kiln_value *result) {
    kiln_value *mask = node->inputs[0];
    if (mask->type.rank != 1 || mask->type.dtype != KILN_BOOL) return no_column;
    kiln_column *column = (kiln_column *)column_at(t, mask, 0), whole;
    if (!column->list) whole = whole_column(t, mask, 0), column = &whole;
    kiln_box_list *list = kiln_list_filter(&t->fields, column, result->type.dims[0]);
    return positions_in(t, list, column->list, KILN_I64);
}

static kiln_column trace_nms(kiln_trace *t, const kiln_value *found, const kiln_value *result) {
    const kiln_node *node = found->producer;
    const kiln_dim *dims = node->inputs[1]->type.dims;
    kiln_amount limit;
    if (!kiln_dim_is(dims[0], 1) || !kiln_dim_is(dims[2], 1) ||
        !kiln_trace_amount(t, node->inputs[2], &limit) || limit.mask.list) {
        return no_column;
    }
    kiln_column boxes = *column_at(t, node->inputs[0], 1),
                scores = *column_at(t, node->inputs[1], 1);
    if (!boxes.list || boxes.list != scores.list || boxes.list->scores) {
        scores = whole_column(t, node->inputs[1], 1);
        boxes = (kiln_column){scores.list, kiln_field_row(&t->fields, node->inputs[0], 4)};
    }
    kiln_dim length = kiln_dim_min(result->type.dims[0], size_of(t, found, 2));
    kiln_box_list *list = kiln_list_suppress(&t->fields, node, boxes, scores, limit.most, length);
    return found->index ? (kiln_column){list, scores.field}
                        : positions_in(t, list, boxes.list, KILN_I64);
}

/* x[:end], where `end` is data: the boxes that an earlier stage left valid. */
static kiln_column trace_valid_rows(kiln_trace *t, kiln_value *x, kiln_value *end,
                                    const kiln_value *result) {
    kiln_column column = whole_column(t, x, 0), mask = {column.list};
    mask.field = kiln_field_of(&t->fields, (kiln_field){KILN_FIELD_BEFORE, KILN_BOOL, 1,
                                                        .subject = kiln_before_reshapes(end)});
    column.list = kiln_list_filter(&t->fields, &mask, result->type.dims[0]);
    return column;
}

static kiln_column trace_first_rows(kiln_trace *t, const kiln_node *slice) {
    kiln_value *x = slice->inputs[0], *end = slice->inputs[2], *result = slice->outputs[0];
    const kiln_value *found = kiln_before_reshapes(x), *count = kiln_before_reshapes(end);
    const kiln_node *finder = found->producer;
    if (finder && finder == count->producer && count->index == finder->output_count - 1 &&
        found != count && row_width(x, 0) == 1) {
        if (finder->op == &kiln_op_non_zero) return trace_non_zero(t, finder, result);
        if (finder->op == &kiln_op_nms) return trace_nms(t, found, result);
    }
    kiln_amount amount;
    if (!kiln_trace_amount(t, end, &amount)) return trace_valid_rows(t, x, end, result);
    if (!kiln_dim_less_equal(kiln_dim_of(0), amount.most)) return no_column;
    return cut(t, *column_at(t, x, 0), &amount, result);
}

static void trace_slice(kiln_trace *t, const kiln_node *node) {
    const kiln_ints *axes = &((const kiln_slice_attrs *)node->attrs)->axes;
    kiln_column column = *column_at(t, node->inputs[0], 0);
    kiln_range range;
    double start, step;
    if (column.list && kiln_slice_range(node, &range) && range.axis == 1 &&
        range.end > range.begin) {
        int64_t inner = row_width(node->inputs[0], 1);
        column.field = kiln_field_part(&t->fields, column.field, range.begin * inner,
                                       (range.end - range.begin) * inner);
        define(t, node->outputs[0], 0, column);
    } else if (axes->count == 1 && axes->at[0] == 0 &&
               kiln_constant_scalar(node->inputs[1], &start) && start == 0 &&
               kiln_constant_scalar(node->inputs[3], &step) && step == 1) {
        define(t, node->outputs[0], 0, trace_first_rows(t, node));
    }
}

static void trace_reshape(kiln_trace *t, const kiln_node *node) {
    const kiln_meaning *from = &t->meanings[node->inputs[0]->id];
    const kiln_value *result = node->outputs[0];
    if (from->kind != KILN_MEANS_COLUMN) return;
    for (int axis = 0; axis < result->type.rank; axis++) {
        if (kiln_dim_is(result->type.dims[axis], 1)) continue;
        if (row_width(result, axis) == from->column.field->width)
            define(t, result, axis, from->column);
        return;
    }
}

static kiln_filler filler_after(kiln_fn fn, const kiln_filler *args) {
    bool is_known[3];
    for (int i = 0; i < 3; i++) is_known[i] = args[i].state == KILN_FILLER_KNOWN;
    if (fn == KILN_FN_SELECT && is_known[0]) {
        int chosen = args[0].value != 0 ? 1 : 2;
        if (is_known[chosen]) return args[chosen];
    }
    if (fn == KILN_FN_SELECT && is_known[1] && is_known[2] && args[1].value == args[2].value) {
        return args[1];
    }
    if (fn == KILN_FN_LESS && is_known[0] && is_known[1])
        return known(args[0].value < args[1].value);
    if (fn == KILN_FN_LESS_EQUAL && is_known[0] && is_known[1]) {
        return known(args[0].value <= args[1].value);
    }
    return (kiln_filler){KILN_FILLER_UNKNOWN};
}

static bool note_origin(const kiln_symbol *symbol, void *user) {
    *(const kiln_value **)user = symbol->origin;
    return true;
}

/* counting < length: true for a list's boxes and false for the filler behind them. */
static kiln_column trace_is_real(kiln_trace *t, const kiln_node *less) {
    const kiln_value *origin = NULL;
    kiln_meaning counting;
    kiln_amount amount;
    if (!is_counting(t, less->inputs[0], &counting) || less->outputs[0]->type.rank != 1 ||
        !kiln_trace_amount(t, less->inputs[1], &amount) || amount.mask.list ||
        !kiln_dim_any_symbol(kiln_type_element(&less->inputs[1]->type, 0), note_origin,
                             (void *)&origin)) {
        return no_column;
    }
    kiln_box_list *list = column_at(t, origin, 0)->list;
    if (!list || !kiln_dim_equal(list->length, amount.most) ||
        !kiln_dim_less_equal(list->length, counting.length)) {
        return no_column;
    }
    return (kiln_column){kiln_list_pad(&t->fields, list, counting.length),
                         kiln_field_number(&t->fields, KILN_BOOL, 1), known(0)};
}

/* An operand as a column of `list`, if broadcasting pairs its elements with the result's rows. */
static kiln_column operand_of(kiln_trace *t, kiln_value *operand, const kiln_value *result,
                              kiln_box_list *list) {
    const kiln_type *type = &operand->type;
    int64_t width = row_width(result, 0), count = kiln_type_count(type);
    kiln_column column = *column_at(t, operand, 0);
    if (column.list) {
        bool fits = column.list == list && type->rank == result->type.rank &&
                    (column.field->width == 1 || column.field->width == width);
        return fits ? column : no_column;
    }
    if (count != 1 && (count != width || type->rank >= result->type.rank)) return no_column;
    column = (kiln_column){list, kiln_field_shared(&t->fields, operand)};
    if (column.field && column.field->kind == KILN_FIELD_NUMBER) {
        column.filler = known(column.field->number);
    }
    return column;
}

static void trace_elementwise(kiln_trace *t, const kiln_node *node) {
    const kiln_value *result = node->outputs[0];
    kiln_fn fn = kiln_fn_of(node);
    kiln_dtype dtype = result->type.dtype;
    kiln_box_list *list = NULL;
    for (int i = 0; i < kiln_fn_arity(fn) && !list; i++)
        list = column_at(t, node->inputs[i], 0)->list;
    if (!list) {
        if (fn == KILN_FN_LESS) define(t, result, 0, trace_is_real(t, node));
        return;
    }
    kiln_field *args[3] = {0};
    kiln_filler fillers[3] = {0};
    for (int i = 0; i < kiln_fn_arity(fn); i++) {
        kiln_column operand = operand_of(t, node->inputs[i], result, list);
        if (!operand.field) return;
        args[i] = operand.field;
        fillers[i] = operand.filler;
    }
    kiln_column column = {list, NULL, filler_after(fn, fillers)};
    if (fn == KILN_FN_CAST && (dtype == KILN_I32 || dtype == KILN_I64) &&
        (args[0]->kind == KILN_FIELD_INDEX || args[0]->kind == KILN_FIELD_POSITION)) {
        kiln_field model = *args[0];
        model.dtype = dtype;
        column = (kiln_column){list, kiln_field_of(&t->fields, model), fillers[0]};
    } else if (fn == KILN_FN_SELECT && kiln_field_is_true(args[0])) {
        column.field = args[1];
    } else {
        column.field = kiln_field_apply(&t->fields, fn, dtype, args);
    }
    if (column.field && column.field->width == row_width(result, 0)) define(t, result, 0, column);
}

static kiln_column padded(kiln_trace *t, kiln_column column, const kiln_value *result,
                          double filler) {
    return (kiln_column){kiln_list_pad(&t->fields, column.list, size_of(t, result, 0)),
                         column.field, known(filler)};
}

static void trace_pad(kiln_trace *t, const kiln_node *node) {
    const kiln_value *result = node->outputs[0];
    const kiln_column *column = column_at(t, node->inputs[0], 0);
    double filler = 0;
    if (!column->list || ((const kiln_pad_attrs *)node->attrs)->mode != KILN_PAD_CONSTANT ||
        (node->inputs[2] && !is_filled(node->inputs[2], &filler)) ||
        !kiln_dim_less_equal(column->list->length, size_of(t, result, 0))) {
        return;
    }
    for (int i = 0; i < 2 * result->type.rank; i++) {
        kiln_dim pad = kiln_type_element(&node->inputs[1]->type, i);
        if (i != result->type.rank && !kiln_dim_is(pad, 0)) return;
    }
    define(t, result, 0, padded(t, *column, result, filler));
}

static void trace_concat(kiln_trace *t, const kiln_node *node) {
    const kiln_value *result = node->outputs[0];
    int axis = ((const kiln_axis_attrs *)node->attrs)->axis, count = node->input_count;
    kiln_column column = *column_at(t, node->inputs[0], 0);
    double filler;
    if (!column.list || axis > 1) return;
    if (axis == 0 && count == 2 && is_filled(node->inputs[1], &filler)) {
        define(t, result, 0, padded(t, column, result, filler));
        return;
    }
    kiln_box_list **lists = new_array(t, count);
    kiln_field **parts = new_array(t, count);
    for (int i = 0; i < count; i++) {
        const kiln_column *part = column_at(t, node->inputs[i], 0);
        if (!lists || !parts || !part->list || (axis && part->list != column.list)) return;
        lists[i] = part->list;
        parts[i] = part->field;
        if (part->filler.state != KILN_FILLER_KNOWN || part->filler.value != column.filler.value) {
            column.filler.state = KILN_FILLER_UNKNOWN;
        }
    }
    if (axis) {
        column.field = kiln_field_of(&t->fields, (kiln_field){KILN_FIELD_BESIDE, result->type.dtype,
                                                              row_width(result, 0), .count = count,
                                                              .args = parts});
    } else {
        column.list = kiln_list_join(&t->fields, lists, count, size_of(t, result, 0));
        column.field = kiln_field_by_class(&t->fields, parts, count);
    }
    define(t, result, 0, column);
}

static void trace_top_k(kiln_trace *t, const kiln_node *node) {
    const kiln_column *key = column_at(t, node->inputs[0], 0);
    kiln_amount amount;
    if (node->inputs[0]->type.rank != 1 || ((const kiln_top_k_attrs *)node->attrs)->smallest ||
        !kiln_trace_amount(t, node->inputs[1], &amount)) {
        return;
    }
    kiln_column sorted = {kiln_list_sort(&t->fields, key), key->field, key->filler};
    sorted = cut(t, sorted, &amount, node->outputs[0]);
    define(t, node->outputs[0], 0, sorted);
    define(t, node->outputs[1], 0, positions_in(t, sorted.list, key->list, KILN_I64));
}

static void trace_node(kiln_trace *t, const kiln_node *node) {
    kiln_meaning *meaning = &t->meanings[node->outputs[0]->id];
    *meaning = kiln_trace_integers(t, node);
    if (meaning->kind) return;
    switch (node->op->id) {
    case KILN_OP_CONCAT: trace_concat(t, node); break;
    case KILN_OP_ELEMENTWISE: trace_elementwise(t, node); break;
    case KILN_OP_GATHER: trace_gather(t, node); break;
    case KILN_OP_PAD: trace_pad(t, node); break;
    case KILN_OP_RESHAPE: trace_reshape(t, node); break;
    case KILN_OP_SLICE: trace_slice(t, node); break;
    case KILN_OP_TOP_K: trace_top_k(t, node); break;
    default: break;
    }
}

kiln_error *kiln_trace_region(const kiln_region *region, kiln_trace *out) {
    *out = (kiln_trace){0};
    out->meanings = KILN_NEW(&out->fields.arena, kiln_meaning, region->graph->value_count);
    if (!out->meanings) return kiln_out_of_memory();
    KILN_EACH_NODE (node, region) {
        if (node->output_count) trace_node(out, node);
    }
    return out->fields.failed ? kiln_out_of_memory() : NULL;
}
