/* Elementwise and Pointwise. */
#include "ops/evaluate.h"
#include "ops/rules.h"

static kiln_error *infer_program(const kiln_inference *in, const kiln_program *program) {
    KILN_REQUIRE(program->length, "the program is empty");
    KILN_REQUIRE(in->input_count >= program->operand_count, "the program lacks operands");
    kiln_dtype operands[KILN_MAX_PROGRAM_OPERANDS];
    kiln_type *out = in->outputs;
    for (int i = 0; i < in->input_count; i++) {
        const kiln_type *operand = in->inputs[i];
        KILN_REQUIRE(!operand == (i >= program->operand_count), "%d operands are needed",
                     program->operand_count);
        if (!operand) continue;
        operands[i] = out->dtype = operand->dtype;
        KILN_TRY(kiln_type_broadcast(out, operand));
    }
    out->dtype = program->code[program->length - 1].dtype;
    return kiln_program_check(program, operands, program->operand_count);
}

static void run_program(const kiln_call *call, const kiln_program *program) {
    const kiln_view *out = call->outputs;
    kiln_strides strides[KILN_MAX_PROGRAM_OPERANDS];
    kiln_registers registers;
    kiln_walk walk;
    for (int i = 0; i < program->operand_count; i++) {
        strides[i] = kiln_broadcast_strides(&call->inputs[i].shape, out->shape.rank);
        registers.dtypes[i] = call->inputs[i].dtype;
    }
    kiln_walk_begin(&walk, &out->shape, strides, program->operand_count, KILN_LANES);
    while (kiln_walk_next(&walk)) {
        for (int i = 0; i < program->operand_count; i++) {
            kiln_lanes_load(&call->inputs[i], walk.offsets[i], walk.steps[i], walk.length,
                            registers.lanes[i]);
        }
        kiln_lanes_store(out, walk.position, 1, walk.length,
                         kiln_program_run(program, &registers, walk.length));
    }
}

static kiln_instruction only_instruction(kiln_fn fn, kiln_dtype result) {
    int arity = kiln_fn_arity(fn);
    return (kiln_instruction){.fn = fn, .dtype = result, .args = {0, arity > 1, arity > 2 ? 2 : 0}};
}

static kiln_error *infer_elementwise(const kiln_inference *in) {
    const kiln_elementwise_attrs *attrs = in->attrs;
    int arity = kiln_fn_arity(attrs->fn);
    const kiln_type *last = in->inputs[arity - 1];
    KILN_REQUIRE(last, "%s needs %d operands", kiln_fn_name(attrs->fn), arity);
    bool converts = attrs->fn == KILN_FN_CAST || attrs->fn == KILN_FN_SATURATE;
    KILN_REQUIRE(converts == (attrs->to != KILN_DTYPE_NONE),
                 "a cast, and nothing else, has a target type");
    for (int i = attrs->fn == KILN_FN_SELECT; i < arity - 1; i++) {
        KILN_REQUIRE(!in->inputs[i] || in->inputs[i]->dtype == last->dtype,
                     "the operands of %s must have one type, but are %s and %s",
                     kiln_fn_name(attrs->fn), kiln_type_label(in->inputs[i]).text,
                     kiln_type_label(last).text);
    }
    kiln_dtype result = kiln_fn_gives_bool(attrs->fn) ? KILN_BOOL : last->dtype;
    kiln_instruction instruction = only_instruction(attrs->fn, attrs->to ? attrs->to : result);
    return infer_program(in, &(kiln_program){arity, 1, &instruction});
}

static kiln_error *run_elementwise(const kiln_call *call) {
    const kiln_elementwise_attrs *attrs = call->attrs;
    kiln_instruction instruction = only_instruction(attrs->fn, call->outputs->dtype);
    /* Storing rounds to a narrow float; the cast need not do it first. */
    if (attrs->to == KILN_F16 || attrs->to == KILN_BF16) instruction.dtype = KILN_F32;
    run_program(call, &(kiln_program){kiln_fn_arity(attrs->fn), 1, &instruction});
    return NULL;
}

static kiln_dim verdict(bool is_true, bool is_false) {
    return is_true || is_false ? kiln_dim_of(is_true) : kiln_dim_unknown();
}

static kiln_dim negated(kiln_dim a) {
    return kiln_dim_sub(kiln_dim_of(0), a);
}

static kiln_dim truncated_quotient(kiln_dim a, kiln_dim b) {
    const kiln_dim zero = kiln_dim_of(0);
    if (!kiln_dim_less_equal(zero, b)) return kiln_dim_unknown();
    return kiln_dim_sub(kiln_dim_floor_div(kiln_dim_max(a, zero), b),
                        kiln_dim_floor_div(kiln_dim_max(negated(a), zero), b));
}

/* Logic on operands of which some are not known. Truth values are never symbolic. */
static kiln_dim symbolic_logic(kiln_fn fn, kiln_dim a, kiln_dim b) {
    switch (fn) {
    case KILN_FN_EQUAL: return verdict(kiln_dim_equal(a, b), kiln_dim_differ(a, b));
    case KILN_FN_NOT_EQUAL: return verdict(kiln_dim_differ(a, b), kiln_dim_equal(a, b));
    case KILN_FN_LESS: return verdict(kiln_dim_less(a, b), kiln_dim_less_equal(b, a));
    case KILN_FN_LESS_EQUAL: return verdict(kiln_dim_less_equal(a, b), kiln_dim_less(b, a));
    case KILN_FN_AND: return verdict(false, kiln_dim_is(a, 0) || kiln_dim_is(b, 0));
    case KILN_FN_OR: return verdict(kiln_dim_is(a, 1) || kiln_dim_is(b, 1), false);
    case KILN_FN_CAST: return verdict(kiln_dim_differ(a, kiln_dim_of(0)), false);
    default: return kiln_dim_unknown();
    }
}

/* Symbolic sizes are taken to fit their integer type. */
static kiln_dim symbolic_arithmetic(kiln_fn fn, kiln_dim a, kiln_dim b, kiln_dim c) {
    switch (fn) {
    case KILN_FN_CAST:
    case KILN_FN_FLOOR:
    case KILN_FN_CEIL:
    case KILN_FN_ROUND: return a;
    case KILN_FN_NEG: return negated(a);
    case KILN_FN_ABS: return kiln_dim_max(a, negated(a));
    case KILN_FN_SIGN: return kiln_dim_min(kiln_dim_max(a, kiln_dim_of(-1)), kiln_dim_of(1));
    case KILN_FN_RELU: return kiln_dim_max(a, kiln_dim_of(0));
    case KILN_FN_ADD: return kiln_dim_add(a, b);
    case KILN_FN_SUB: return kiln_dim_sub(a, b);
    case KILN_FN_MUL: return kiln_dim_mul(a, b);
    case KILN_FN_DIV: return truncated_quotient(a, b);
    case KILN_FN_FLOOR_DIV: return kiln_dim_floor_div(a, b);
    case KILN_FN_REM: return kiln_dim_sub(a, kiln_dim_mul(b, truncated_quotient(a, b)));
    case KILN_FN_MOD: return kiln_dim_sub(a, kiln_dim_mul(b, kiln_dim_floor_div(a, b)));
    case KILN_FN_POW: return kiln_dim_is(b, 2) ? kiln_dim_mul(a, a) : kiln_dim_unknown();
    case KILN_FN_MIN: return kiln_dim_min(a, b);
    case KILN_FN_MAX: return kiln_dim_max(a, b);
    case KILN_FN_CLAMP: return kiln_dim_min(kiln_dim_max(a, b), c);
    default: return kiln_dim_unknown();
    }
}

static kiln_dim element_of(const kiln_instruction *instruction, kiln_dtype from,
                           const kiln_dim *args) {
    kiln_fn fn = instruction->fn;
    if (fn == KILN_FN_SELECT) {
        if (kiln_dim_is_constant(args[0])) return args[args[0].value ? 1 : 2];
        return kiln_dim_equal(args[1], args[2]) ? args[1] : kiln_dim_unknown();
    }
    if (args[0].expr || args[1].expr || args[2].expr) {
        return instruction->dtype == KILN_BOOL ? symbolic_logic(fn, args[0], args[1])
                                               : symbolic_arithmetic(fn, args[0], args[1], args[2]);
    }
    kiln_lane a = {.i = args[0].value}, b = {.i = args[1].value}, c = {.i = args[2].value};
    kiln_instruction_run(instruction, from, (const kiln_lane *[]){&a, &b, &c}, 1, &a);
    return kiln_dim_of(a.i);
}

static void elementwise_contents(const kiln_inference *in, kiln_dim *out) {
    const kiln_elementwise_attrs *attrs = in->attrs;
    kiln_instruction instruction = only_instruction(attrs->fn, in->outputs->dtype);
    int arity = kiln_fn_arity(attrs->fn);
    kiln_shape shape, operand;
    kiln_strides strides[3];
    if (!kiln_type_is_static(in->outputs, &shape)) return;
    for (int i = 0; i < arity; i++) {
        if (!kiln_type_is_static(in->inputs[i], &operand)) return;
        strides[i] = kiln_broadcast_strides(&operand, shape.rank);
    }
    kiln_walk walk;
    for (kiln_walk_begin(&walk, &shape, strides, arity, 1); kiln_walk_next(&walk);) {
        kiln_dim args[3] = {{0}};
        for (int i = 0; i < arity; i++) args[i] = kiln_type_element(in->inputs[i], walk.offsets[i]);
        out[walk.position] = element_of(&instruction, in->inputs[arity - 1]->dtype, args);
    }
}

static const kiln_attr_field elementwise_fields[] = {
    KILN_ATTR_IN(INT, kiln_elementwise_attrs, fn, KILN_FN_CAST, KILN_FN_COUNT - 1),
    KILN_ATTR_DTYPE(kiln_elementwise_attrs, to),
};

const kiln_op_def kiln_op_elementwise = {
    .id = KILN_OP_ELEMENTWISE,
    .name = "Elementwise",
    .inputs = {.min = 1, .max = 3},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_elementwise_attrs, elementwise_fields),
    .infer = infer_elementwise,
    .contents = elementwise_contents,
    .reference = run_elementwise,
};

static kiln_error *infer_pointwise(const kiln_inference *in) {
    return infer_program(in, &((const kiln_pointwise_attrs *)in->attrs)->program);
}

static kiln_error *run_pointwise(const kiln_call *call) {
    run_program(call, &((const kiln_pointwise_attrs *)call->attrs)->program);
    return NULL;
}

static const kiln_attr_field pointwise_fields[] = {
    KILN_ATTR(PROGRAM, kiln_pointwise_attrs, program),
};

const kiln_op_def kiln_op_pointwise = {
    .id = KILN_OP_POINTWISE,
    .name = "Pointwise",
    .inputs = {.min = 1, .max = KILN_ANY_COUNT, .fixed = 1},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_pointwise_attrs, pointwise_fields),
    .infer = infer_pointwise,
    .reference = run_pointwise,
};
