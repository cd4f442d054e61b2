/* Sequences and optionals.
 *
 * Exporters spell split, unbind and stack with sequences. Where a sequence was built by appending
 * to an empty one, its readers take the elements themselves, and no list is left for the run. */
#include "import/onnx/expansions.h"

enum { MOST_UNROLLED_PARTS = 256 };

static kiln_value *new_list(kiln_builder *b, kiln_dtype dtype) {
    return kiln_emit(b, &kiln_op_list_new, &(kiln_list_new_attrs){dtype}, NULL, 0);
}

static kiln_value *append(kiln_builder *b, kiln_value *list, kiln_value *x) {
    return KILN_EMIT(b, &kiln_op_list_insert, NULL, list, x);
}

static const kiln_node *appender_of(const kiln_value *list) {
    const kiln_node *insert = kiln_producer_if(list, KILN_OP_LIST_INSERT);
    return insert && !insert->inputs[2] ? insert : NULL;
}

/* The number of elements appended to an empty list, or -1 for a list made in another way. */
static int known_length(const kiln_value *list) {
    int length = 0;
    for (; appender_of(list); length++) list = list->producer->inputs[0];
    return kiln_producer_if(list, KILN_OP_LIST_NEW) ? length : -1;
}

static kiln_value *import_empty(kiln_onnx_call *c) {
    return new_list(c->b, kiln_onnx_dtype_attr(c, "dtype", KILN_F32));
}

static kiln_value *import_construct(kiln_onnx_call *c) {
    kiln_value *list = new_list(c->b, input(c, 0)->type.dtype);
    for (int i = 0; i < c->input_count; i++) list = append(c->b, list, input(c, i));
    return list;
}

static kiln_value *position(const kiln_onnx_call *c, int index) {
    return input(c, index) ? as_scalar(c->b, input(c, index)) : NULL;
}

static kiln_value *import_insert(kiln_onnx_call *c) {
    return KILN_EMIT(c->b, &kiln_op_list_insert, NULL, input(c, 0), input(c, 1), position(c, 2));
}

static kiln_value *import_erase(kiln_onnx_call *c) {
    return KILN_EMIT(c->b, &kiln_op_list_erase, NULL, input(c, 0), position(c, 1));
}

static kiln_value *import_length(kiln_onnx_call *c) {
    int length = known_length(input(c, 0));
    if (length >= 0) return kiln_emit_int(c->b, length);
    return KILN_EMIT(c->b, &kiln_op_list_length, NULL, input(c, 0));
}

static kiln_value *import_at(kiln_onnx_call *c) {
    kiln_value *list = input(c, 0), *at = position(c, 1);
    int length = known_length(list);
    kiln_ints known;
    if (!kiln_constant_ints(at, &known) || known.at[0] < -length || known.at[0] >= length) {
        return KILN_EMIT(c->b, &kiln_op_list_get, NULL, list, at);
    }
    int64_t later = known.at[0] < 0 ? -1 - known.at[0] : length - 1 - known.at[0];
    while (later-- > 0) list = list->producer->inputs[0];
    return list->producer->inputs[1];
}

static kiln_value *concat_known(const kiln_onnx_call *c, int length, int axis, bool is_new_axis) {
    kiln_value **parts = kiln_onnx_scratch(c, (size_t)length, sizeof(kiln_value *));
    if (!parts) return failed(c);
    const kiln_value *list = input(c, 0);
    for (int i = length; i-- > 0; list = list->producer->inputs[0]) {
        parts[i] = list->producer->inputs[1];
        if (is_new_axis) parts[i] = kiln_emit_unsqueeze(c->b, parts[i], axis);
    }
    return kiln_emit_concat(c->b, parts, length, axis);
}

typedef struct list_axis {
    kiln_value *list;
    int axis;
} list_axis;

static kiln_error *bring_axis_forward(kiln_builder *b, void *user, kiln_value *const *params,
                                      kiln_value **out_results) {
    const list_axis *source = user;
    kiln_value *x = KILN_EMIT(b, &kiln_op_list_get, NULL, source->list, params[0]);
    out_results[1] = kiln_emit_move_axis(b, x, source->axis, 0);
    return NULL;
}

static kiln_value *import_concat(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *list = input(c, 0);
    bool is_new_axis = kiln_onnx_int(c, "new_axis", 0);
    int axis = kiln_onnx_axis(c, "axis", 0, rank_of(list) + is_new_axis),
        length = known_length(list);
    if (length > 0) return concat_known(c, length, axis, is_new_axis);
    if (!is_new_axis && axis > 0) {
        kiln_onnx_fold fold = {.trips = KILN_EMIT(b, &kiln_op_list_length, NULL, list),
                               .collected_count = 1,
                               .step = bring_axis_forward,
                               .user = &(list_axis){list, axis},
                               .keeps_lists = true};
        kiln_value **results = kiln_onnx_emit_fold(c, &fold);
        if (!results) return failed(c);
        list = results[0];
    }
    kiln_list_stack_attrs attrs = {.concat = !is_new_axis};
    return kiln_emit_move_axis(b, KILN_EMIT(b, &kiln_op_list_stack, &attrs, list), 0, axis);
}

typedef struct splitter {
    kiln_value *x, *sizes; /* One size for all the parts, or one for each. */
    int axis;
    bool drops_axis;
} splitter;

/* Takes (index, start) and gives the next start and the part. */
static kiln_error *split_step(kiln_builder *b, void *user, kiln_value *const *params,
                              kiln_value **out_results) {
    const splitter *s = user;
    kiln_value *size = rank_of(s->sizes) ? kiln_emit_gather(b, s->sizes, params[0], 0) : s->sizes;
    out_results[1] = add(b, params[1], size);
    if (s->drops_axis) {
        out_results[2] = kiln_emit_gather(b, s->x, params[0], s->axis);
        return NULL;
    }
    /* A Gather's shape is known where a Slice's, from a computed start, is not. */
    if (!rank_of(s->sizes) && kiln_dim_is(kiln_type_element(&size->type, 0), 1)) {
        out_results[2] = kiln_emit_gather(b, s->x, params[1], s->axis);
        return NULL;
    }
    kiln_slice_attrs attrs = {{1, {s->axis}}};
    kiln_value *step = kiln_emit_ints(b, (int64_t[]){1}, 1);
    out_results[2] = KILN_EMIT(b, &kiln_op_slice, &attrs, s->x, params[1], out_results[1], step);
    return NULL;
}

static kiln_value *import_split(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    splitter s = {.x = input(c, 0),
                  .sizes = input(c, 1) ? as_int64(b, input(c, 1)) : kiln_emit_int(b, 1),
                  .axis = kiln_onnx_axis(c, "axis", 0, rank_of(input(c, 0))),
                  .drops_axis = !input(c, 1) && !kiln_onnx_int(c, "keepdims", 1)};
    kiln_value *count =
        kiln_emit_dim(b, rank_of(s.sizes) ? dim_at(s.sizes, 0) : dim_at(s.x, s.axis));
    if (!rank_of(s.sizes)) count = divide(b, sub_scalar(b, add(b, count, s.sizes), 1), s.sizes);
    const kiln_node *repeat = kiln_producer_if(s.sizes, KILN_OP_EXPAND);
    if (repeat && !rank_of(repeat->inputs[0])) s.sizes = repeat->inputs[0];
    kiln_value *start = kiln_emit_ints(b, (int64_t[]){0}, 1);
    kiln_ints known;
    if (!kiln_constant_ints(count, &known) || known.at[0] > MOST_UNROLLED_PARTS) {
        kiln_onnx_fold fold = {count, NULL, &start, 1, 1, split_step, &s, .keeps_lists = true};
        kiln_value **results = kiln_onnx_emit_fold(c, &fold);
        return results ? results[1] : failed(c);
    }
    kiln_value *list = new_list(b, s.x->type.dtype), *results[3];
    for (int64_t i = 0; i < known.at[0]; i++) {
        kiln_builder_fail(b,
                          split_step(b, &s, (kiln_value *[]){kiln_emit_int(b, i), start}, results));
        start = results[1];
        list = append(b, list, results[2]);
    }
    return list;
}

static kiln_value *import_optional(kiln_onnx_call *c) {
    return input(c, 0) ? input(c, 0) : &c->scope->importer->empty_optional;
}

static kiln_value *import_has_element(kiln_onnx_call *c) {
    return kiln_emit_scalar(c->b, KILN_BOOL,
                            import_optional(c) != &c->scope->importer->empty_optional);
}

const kiln_onnx_rule kiln_onnx_sequence_rules[] = {
    {"ConcatFromSequence", import_concat, 1, .takes = KILN_ONNX_SEQUENCES},
    {"Optional", import_optional, .takes = KILN_ONNX_SEQUENCES},
    {"OptionalGetElement", import_optional, 1, .takes = KILN_ONNX_SEQUENCES},
    {"OptionalHasElement", import_has_element, .takes = KILN_ONNX_OPTIONALS},
    {"SequenceAt", import_at, 2, .takes = KILN_ONNX_SEQUENCES},
    {"SequenceConstruct", import_construct, 1},
    {"SequenceEmpty", import_empty},
    {"SequenceErase", import_erase, 1, .takes = KILN_ONNX_SEQUENCES},
    {"SequenceInsert", import_insert, 2, .takes = KILN_ONNX_SEQUENCES},
    {"SequenceLength", import_length, 1, .takes = KILN_ONNX_SEQUENCES},
    {"SplitToSequence", import_split, 1},
    {0},
};
