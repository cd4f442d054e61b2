#include "cuda/scalar.h"

#include <inttypes.h>
#include <string.h>

const char *kiln_cuda_type(kiln_dtype dtype) {
    static const char *const names[KILN_DTYPE_COUNT] = {
        [KILN_DTYPE_NONE] = "f32", [KILN_F32] = "f32",  [KILN_F16] = "f16", [KILN_BF16] = "bf16",
        [KILN_F64] = "f64",        [KILN_I8] = "i8",    [KILN_I16] = "i16", [KILN_I32] = "i32",
        [KILN_I64] = "i64",        [KILN_U8] = "u8",    [KILN_U16] = "u16", [KILN_U32] = "u32",
        [KILN_U64] = "u64",        [KILN_BOOL] = "bool"};
    return names[dtype];
}

static bool is_narrow_float(kiln_dtype dtype) {
    return dtype == KILN_F16 || dtype == KILN_BF16;
}

const char *kiln_cuda_register_type(kiln_dtype dtype) {
    return kiln_cuda_type(is_narrow_float(dtype) ? KILN_F32 : dtype);
}

/* As bits, which keeps infinities and NaN exact and does not depend on the locale. */
static void write_constant(kiln_text *out, kiln_dtype dtype, double value) {
    if (dtype == KILN_F64) {
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        kiln_text_printf(out, "bit_cast<f64>(0x%" PRIx64 "ull)", bits);
    } else if (kiln_is_float(dtype)) {
        float narrow = (float)value;
        uint32_t bits;
        memcpy(&bits, &narrow, sizeof bits);
        kiln_text_printf(out, "bit_cast<f32>(0x%" PRIx32 "u)", bits);
    } else {
        uint64_t storage = 0;
        kiln_store_float(dtype, &storage, 0, value);
        kiln_text_printf(out, "(%s)0x%" PRIx64 "ull", kiln_cuda_type(dtype),
                         (uint64_t)kiln_load_int(dtype, &storage, 0));
    }
}

static bool has_approximation(kiln_fn fn) {
    switch (fn) {
    case KILN_FN_SIGMOID:
    case KILN_FN_SILU:
    case KILN_FN_GELU:
    case KILN_FN_GELU_TANH: return true;
    default: return false;
    }
}

static void write_instruction(kiln_text *out, const kiln_instruction *instruction,
                              bool may_approximate) {
    if (instruction->fn == KILN_FN_CONSTANT) {
        write_constant(out, instruction->dtype, instruction->constant);
        return;
    }
    if (instruction->fn == KILN_FN_CAST) {
        kiln_text_printf(out, "widen(narrow<%s>(r%d))", kiln_cuda_type(instruction->dtype),
                         instruction->args[0]);
        return;
    }
    if (instruction->fn == KILN_FN_SATURATE) {
        kiln_text_printf(out, "saturate<%s>(r%d)", kiln_cuda_type(instruction->dtype),
                         instruction->args[0]);
        return;
    }
    bool approximate =
        may_approximate && instruction->dtype != KILN_F64 && has_approximation(instruction->fn);
    kiln_text_printf(out, "%s_%s(", approximate ? "fast" : "fn", kiln_fn_name(instruction->fn));
    for (int i = 0; i < kiln_fn_arity(instruction->fn); i++) {
        kiln_text_printf(out, "%sr%d", i ? ", " : "", instruction->args[i]);
    }
    kiln_text_puts(out, ")");
}

static void write_program(kiln_text *out, const char *name, const kiln_program *program,
                          const kiln_dtype *operands, bool leaves_saturation) {
    int operand_count = program->length ? program->operand_count : 1;
    kiln_dtype result = program->length ? program->code[program->length - 1].dtype : operands[0];
    bool is_quantised =
        program->length && program->code[program->length - 1].fn == KILN_FN_SATURATE;
    int length = program->length, returned = operand_count + length - 1;
    if (is_quantised && leaves_saturation) {
        returned = program->code[--length].args[0];
        result = KILN_F32;
    }
    if (program->length) kiln_text_puts(out, "#include \"kernels/functions.cuh\"\n");
    kiln_text_printf(out, "DEVICE %s %s(", kiln_cuda_register_type(result), name);
    for (int i = 0; i < operand_count; i++) {
        kiln_text_printf(out, "%s%s r%d", i ? ", " : "", kiln_cuda_register_type(operands[i]), i);
    }
    kiln_text_puts(out, ") {\n");
    for (int i = 0; i < length; i++) {
        const kiln_instruction *instruction = &program->code[i];
        kiln_text_printf(out, "%s r%d = ", kiln_cuda_register_type(instruction->dtype),
                         operand_count + i);
        write_instruction(out, instruction, is_narrow_float(result) || is_quantised);
        kiln_text_puts(out, ";\n");
    }
    kiln_text_printf(out, "return r%d;\n}\n", returned);
}

void kiln_cuda_write_program(kiln_text *out, const char *name, const kiln_program *program,
                             const kiln_dtype *operands) {
    write_program(out, name, program, operands, false);
}

void kiln_cuda_write_unsaturated(kiln_text *out, const char *name, const kiln_program *program,
                                 const kiln_dtype *operands) {
    write_program(out, name, program, operands, true);
}
