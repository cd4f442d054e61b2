#include "ops/evaluate.h"

#include "base/integer.h"
#include "ops/rules.h"

static kiln_dtype register_dtype(kiln_dtype dtype) {
    return dtype == KILN_F16 || dtype == KILN_BF16 ? KILN_F32 : dtype;
}

static kiln_error *check_instruction(const kiln_instruction *instruction,
                                     const kiln_dtype *dtypes) {
    kiln_fn fn = instruction->fn;
    if (fn == KILN_FN_CONSTANT || fn == KILN_FN_CAST) return NULL;
    int arity = kiln_fn_arity(fn);
    kiln_dtype from = dtypes[instruction->args[arity - 1]];
    KILN_REQUIRE(kiln_fn_accepts(fn, from), "%s is not defined for %s", kiln_fn_name(fn),
                 kiln_dtype_name(from));
    for (int i = 0; i < arity; i++) {
        kiln_dtype wanted = fn == KILN_FN_SELECT && !i ? KILN_BOOL : from;
        kiln_dtype given = dtypes[instruction->args[i]];
        KILN_REQUIRE(register_dtype(given) == register_dtype(wanted),
                     "operand %d of %s must be %s, not %s", i, kiln_fn_name(fn),
                     kiln_dtype_name(wanted), kiln_dtype_name(given));
    }
    kiln_dtype result = kiln_fn_gives_bool(fn) ? KILN_BOOL : from;
    if (fn == KILN_FN_SATURATE) result = instruction->dtype == KILN_I8 ? KILN_I8 : KILN_U8;
    KILN_REQUIRE(register_dtype(instruction->dtype) == register_dtype(result),
                 "%s of %s cannot give %s", kiln_fn_name(fn), kiln_dtype_name(from),
                 kiln_dtype_name(instruction->dtype));
    return NULL;
}

kiln_error *kiln_program_check(const kiln_program *program, const kiln_dtype *operands,
                               int operand_count) {
    KILN_REQUIRE(program->operand_count == operand_count, "the program takes %d operands, not %d",
                 program->operand_count, operand_count);
    kiln_dtype dtypes[KILN_MAX_PROGRAM_OPERANDS + KILN_MAX_PROGRAM_LENGTH];
    for (int i = 0; i < operand_count; i++) dtypes[i] = operands[i];
    for (int i = 0; i < program->length; i++) {
        KILN_TRY(check_instruction(&program->code[i], dtypes));
        dtypes[operand_count + i] = program->code[i].dtype;
    }
    return NULL;
}

const kiln_lane *kiln_program_run(const kiln_program *program, kiln_registers *registers,
                                  int64_t count) {
    int target = program->operand_count;
    for (int i = 0; i < program->length; i++, target++) {
        const kiln_instruction *instruction = &program->code[i];
        const int32_t *from = instruction->args;
        const kiln_lane *args[3] = {registers->lanes[from[0]], registers->lanes[from[1]],
                                    registers->lanes[from[2]]};
        int arity = kiln_fn_arity(instruction->fn);
        registers->dtypes[target] = instruction->dtype;
        kiln_instruction_run(instruction, registers->dtypes[arity ? from[arity - 1] : target], args,
                             count, registers->lanes[target]);
    }
    return registers->lanes[target - 1];
}

static kiln_error *check_product_types(const kiln_inference *in) {
    kiln_dtype dtype = in->inputs[0]->dtype;
    if (kiln_is_float(dtype)) {
        KILN_TRY(kiln_expect_float(in->inputs[1], "the second operand"));
        return kiln_expect_float(in->inputs[2], "the bias");
    }
    if (kiln_is_byte(dtype)) {
        KILN_REQUIRE(!in->inputs[2], "a product of bytes takes no bias");
        return kiln_expect_dtype(in->inputs[1], KILN_I8, "the second operand");
    }
    KILN_REQUIRE(dtype == KILN_I32 || dtype == KILN_I64,
                 "the first operand must be floating-point, bytes, int32 or int64, not %s",
                 kiln_type_label(in->inputs[0]).text);
    KILN_TRY(kiln_expect_dtype(in->inputs[1], dtype, "the second operand"));
    return kiln_expect_dtype(in->inputs[2], dtype, "the bias");
}

kiln_error *kiln_infer_product(const kiln_inference *in, const kiln_program *epilogue) {
    kiln_type *out = in->outputs;
    out->dtype = kiln_sum_dtype(in->inputs[0]->dtype);
    KILN_TRY(check_product_types(in));
    KILN_TRY(kiln_expect_dims(in->inputs[2], &out->dims[out->rank - 1], 1, "the bias"));
    int extra = in->input_count - KILN_FIRST_EPILOGUE_INPUT;
    KILN_REQUIRE(extra < (epilogue->length ? KILN_MAX_PROGRAM_OPERANDS : 1),
                 "the epilogue has too many operands");
    if (!epilogue->length) return NULL;
    kiln_dtype operands[KILN_MAX_PROGRAM_OPERANDS] = {out->dtype};
    for (int i = 0; i < extra; i++) {
        const kiln_type *operand = in->inputs[KILN_FIRST_EPILOGUE_INPUT + i];
        KILN_TRY(kiln_expect_broadcast_to(operand, out, "an operand of the epilogue"));
        operands[1 + i] = operand->dtype;
    }
    out->dtype = epilogue->code[epilogue->length - 1].dtype;
    return kiln_program_check(epilogue, operands, 1 + extra);
}

static void load_epilogue_operands(const kiln_call *call, int64_t first, int64_t count,
                                   kiln_registers *registers) {
    const kiln_shape *shape = &call->outputs->shape;
    for (int i = KILN_FIRST_EPILOGUE_INPUT, target = 1; i < call->input_count; i++, target++) {
        const kiln_view *operand = &call->inputs[i];
        kiln_strides strides = kiln_broadcast_strides(&operand->shape, shape->rank);
        registers->dtypes[target] = operand->dtype;
        kiln_lanes_load(operand, kiln_strided_offset(shape, &strides, first),
                        strides.at[shape->rank - 1], count, registers->lanes[target]);
    }
}

void kiln_finish_product_row(const kiln_call *call, const kiln_program *epilogue, int64_t row,
                             kiln_lane *sums) {
    const kiln_view *out = call->outputs, *bias = &call->inputs[2];
    kiln_dtype dtype = register_dtype(kiln_sum_dtype(call->inputs[0].dtype));
    int64_t width = out->shape.dims[out->shape.rank - 1];
    if (bias->dtype) {
        kiln_lane one = kiln_is_float(dtype) ? (kiln_lane){.f = 1} : (kiln_lane){.i = 1};
        kiln_lanes_add_scaled(sums, one, bias, 0, width);
    }
    if (!epilogue->length) {
        kiln_lanes_store(out, row * width, 1, width, sums);
        return;
    }
    kiln_registers registers;
    const kiln_instruction round_sum = {.fn = KILN_FN_CAST, .dtype = dtype};
    registers.dtypes[0] = dtype;
    for (int64_t done = 0; done < width; done += KILN_LANES) {
        int64_t first = row * width + done, count = kiln_min(width - done, KILN_LANES);
        const kiln_lane *part = sums + done;
        kiln_instruction_run(&round_sum, dtype, &part, count, registers.lanes[0]);
        load_epilogue_operands(call, first, count, &registers);
        kiln_lanes_store(out, first, 1, count, kiln_program_run(epilogue, &registers, count));
    }
}
