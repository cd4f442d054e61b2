/* Element types and scalar programs as CUDA source. */
#ifndef KILN_CUDA_SCALAR_H
#define KILN_CUDA_SCALAR_H

#include "base/text.h"
#include "ir/program.h"

/* The type in memory, as kernels/prelude.cuh names it: "f16", "f32", "i64", "bool" and so on. */
const char *kiln_cuda_type(kiln_dtype dtype);
/* The type in registers, which widen() gives: "f32" for the 16-bit floats. */
const char *kiln_cuda_register_type(kiln_dtype dtype);

/* Appends `DEVICE R name(T0 r0, T1 r1, ...)`, in the register types of `operands` and of the last
 * instruction. With no program it returns its one operand. A program whose result is a 16-bit float
 * or is quantised uses the hardware's approximate exponential and division, whose errors that
 * rounding hides. */
void kiln_cuda_write_program(kiln_text *out, const char *name, const kiln_program *program,
                             const kiln_dtype *operands);
/* The same, but a program that ends by saturating returns the float, for its caller to pack. */
void kiln_cuda_write_unsaturated(kiln_text *out, const char *name, const kiln_program *program,
                                 const kiln_dtype *operands);

#endif
