#include "cuda/matrix/epilogue.h"

#include "base/integer.h"
#include "cuda/matrix/source.h"
#include "cuda/scalar.h"

/* As operands.cuh names them. */
typedef enum row_access { ONE_ROW, EVERY_ROW, MAPPED_ROWS } row_access;
static const char *const access_names[] = {"ONE_ROW", "EVERY_ROW", "MAPPED_ROWS"};

static int operand_count(const kiln_product *product) {
    return product->epilogue->length ? product->epilogue->operand_count : 1;
}

const kiln_slot *kiln_epilogue_operand(const kiln_product *product, int operand) {
    return operand ? product->step->inputs[KILN_FIRST_EPILOGUE_INPUT + operand - 1] : NULL;
}

static const kiln_value *operand_value(const kiln_product *product, int operand) {
    return product->step->node->inputs[KILN_FIRST_EPILOGUE_INPUT + operand - 1];
}

/* These two go by the graph's types, which hold at every batch size. */
static row_access access_of(const kiln_product *product, int operand) {
    const kiln_type *type = &operand_value(product, operand)->type;
    if (kiln_type_same_shape(type, &product->step->node->outputs[0]->type)) return EVERY_ROW;
    for (int i = 0; i + 1 < type->rank; i++) {
        if (kiln_dim_is(type->dims[i], 1)) continue;
        bool is_whole = kiln_shape_equal(&kiln_epilogue_operand(product, operand)->view.shape,
                                         &product->output->view.shape);
        bool is_always_whole = is_whole && !kiln_dim_is(type->dims[0], 1) && type->rank > 2 &&
                               !kiln_dim_is(type->dims[type->rank - 2], 1);
        return is_always_whole ? EVERY_ROW : MAPPED_ROWS;
    }
    return ONE_ROW;
}

static bool has_columns(const kiln_product *product, int operand) {
    const kiln_shape *shape = &kiln_epilogue_operand(product, operand)->view.shape;
    return shape->rank && shape->dims[shape->rank - 1] == product->filters;
}

static bool is_loaded(const kiln_epilogue *epilogue, int operand) {
    return operand != epilogue->residual && operand != epilogue->absorbed;
}

static bool map_rows(const kiln_product *product, int operand, kiln_row_map *out) {
    const kiln_slot *slot = kiln_epilogue_operand(product, operand);
    const kiln_shape *whole = &product->output->view.shape, *part = &slot->view.shape;
    return kiln_row_map_of(whole->dims, whole->rank - 1, part->dims, part->rank - 1,
                           kiln_cuda_pitch(slot), out);
}

int kiln_epilogue_find_residual(const kiln_epilogue *epilogue) {
    const kiln_product *product = epilogue->product;
    for (int i = 1; i < operand_count(product); i++) {
        const kiln_slot *slot = kiln_epilogue_operand(product, i);
        bool is_alike =
            kiln_product_writes_bytes(product)
                ? kiln_is_byte(slot->view.dtype) && kiln_program_only_widens(product->epilogue, i)
                : slot->view.dtype == product->output->view.dtype;
        if (i != epilogue->absorbed && access_of(product, i) == EVERY_ROW && is_alike &&
            kiln_cuda_alignment(slot) == 16) {
            return i;
        }
    }
    return 0;
}

static bool reads_register(const kiln_instruction *instruction, int index) {
    for (int i = 0; i < kiln_fn_arity(instruction->fn); i++) {
        if (instruction->args[i] == index) return true;
    }
    return false;
}

int kiln_epilogue_find_addend(const kiln_product *product) {
    const kiln_program *program = product->epilogue;
    int first = 0;
    while (first < program->length && !reads_register(&program->code[first], 0)) first++;
    if (first == program->length || program->code[first].fn != KILN_FN_ADD) return 0;
    int addend = program->code[first].args[0] + program->code[first].args[1];
    if (!addend || addend >= program->operand_count) return 0;
    for (int i = 0; i < program->length; i++) {
        const kiln_instruction *instruction = &program->code[i];
        if (i != first && (reads_register(instruction, 0) || reads_register(instruction, addend))) {
            return 0;
        }
    }
    const kiln_shape *shape = &kiln_epilogue_operand(product, addend)->view.shape;
    return kiln_shape_equal(shape, &product->output->view.shape) ? addend : 0;
}

int kiln_epilogue_run_width(const kiln_epilogue *epilogue, int limit) {
    const kiln_product *product = epilogue->product;
    const kiln_value *result = product->step->node->outputs[0];
    int64_t length = product->filters;
    int width = kiln_run_width(epilogue->output, result, length, limit);
    if (product->bias) width = kiln_run_width(product->bias, result, length, width);
    for (int i = 1; i < operand_count(product); i++) {
        if (is_loaded(epilogue, i) && has_columns(product, i)) {
            width = kiln_run_width(kiln_epilogue_operand(product, i), result, length, width);
        }
    }
    return width;
}

static const char *operand_type(const kiln_product *product, int operand) {
    return kiln_cuda_type(kiln_epilogue_operand(product, operand)->view.dtype);
}

static void write_apply(const kiln_epilogue *epilogue, kiln_text *out) {
    const kiln_product *product = epilogue->product;
    kiln_text_puts(out, "template <int WIDTH> METHOD void apply(u32 row, u32 column, "
                        "f32 (&sums)[WIDTH], const f32 *residual = nullptr) const {\n");
    for (int i = 1; i < operand_count(product); i++) {
        if (!is_loaded(epilogue, i)) continue;
        kiln_text_printf(out,
                         "const auto run%d = load_operand<WIDTH, %s, %d>(operand%d, map%d, row, "
                         "column);\n",
                         i, access_names[access_of(product, i)], has_columns(product, i), i, i);
    }
    kiln_text_puts(out, "UNROLL for (int i = 0; i < WIDTH; i++) sums[i] = run_epilogue(sums[i]");
    for (int i = 1; i < operand_count(product); i++) {
        if (is_loaded(epilogue, i)) {
            kiln_text_printf(out, ", widen(run%d.at[i])", i);
        } else {
            kiln_text_puts(out, i == epilogue->residual ? ", residual[i]" : ", -0.0f");
        }
    }
    kiln_text_puts(out, ");\n}\n");
}

/* Appends each loaded operand's address and map, as declarations or as bare names. */
static void write_operands(const kiln_epilogue *epilogue, const char *separator, bool has_types,
                           kiln_text *out) {
    for (int i = 1; i < operand_count(epilogue->product); i++) {
        if (!is_loaded(epilogue, i)) continue;
        if (has_types) {
            kiln_text_printf(out, "%sconst %s *operand%d%srow_map map%d", separator,
                             operand_type(epilogue->product, i), i, separator, i);
        } else {
            kiln_text_printf(out, "%soperand%d%smap%d", separator, i, separator, i);
        }
    }
}

void kiln_epilogue_write(const kiln_epilogue *epilogue, kiln_cuda_recipe *recipe) {
    const kiln_product *product = epilogue->product;
    kiln_text *out = &recipe->source;
    kiln_dtype dtypes[KILN_MAX_PROGRAM_OPERANDS] = {product->input->view.dtype};
    for (int i = 1; i < operand_count(product); i++) {
        kiln_row_map map;
        dtypes[i] = kiln_epilogue_operand(product, i)->view.dtype;
        if (!map_rows(product, i, &map)) recipe->is_declined = true;
    }
    bool saturates = kiln_product_writes_bytes(product);
    if (kiln_product_reads_bytes(product)) dtypes[0] = KILN_F32;
    if (saturates) dtypes[epilogue->residual] = KILN_F32;
    kiln_text_puts(out, "#include \"matrix/operands.cuh\"\n");
    kiln_cuda_write_unsaturated(out, "run_epilogue", product->epilogue, dtypes);
    if (saturates) kiln_text_puts(out, "#include \"matrix/bytes.cuh\"\n");
    kiln_define_type(out, "output_type", epilogue->output->view.dtype);
    kiln_define_bias(out, "bias0_type", product->bias);
    kiln_text_puts(out, "#define EPILOGUE_PARAMETERS output_type *output, i64 output_pitch");
    write_operands(epilogue, ", ", true, out);
    kiln_text_puts(out, "\n#define EPILOGUE_ARGUMENTS output, output_pitch");
    write_operands(epilogue, ", ", false, out);
    kiln_text_puts(out, "\nstruct epilogue {\noutput_type *output; i64 pitch");
    write_operands(epilogue, "; ", true, out);
    kiln_text_puts(out, ";\n");
    write_apply(epilogue, out);
    kiln_text_printf(out,
                     "template <int WIDTH> METHOD void store(u32 row, u32 column, "
                     "const f32 (&values)[WIDTH]) const {\n"
                     "%s(output + row * pitch + column, values);\n}\n};\n",
                     saturates ? "store_saturated" : "store_run");
}

void kiln_epilogue_pass(const kiln_epilogue *epilogue, kiln_cuda_recipe *recipe) {
    const kiln_product *product = epilogue->product;
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(epilogue->output));
    KILN_CUDA_PASS(recipe, int64_t, kiln_cuda_pitch(epilogue->output));
    for (int i = 1; i < operand_count(product); i++) {
        if (!is_loaded(epilogue, i)) continue;
        kiln_row_map map = {0};
        map_rows(product, i, &map);
        kiln_cuda_pass_address(recipe, kiln_cuda_slot(kiln_epilogue_operand(product, i)));
        kiln_cuda_pass_value(recipe, &map, sizeof map);
    }
}
