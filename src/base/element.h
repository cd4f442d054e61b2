/* Element types, and reading and writing one element of any of them. */
#ifndef KILN_BASE_ELEMENT_H
#define KILN_BASE_ELEMENT_H

#include <stdbool.h>

#include "kiln/tensor.h"

enum { KILN_DTYPE_COUNT = KILN_BOOL + 1 };

static inline bool kiln_is_float(kiln_dtype dtype) {
    return dtype >= KILN_F32 && dtype <= KILN_F64;
}

static inline bool kiln_is_signed_integer(kiln_dtype dtype) {
    return dtype >= KILN_I8 && dtype <= KILN_I64;
}

static inline bool kiln_is_integer(kiln_dtype dtype) {
    return dtype >= KILN_I8 && dtype <= KILN_U64;
}

static inline bool kiln_is_byte(kiln_dtype dtype) {
    return dtype == KILN_I8 || dtype == KILN_U8;
}

/* Narrowing rounds to nearest, ties to even. */
float kiln_f16_to_f32(uint16_t half);
uint16_t kiln_f32_to_f16(float value);
float kiln_bf16_to_f32(uint16_t half);
uint16_t kiln_f32_to_bf16(float value);

/* Conversions are those of Cast: floats truncate towards zero (NaN gives 0, and values beyond 64
 * bits saturate), integers wrap, and anything but zero is true. */
double kiln_load_float(kiln_dtype dtype, const void *data, int64_t index);
int64_t kiln_load_int(kiln_dtype dtype, const void *data, int64_t index);
void kiln_store_float(kiln_dtype dtype, void *data, int64_t index, double value);
void kiln_store_int(kiln_dtype dtype, void *data, int64_t index, int64_t value);

#endif
