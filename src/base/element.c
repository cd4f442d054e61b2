#include "base/element.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
} dtypes[KILN_DTYPE_COUNT] = {
    [KILN_DTYPE_NONE] = {"none", 0}, [KILN_F32] = {"float32", 4}, [KILN_F16] = {"float16", 2},
    [KILN_BF16] = {"bfloat16", 2},   [KILN_F64] = {"float64", 8}, [KILN_I8] = {"int8", 1},
    [KILN_I16] = {"int16", 2},       [KILN_I32] = {"int32", 4},   [KILN_I64] = {"int64", 8},
    [KILN_U8] = {"uint8", 1},        [KILN_U16] = {"uint16", 2},  [KILN_U32] = {"uint32", 4},
    [KILN_U64] = {"uint64", 8},      [KILN_BOOL] = {"bool", 1},
};

size_t kiln_dtype_size(kiln_dtype dtype) {
    return (unsigned)dtype < KILN_DTYPE_COUNT ? dtypes[dtype].size : 0;
}

const char *kiln_dtype_name(kiln_dtype dtype) {
    return dtypes[(unsigned)dtype < KILN_DTYPE_COUNT ? dtype : KILN_DTYPE_NONE].name;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float kiln_f16_to_f32(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fffu;
    if (magnitude >= 0x7c00) return float_of(sign | 0x7f800000 | magnitude << 13);
    if (magnitude < 0x400) return float_of(sign | bits_of((float)magnitude * 0x1p-24f));
    return float_of(sign | ((magnitude << 13) + ((127u - 15) << 23)));
}

uint16_t kiln_f32_to_f16(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000, magnitude = bits_of(value) & 0x7fffffff;
    if (magnitude > 0x7f800000) return (uint16_t)(sign | 0x7e00);
    if (magnitude >= bits_of(65520.0f)) return (uint16_t)(sign | 0x7c00);
    if (magnitude < bits_of(0x1p-14f)) {
        /* Next to 0.5, float32's last place is float16's smallest step, so the sum rounds. */
        return (uint16_t)(sign | (bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f)));
    }
    magnitude += 0xfff + (magnitude >> 13 & 1);
    return (uint16_t)(sign | (magnitude - ((127u - 15) << 23)) >> 13);
}

float kiln_bf16_to_f32(uint16_t half) {
    return float_of((uint32_t)half << 16);
}

uint16_t kiln_f32_to_bf16(float value) {
    uint32_t bits = bits_of(value);
    if (isnan(value)) return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static int64_t truncate_to_int(double value) {
    if (isnan(value)) return 0;
    if (value >= 0x1p63) return INT64_MAX;
    return value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

static double load_any_float(kiln_dtype dtype, const void *data, int64_t index) {
    switch (dtype) {
    case KILN_F32: return ((const float *)data)[index];
    case KILN_F16: return kiln_f16_to_f32(((const uint16_t *)data)[index]);
    case KILN_BF16: return kiln_bf16_to_f32(((const uint16_t *)data)[index]);
    default: return ((const double *)data)[index];
    }
}

int64_t kiln_load_int(kiln_dtype dtype, const void *data, int64_t index) {
    switch (dtype) {
    case KILN_I8: return ((const int8_t *)data)[index];
    case KILN_I16: return ((const int16_t *)data)[index];
    case KILN_I32: return ((const int32_t *)data)[index];
    case KILN_I64:
    case KILN_U64: return ((const int64_t *)data)[index];
    case KILN_U8: return ((const uint8_t *)data)[index];
    case KILN_U16: return ((const uint16_t *)data)[index];
    case KILN_U32: return ((const uint32_t *)data)[index];
    case KILN_BOOL: return ((const uint8_t *)data)[index] != 0;
    default: return truncate_to_int(load_any_float(dtype, data, index));
    }
}

double kiln_load_float(kiln_dtype dtype, const void *data, int64_t index) {
    if (kiln_is_float(dtype)) return load_any_float(dtype, data, index);
    if (dtype == KILN_U64) return (double)((const uint64_t *)data)[index];
    return (double)kiln_load_int(dtype, data, index);
}

static void store_any_float(kiln_dtype dtype, void *data, int64_t index, double value) {
    switch (dtype) {
    case KILN_F32: ((float *)data)[index] = (float)value; break;
    case KILN_F16: ((uint16_t *)data)[index] = kiln_f32_to_f16((float)value); break;
    case KILN_BF16: ((uint16_t *)data)[index] = kiln_f32_to_bf16((float)value); break;
    default: ((double *)data)[index] = value;
    }
}

void kiln_store_int(kiln_dtype dtype, void *data, int64_t index, int64_t value) {
    if (kiln_is_float(dtype)) {
        store_any_float(dtype, data, index, (double)value);
        return;
    }
    switch (kiln_dtype_size(dtype)) {
    case 1: ((uint8_t *)data)[index] = dtype == KILN_BOOL ? value != 0 : (uint8_t)value; break;
    case 2: ((uint16_t *)data)[index] = (uint16_t)value; break;
    case 4: ((uint32_t *)data)[index] = (uint32_t)value; break;
    default: ((int64_t *)data)[index] = value;
    }
}

void kiln_store_float(kiln_dtype dtype, void *data, int64_t index, double value) {
    if (kiln_is_float(dtype)) {
        store_any_float(dtype, data, index, value);
    } else if (dtype == KILN_U64 && value >= 0x1p63) {
        ((uint64_t *)data)[index] = value >= 0x1p64 ? UINT64_MAX : (uint64_t)value;
    } else {
        kiln_store_int(dtype, data, index,
                       dtype == KILN_BOOL ? value != 0 : truncate_to_int(value));
    }
}
