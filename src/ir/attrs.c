/* Checking, copying, encoding and printing attributes, driven by an operator's field list. */
#include <inttypes.h>
#include <string.h>

#include "base/serial.h"
#include "ir/op.h"

static const void *field_of(const void *attrs, const kiln_attr_field *field) {
    return (const char *)attrs + field->offset;
}

static bool is_in_range(const kiln_attr_field *field, int64_t value) {
    return (!field->min && !field->max) || (value >= field->min && value <= field->max);
}

static bool is_well_formed(const kiln_program *program) {
    if (!program->length) return true;
    if (program->length < 0 || program->length > KILN_MAX_PROGRAM_LENGTH ||
        program->operand_count < 0 || program->operand_count > KILN_MAX_PROGRAM_OPERANDS) {
        return false;
    }
    for (int i = 0; i < program->length; i++) {
        const kiln_instruction *instruction = &program->code[i];
        if ((unsigned)instruction->fn >= KILN_FN_COUNT) return false;
        if (!kiln_dtype_size(instruction->dtype)) return false;
        for (int j = 0; j < 3; j++) {
            int limit = j < kiln_fn_arity(instruction->fn) ? program->operand_count + i : 1;
            if (instruction->args[j] < 0 || instruction->args[j] >= limit) return false;
        }
    }
    return true;
}

static bool is_valid(const kiln_attr_field *field, const void *place) {
    const kiln_ints *ints = place;
    switch (field->kind) {
    case KILN_ATTR_INT: return is_in_range(field, *(const int32_t *)place);
    case KILN_ATTR_INTS:
        if (ints->count < 0 || ints->count > KILN_MAX_RANK) return false;
        for (int i = 0; i < ints->count; i++) {
            if (!is_in_range(field, ints->at[i])) return false;
        }
        return true;
    case KILN_ATTR_PROGRAM: return is_well_formed(place);
    default: return true;
    }
}

kiln_error *kiln_attrs_check(const kiln_op_def *op, const void *attrs) {
    for (size_t i = 0; i < op->attrs.count; i++) {
        const kiln_attr_field *field = &op->attrs.fields[i];
        if (is_valid(field, field_of(attrs, field))) continue;
        if (field->kind == KILN_ATTR_PROGRAM) {
            return kiln_errorf(KILN_INVALID_MODEL, "'%s' is malformed", field->name);
        }
        return kiln_errorf(KILN_INVALID_MODEL, "'%s' must be within %" PRId64 "..%" PRId64,
                           field->name, field->min, field->max);
    }
    return NULL;
}

void *kiln_attrs_copy(kiln_arena *arena, const kiln_op_def *op, const void *attrs) {
    if (!attrs) return kiln_arena_array(arena, 1, op->attrs.struct_size);
    char *copy = kiln_arena_copy(arena, attrs, op->attrs.struct_size);
    for (size_t i = 0; copy && i < op->attrs.count; i++) {
        void *place = copy + op->attrs.fields[i].offset;
        if (op->attrs.fields[i].kind == KILN_ATTR_WORDS) {
            kiln_words *words = place;
            words->at = kiln_arena_copy(arena, words->at, words->count * sizeof *words->at);
            if (!words->at) return NULL;
        } else if (op->attrs.fields[i].kind == KILN_ATTR_PROGRAM) {
            kiln_program *program = place;
            size_t size = (size_t)program->length * sizeof *program->code;
            program->code = kiln_arena_copy(arena, program->code, size);
            if (!program->code) return NULL;
        }
    }
    return copy;
}

static void encode_words(kiln_text *out, const int64_t *words, size_t count) {
    kiln_write_varint(out, count);
    for (size_t i = 0; i < count; i++) kiln_write_signed(out, words[i]);
}

static void encode_program(kiln_text *out, const kiln_program *program) {
    kiln_write_varint(out, (uint64_t)program->length);
    if (program->length) kiln_write_varint(out, (uint64_t)program->operand_count);
    for (int i = 0; i < program->length; i++) {
        const kiln_instruction *instruction = &program->code[i];
        kiln_write_varint(out, instruction->fn);
        kiln_write_varint(out, instruction->dtype);
        for (int j = 0; j < kiln_fn_arity(instruction->fn); j++) {
            kiln_write_varint(out, (uint64_t)instruction->args[j]);
        }
        if (instruction->fn == KILN_FN_CONSTANT) {
            kiln_text_append(out, &instruction->constant, sizeof instruction->constant);
        }
    }
}

void kiln_attrs_encode(const kiln_op_def *op, const void *attrs, kiln_text *out) {
    kiln_write_varint(out, op->attrs.count);
    for (size_t i = 0; i < op->attrs.count; i++) {
        const void *place = field_of(attrs, &op->attrs.fields[i]);
        const kiln_ints *ints = place;
        const kiln_words *words = place;
        switch (op->attrs.fields[i].kind) {
        case KILN_ATTR_INT: kiln_write_signed(out, *(const int32_t *)place); break;
        case KILN_ATTR_BOOL: kiln_write_varint(out, *(const bool *)place); break;
        case KILN_ATTR_FLOAT: kiln_text_append(out, place, sizeof(float)); break;
        case KILN_ATTR_INTS: encode_words(out, ints->at, (size_t)ints->count); break;
        case KILN_ATTR_WORDS: encode_words(out, words->at, words->count); break;
        case KILN_ATTR_PROGRAM: encode_program(out, place); break;
        }
    }
}

/* Reads until the first fault, and zeroes after it. */
typedef struct decoder {
    kiln_arena *arena;
    kiln_bytes *in;
    bool damaged, out_of_memory;
} decoder;

static int32_t decode_up_to(decoder *d, size_t limit) {
    uint64_t value = 0;
    d->damaged |= !kiln_read_varint(d->in, &value) || value > limit || value > INT32_MAX;
    return d->damaged ? 0 : (int32_t)value;
}

static void decode_raw(decoder *d, void *place, size_t size) {
    kiln_bytes bytes;
    d->damaged |= !kiln_read_span(d->in, size, &bytes);
    if (!d->damaged) memcpy(place, bytes.data, size);
}

static void decode_words(decoder *d, int64_t *words, size_t count) {
    for (size_t i = 0; i < count; i++) d->damaged |= !kiln_read_signed(d->in, &words[i]);
}

static void decode_program(decoder *d, kiln_program *program) {
    program->length = decode_up_to(d, KILN_MAX_PROGRAM_LENGTH);
    if (!program->length) return;
    program->operand_count = decode_up_to(d, KILN_MAX_PROGRAM_OPERANDS);
    kiln_instruction *code = KILN_NEW(d->arena, kiln_instruction, (size_t)program->length);
    program->code = code;
    d->out_of_memory |= !code;
    for (int i = 0; code && i < program->length; i++) {
        code[i].fn = (kiln_fn)decode_up_to(d, KILN_FN_COUNT - 1);
        code[i].dtype = (kiln_dtype)decode_up_to(d, KILN_DTYPE_COUNT - 1);
        for (int j = 0; j < kiln_fn_arity(code[i].fn); j++) {
            code[i].args[j] = decode_up_to(d, INT32_MAX);
        }
        if (code[i].fn == KILN_FN_CONSTANT) decode_raw(d, &code[i].constant, sizeof(double));
    }
}

static void decode_field(decoder *d, kiln_attr_kind kind, void *place) {
    int64_t value = 0, *elements = NULL;
    kiln_ints *ints = place;
    kiln_words *words = place;
    switch (kind) {
    case KILN_ATTR_INT:
        decode_words(d, &value, 1);
        d->damaged |= value < INT32_MIN || value > INT32_MAX;
        *(int32_t *)place = (int32_t)value;
        break;
    case KILN_ATTR_BOOL: *(bool *)place = decode_up_to(d, 1); break;
    case KILN_ATTR_FLOAT: decode_raw(d, place, sizeof(float)); break;
    case KILN_ATTR_INTS:
        ints->count = decode_up_to(d, KILN_MAX_RANK);
        decode_words(d, ints->at, (size_t)ints->count);
        break;
    case KILN_ATTR_WORDS:
        words->count = (size_t)decode_up_to(d, d->in->size);
        words->at = elements = KILN_NEW(d->arena, int64_t, words->count);
        d->out_of_memory |= !elements;
        if (elements) decode_words(d, elements, words->count);
        break;
    case KILN_ATTR_PROGRAM: decode_program(d, place); break;
    }
}

kiln_error *kiln_attrs_decode(kiln_arena *arena, const kiln_op_def *op, kiln_bytes *in,
                              void **out_attrs) {
    char *attrs = kiln_arena_array(arena, 1, op->attrs.struct_size);
    if (!attrs) return kiln_out_of_memory();
    decoder d = {arena, in};
    size_t count = (size_t)decode_up_to(&d, op->attrs.count);
    for (size_t i = 0; i < count; i++) {
        decode_field(&d, op->attrs.fields[i].kind, attrs + op->attrs.fields[i].offset);
    }
    if (d.out_of_memory) return kiln_out_of_memory();
    if (d.damaged) {
        return kiln_errorf(KILN_INVALID_ENGINE,
                           "the attributes of a %s are damaged, or from a later Kiln", op->name);
    }
    *out_attrs = attrs;
    return kiln_attrs_check(op, attrs);
}

static void print_words(kiln_text *out, const char *name, const int64_t *words, size_t count) {
    if (!count) return;
    kiln_text_printf(out, " %s=[", name);
    for (size_t i = 0; i < count; i++) kiln_text_printf(out, "%s%" PRId64, i ? "," : "", words[i]);
    kiln_text_puts(out, "]");
}

static void print_program(kiln_text *out, const char *name, const kiln_program *program) {
    if (!program->length) return;
    kiln_text_printf(out, " %s={", name);
    for (int i = 0; i < program->length; i++) {
        const kiln_instruction *instruction = &program->code[i];
        kiln_text_printf(out, "%sr%d=", i ? "; " : "", program->operand_count + i);
        if (instruction->fn == KILN_FN_CONSTANT) {
            kiln_text_printf(out, "%g", instruction->constant);
            continue;
        }
        kiln_text_puts(out, instruction->fn == KILN_FN_CAST ? kiln_dtype_name(instruction->dtype)
                                                            : kiln_fn_name(instruction->fn));
        for (int j = 0; j < kiln_fn_arity(instruction->fn); j++) {
            kiln_text_printf(out, "%sr%d", j ? "," : "(", instruction->args[j]);
        }
        kiln_text_puts(out, ")");
    }
    kiln_text_puts(out, "}");
}

static void print_field(kiln_text *out, const kiln_attr_field *field, const void *place) {
    const char *dot = strrchr(field->name, '.'), *name = dot ? dot + 1 : field->name;
    const int32_t *integer = place;
    const kiln_ints *ints = place;
    const kiln_words *words = place;
    switch (field->kind) {
    case KILN_ATTR_INT:
        if (!strcmp(name, "fn")) {
            kiln_text_printf(out, " fn=%s", kiln_fn_name((kiln_fn)*integer));
        } else if (*integer) {
            kiln_text_printf(out, " %s=%d", name, *integer);
        }
        break;
    case KILN_ATTR_BOOL:
        if (*(const bool *)place) kiln_text_printf(out, " %s=true", name);
        break;
    case KILN_ATTR_FLOAT:
        if (*(const float *)place != 0)
            kiln_text_printf(out, " %s=%g", name, *(const float *)place);
        break;
    case KILN_ATTR_INTS: print_words(out, name, ints->at, (size_t)ints->count); break;
    case KILN_ATTR_WORDS: print_words(out, name, words->at, words->count); break;
    case KILN_ATTR_PROGRAM: print_program(out, name, place); break;
    }
}

void kiln_attrs_print(const kiln_op_def *op, const void *attrs, kiln_text *out) {
    for (size_t i = 0; i < op->attrs.count; i++) {
        print_field(out, &op->attrs.fields[i], field_of(attrs, &op->attrs.fields[i]));
    }
}
