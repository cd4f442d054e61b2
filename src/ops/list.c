/* The shape rules of the list operators, which the runtime carries out. */
#include "ops/rules.h"

static kiln_error *expect_list(const kiln_type *type) {
    KILN_REQUIRE(type->is_list, "a list is needed, not %s", kiln_type_label(type).text);
    return NULL;
}

static kiln_error *expect_tensor(const kiln_type *type, const char *what) {
    KILN_REQUIRE(!type || !type->is_list, "%s must be a tensor, not a list", what);
    return NULL;
}

static kiln_error *expect_position(const kiln_type *type, const char *what) {
    KILN_TRY(expect_tensor(type, what));
    KILN_TRY(kiln_expect_index(type, what));
    return kiln_expect_rank(type, 0, what);
}

static kiln_error *element_of(const kiln_type *list, kiln_type *out) {
    KILN_TRY(expect_list(list));
    if (list->rank == KILN_RANK_UNSET) {
        return kiln_errorf(KILN_UNSUPPORTED,
                           "the list is read before anything is written to it, so the rank of its "
                           "elements is unknown; give it an element shape in the model");
    }
    *out = kiln_type_like(list, list->dtype);
    return NULL;
}

static kiln_type list_of(const kiln_type *element) {
    kiln_type list = kiln_type_like(element, element->dtype);
    list.is_list = true;
    return list;
}

static kiln_error *infer_new(const kiln_inference *in) {
    kiln_dtype dtype = ((const kiln_list_new_attrs *)in->attrs)->dtype;
    const kiln_type *fill = in->inputs[1];
    KILN_TRY(expect_position(in->inputs[0], "the length"));
    KILN_TRY(expect_tensor(fill, "the fill"));
    *in->outputs = fill ? list_of(fill) : (kiln_type){dtype, true, KILN_RANK_UNSET};
    return kiln_expect_dtype(fill, dtype, "the fill");
}

static kiln_error *infer_length(const kiln_inference *in) {
    in->outputs->dtype = KILN_I64;
    return expect_list(in->inputs[0]);
}

static kiln_error *infer_get(const kiln_inference *in) {
    KILN_TRY(expect_position(in->inputs[1], "the position"));
    return element_of(in->inputs[0], in->outputs);
}

static kiln_error *infer_write(const kiln_inference *in, const kiln_type *position,
                               const kiln_type *element) {
    KILN_TRY(expect_list(in->inputs[0]));
    KILN_TRY(expect_position(position, "the position"));
    KILN_TRY(expect_tensor(element, "the element"));
    kiln_type written = list_of(element);
    return kiln_type_join(in->inputs[0], &written, in->outputs);
}

static kiln_error *infer_set(const kiln_inference *in) {
    return infer_write(in, in->inputs[1], in->inputs[2]);
}

static kiln_error *infer_insert(const kiln_inference *in) {
    return infer_write(in, in->inputs[2], in->inputs[1]);
}

static kiln_error *infer_erase(const kiln_inference *in) {
    *in->outputs = *in->inputs[0];
    KILN_TRY(expect_list(in->inputs[0]));
    return expect_position(in->inputs[1], "the position");
}

static kiln_error *infer_stack(const kiln_inference *in) {
    int joined = ((const kiln_list_stack_attrs *)in->attrs)->concat;
    kiln_type element = {0};
    KILN_TRY(element_of(in->inputs[0], &element));
    KILN_REQUIRE(element.rank >= joined, "scalars have no axis to be joined along");
    *in->outputs = (kiln_type){element.dtype, .rank = 1, .dims = {kiln_dim_unknown()}};
    return kiln_type_append(in->outputs, element.dims + joined, element.rank - joined);
}

static kiln_error *infer_unstack(const kiln_inference *in) {
    const kiln_type *x = in->inputs[0];
    KILN_TRY(expect_tensor(x, "the input"));
    KILN_TRY(kiln_expect_axis(0, x));
    *in->outputs = kiln_tensor_type(x->dtype, x->dims + 1, x->rank - 1);
    in->outputs->is_list = true;
    return NULL;
}

#define LIST_OP(op_id, op_name, fewest, most, rule)                                                \
    .id = (op_id), .name = (op_name), .inputs = {.min = (fewest), .max = (most)},                  \
    .output_count = 1, .traits = KILN_TRAIT_LIST, .infer = (rule)

static const kiln_attr_field new_fields[] = {
    KILN_ATTR_IN(INT, kiln_list_new_attrs, dtype, KILN_F32, KILN_DTYPE_COUNT - 1),
};
static const kiln_attr_field stack_fields[] = {KILN_ATTR(BOOL, kiln_list_stack_attrs, concat)};

const kiln_op_def kiln_op_list_new = {LIST_OP(KILN_OP_LIST_NEW, "ListNew", 0, 2, infer_new),
                                      .attrs = KILN_ATTRS(kiln_list_new_attrs, new_fields)};
const kiln_op_def kiln_op_list_length = {
    LIST_OP(KILN_OP_LIST_LENGTH, "ListLength", 1, 1, infer_length)};
const kiln_op_def kiln_op_list_get = {LIST_OP(KILN_OP_LIST_GET, "ListGet", 2, 2, infer_get)};
const kiln_op_def kiln_op_list_set = {LIST_OP(KILN_OP_LIST_SET, "ListSet", 3, 3, infer_set)};
const kiln_op_def kiln_op_list_insert = {
    LIST_OP(KILN_OP_LIST_INSERT, "ListInsert", 2, 3, infer_insert)};
const kiln_op_def kiln_op_list_erase = {
    LIST_OP(KILN_OP_LIST_ERASE, "ListErase", 1, 2, infer_erase)};
const kiln_op_def kiln_op_list_stack = {LIST_OP(KILN_OP_LIST_STACK, "ListStack", 1, 1, infer_stack),
                                        .attrs = KILN_ATTRS(kiln_list_stack_attrs, stack_fields)};
const kiln_op_def kiln_op_list_unstack = {
    LIST_OP(KILN_OP_LIST_UNSTACK, "ListUnstack", 1, 1, infer_unstack)};
