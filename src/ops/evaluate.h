/* Checking and running programs: pointwise regions and epilogues. */
#ifndef KILN_OPS_EVALUATE_H
#define KILN_OPS_EVALUATE_H

#include "ops/scalar.h"
#include "ops/walk.h"

/* Checks the types in a well-formed program that is not empty, given its operands'. */
KILN_MUST_USE kiln_error *kiln_program_check(const kiln_program *program,
                                             const kiln_dtype *operands, int operand_count);

typedef struct kiln_registers {
    kiln_dtype dtypes[KILN_MAX_PROGRAM_OPERANDS + KILN_MAX_PROGRAM_LENGTH];
    kiln_lane lanes[KILN_MAX_PROGRAM_OPERANDS + KILN_MAX_PROGRAM_LENGTH][KILN_LANES];
} kiln_registers;

/* Runs a checked program on up to KILN_LANES elements. The caller has set the operands' dtypes and
 * lanes. Returns the result's lanes. */
const kiln_lane *kiln_program_run(const kiln_program *program, kiln_registers *registers,
                                  int64_t count);

/* The type of a Conv's or a MatMul's sums, from that of its first operand. */
static inline kiln_dtype kiln_sum_dtype(kiln_dtype operand) {
    return kiln_is_byte(operand) ? KILN_I32 : operand;
}

/* Checks the types of a Conv's or a MatMul's weights and bias, and its epilogue. The output has its
 * shape already, and gets its dtype. */
KILN_MUST_USE kiln_error *kiln_infer_product(const kiln_inference *in,
                                             const kiln_program *epilogue);
/* Adds the bias to `sums`, which are one whole run of the output's last axis, applies the epilogue
 * and stores them as row `row`. */
void kiln_finish_product_row(const kiln_call *call, const kiln_program *epilogue, int64_t row,
                             kiln_lane *sums);

#endif
