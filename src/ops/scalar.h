/* What the scalar functions of ir/program.h accept and compute. */
#ifndef KILN_OPS_SCALAR_H
#define KILN_OPS_SCALAR_H

#include "ops/lanes.h"

/* True if `fn` is defined for operands of `dtype` (for SELECT, the two choices). Integers take the
 * functions that are exact on them; bool takes logic, comparisons, MIN, MAX and SELECT. */
bool kiln_fn_accepts(kiln_fn fn, kiln_dtype dtype);
/* True for the comparisons, IS_NAN and IS_INF. */
bool kiln_fn_gives_bool(kiln_fn fn);

/* Computes `count` results of `instruction` from `args`, of which the last has type `from`. Floats
 * are computed in float64, then rounded to float32 unless the instruction is float64. A shift by a
 * negative count or by the type's width or more moves every bit out. An integer to a negative power
 * is truncated. `out` may be one of `args`. */
void kiln_instruction_run(const kiln_instruction *instruction, kiln_dtype from,
                          const kiln_lane *const *args, int64_t count, kiln_lane *out);

#endif
