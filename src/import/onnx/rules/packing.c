/* Pack and Unpack. Both go through single bits: codes, group numbers, bits, words. */
#include "import/onnx/expansions.h"

enum { MOST_DIGITS = 64 };

typedef struct code_format {
    int64_t radix;
    int group_size, group_bits;
} code_format;

static bool read_format(const kiln_onnx_call *c, code_format *out) {
    int64_t bits = kiln_onnx_int(c, "bits", 0), limit = 1;
    bool has_bits = bits >= 1 && bits <= 8;
    *out = (code_format){has_bits ? 1 << bits : kiln_onnx_positive(c, "radix", 0),
                         has_bits ? 1 : kiln_onnx_positive(c, "group_size", 0)};
    bool fits = out->radix >= 2;
    for (int i = 0; fits && i < out->group_size; i++) {
        fits = !__builtin_mul_overflow(limit, out->radix, &limit);
    }
    if (!fits) KILN_ONNX_INVALID(c, "a group of its codes does not fit in 63 bits");
    if (c->b->error) return false;
    out->group_bits = 64 - __builtin_clzll((uint64_t)limit - 1);
    return true;
}

static kiln_value *powers(kiln_builder *b, int64_t radix, int count) {
    int64_t values[MOST_DIGITS] = {1};
    for (int i = 1; i < count; i++) values[i] = values[i - 1] * radix;
    return kiln_emit_ints(b, values, count);
}

/* From rows of numbers to rows of their digits, the least significant first. */
static kiln_value *to_digits(kiln_builder *b, kiln_value *rows, int64_t radix, int count) {
    kiln_value *quotients = divide(b, kiln_emit_unsqueeze(b, rows, 2), powers(b, radix, count));
    kiln_value *digits = modulo(b, quotients, kiln_emit_int(b, radix));
    return RESHAPE(b, digits, dim_at(digits, 0), dims_between(digits, 1, 3));
}

/* The reverse, with the digits padded or cut to make `numbers` numbers a row. */
static kiln_value *from_digits(kiln_builder *b, kiln_value *rows, int64_t radix, int count,
                               kiln_dim numbers) {
    rows = kiln_onnx_fit_axis(b, rows, 1, kiln_dim_mul(numbers, kiln_dim_of(count)), 0);
    kiln_value *digits = RESHAPE(b, rows, dim_at(rows, 0), numbers, kiln_dim_of(count));
    return reduce_axis(b, KILN_REDUCE_SUM, mul(b, digits, powers(b, radix, count)), 2, false);
}

static kiln_value *pack(kiln_builder *b, kiln_value *rows, const code_format *f, int word_bits) {
    kiln_dim groups = kiln_dim_ceil_div(dim_at(rows, 1), kiln_dim_of(f->group_size));
    rows = to_digits(b, from_digits(b, rows, f->radix, f->group_size, groups), 2, f->group_bits);
    kiln_dim words = kiln_dim_ceil_div(dim_at(rows, 1), kiln_dim_of(word_bits));
    return from_digits(b, rows, 2, word_bits, words);
}

static kiln_value *unpack(kiln_builder *b, kiln_value *rows, const code_format *f, int word_bits,
                          kiln_value *count) {
    rows = to_digits(b, rows, 2, word_bits);
    kiln_dim groups = kiln_dim_floor_div(dim_at(rows, 1), kiln_dim_of(f->group_bits));
    rows = to_digits(b, from_digits(b, rows, 2, f->group_bits, groups), f->radix, f->group_size);
    return kiln_emit_take_first(b, rows, 1, count);
}

enum { PACK, UNPACK };

static kiln_value *import_packing(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    int rank = rank_of(input(c, 0)), axis = kiln_onnx_axis(c, "axis", -1, rank);
    kiln_dtype result_type = kiln_onnx_dtype_attr(c, "output_type", KILN_U8);
    kiln_dtype word_type = c->variant == PACK ? result_type : input(c, 0)->type.dtype;
    if (word_type != KILN_U8 && word_type != KILN_U32) {
        return KILN_ONNX_INVALID(c, "its words are %s, not uint8 or uint32",
                                 kiln_dtype_name(word_type));
    }
    code_format format;
    if (!read_format(c, &format)) return failed(c);
    int word_bits = word_type == KILN_U8 ? 8 : 32;
    kiln_value *x = kiln_emit_move_axis(b, as_int64(b, input(c, 0)), axis, -1);
    kiln_value *rows = RESHAPE(b, x, dims_between(x, 0, rank - 1), dim_at(x, -1));
    rows = c->variant == PACK ? pack(b, rows, &format, word_bits)
                              : unpack(b, rows, &format, word_bits, input(c, 1));
    kiln_type result = x->type;
    result.dims[rank - 1] = dim_at(rows, 1);
    rows = kiln_emit_reshape(b, kiln_emit_cast(b, rows, result_type), result.dims, rank);
    return kiln_emit_move_axis(b, rows, -1, axis);
}

const kiln_onnx_rule kiln_onnx_packing_rules[] = {
    {"Pack", import_packing, 1, PACK},
    {"Unpack", import_packing, 2, UNPACK},
    {0},
};
