#include "ops/lanes.h"

#include <math.h>

#include "base/integer.h"

#define LOAD(type, field, convert)                                                                 \
    for (int64_t i = 0; i < count; i++) {                                                          \
        out[i].field = convert(((const type *)data)[first + i * stride]);                          \
    }                                                                                              \
    break

void kiln_lanes_load(const kiln_view *view, int64_t first, int64_t stride, int64_t count,
                     kiln_lane *out) {
    const void *data = view->data;
    switch (view->dtype) {
    case KILN_F32: LOAD(float, f, (double));
    case KILN_F16: LOAD(uint16_t, f, kiln_f16_to_f32);
    case KILN_BF16: LOAD(uint16_t, f, kiln_bf16_to_f32);
    case KILN_F64: LOAD(double, f, (double));
    case KILN_I8: LOAD(int8_t, i, (int64_t));
    case KILN_I16: LOAD(int16_t, i, (int64_t));
    case KILN_I32: LOAD(int32_t, i, (int64_t));
    case KILN_U8: LOAD(uint8_t, i, (int64_t));
    case KILN_U16: LOAD(uint16_t, i, (int64_t));
    case KILN_U32: LOAD(uint32_t, i, (int64_t));
    case KILN_BOOL: LOAD(uint8_t, i, (bool));
    default: LOAD(int64_t, i, (int64_t));
    }
}

#define STORE(type, value)                                                                         \
    for (int64_t i = 0; i < count; i++) ((type *)data)[first + i * stride] = (type)(value);        \
    break

void kiln_lanes_store(const kiln_view *view, int64_t first, int64_t stride, int64_t count,
                      const kiln_lane *lanes) {
    void *data = view->data;
    switch (view->dtype) {
    case KILN_F32: STORE(float, lanes[i].f);
    case KILN_F16: STORE(uint16_t, kiln_f32_to_f16((float)lanes[i].f));
    case KILN_BF16: STORE(uint16_t, kiln_f32_to_bf16((float)lanes[i].f));
    case KILN_F64: STORE(double, lanes[i].f);
    case KILN_BOOL: STORE(uint8_t, lanes[i].i != 0);
    case KILN_I8:
    case KILN_U8: STORE(uint8_t, lanes[i].i);
    case KILN_I16:
    case KILN_U16: STORE(uint16_t, lanes[i].i);
    case KILN_I32:
    case KILN_U32: STORE(uint32_t, lanes[i].i);
    default: STORE(int64_t, lanes[i].i);
    }
}

static int64_t multiply_add(int64_t a, int64_t b, int64_t sum) {
    return (int64_t)((uint64_t)a * (uint64_t)b + (uint64_t)sum);
}

static inline double float_at(kiln_dtype dtype, const void *data, int64_t index) {
    return dtype == KILN_F32 ? ((const float *)data)[index] : ((const double *)data)[index];
}

/* Several partial sums, so that no addition waits for the one before. */
static inline double dot_floats(const kiln_lane *a, kiln_dtype dtype, const void *b, int64_t first,
                                int64_t count) {
    enum { WAYS = 8 };
    double sums[WAYS] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + WAYS <= count; i += WAYS) {
        for (int j = 0; j < WAYS; j++) sums[j] += a[i + j].f * float_at(dtype, b, first + i + j);
    }
    for (int j = 0; i && j < WAYS; j++) sum += sums[j];
    for (; i < count; i++) sum += a[i].f * float_at(dtype, b, first + i);
    return sum;
}

kiln_lane kiln_lanes_dot(const kiln_lane *a, const kiln_view *b, int64_t first, int64_t count) {
    kiln_lane sum = {0}, run[KILN_LANES];
    if (b->dtype == KILN_F32)
        return (kiln_lane){.f = dot_floats(a, KILN_F32, b->data, first, count)};
    if (b->dtype == KILN_F64)
        return (kiln_lane){.f = dot_floats(a, KILN_F64, b->data, first, count)};
    for (int64_t done = 0; done < count; done += KILN_LANES) {
        int64_t length = kiln_min(count - done, KILN_LANES);
        kiln_lanes_load(b, first + done, 1, length, run);
        if (kiln_is_float(b->dtype)) {
            for (int64_t i = 0; i < length; i++) sum.f += a[done + i].f * run[i].f;
        } else {
            for (int64_t i = 0; i < length; i++) {
                sum.i = multiply_add(a[done + i].i, run[i].i, sum.i);
            }
        }
    }
    return sum;
}

void kiln_lanes_add_scaled(kiln_lane *sums, kiln_lane a, const kiln_view *b, int64_t first,
                           int64_t count) {
    if (b->dtype == KILN_F32) {
        const float *floats = b->data;
        for (int64_t i = 0; i < count; i++) sums[i].f += a.f * floats[first + i];
        return;
    }
    if (b->dtype == KILN_F64) {
        const double *doubles = b->data;
        for (int64_t i = 0; i < count; i++) sums[i].f += a.f * doubles[first + i];
        return;
    }
    kiln_lane run[KILN_LANES];
    for (int64_t done = 0; done < count; done += KILN_LANES) {
        int64_t length = kiln_min(count - done, KILN_LANES);
        kiln_lane *part = sums + done;
        kiln_lanes_load(b, first + done, 1, length, run);
        if (kiln_is_float(b->dtype)) {
            for (int64_t i = 0; i < length; i++) part[i].f += a.f * run[i].f;
        } else {
            for (int64_t i = 0; i < length; i++) part[i].i = multiply_add(a.i, run[i].i, part[i].i);
        }
    }
}

static kiln_lane extreme(kiln_dtype dtype, bool greatest) {
    if (kiln_is_float(dtype)) return (kiln_lane){.f = greatest ? INFINITY : -INFINITY};
    if (dtype == KILN_BOOL) return (kiln_lane){.i = greatest};
    uint64_t ones = UINT64_MAX >> (64 - 8 * kiln_dtype_size(dtype));
    if (!kiln_is_signed_integer(dtype)) return (kiln_lane){.i = greatest ? (int64_t)ones : 0};
    return (kiln_lane){.i = (int64_t)(greatest ? ones >> 1 : ~(ones >> 1))};
}

void kiln_lanes_start(kiln_reduction reduction, kiln_dtype dtype, kiln_lane *totals,
                      int64_t count) {
    kiln_lane start = {0};
    if (reduction == KILN_REDUCE_PRODUCT) {
        start = kiln_is_float(dtype) ? (kiln_lane){.f = 1} : (kiln_lane){.i = 1};
    } else if (reduction == KILN_REDUCE_MIN || reduction == KILN_REDUCE_MAX) {
        start = extreme(dtype, reduction == KILN_REDUCE_MIN);
    }
    for (int64_t i = 0; i < count; i++) totals[i] = start;
}

#define FOLD(type, field, result)                                                                  \
    for (int64_t i = 0; i < count; i++) {                                                          \
        type total = totals[i * stride].field, value = values[i].field;                            \
        totals[i * stride].field = (result);                                                       \
    }                                                                                              \
    break

static void fold_floats(kiln_reduction reduction, kiln_lane *totals, int64_t stride,
                        const kiln_lane *values, int64_t count) {
    switch (reduction) {
    case KILN_REDUCE_PRODUCT: FOLD(double, f, (total * value));
    case KILN_REDUCE_MIN: FOLD(double, f, value < total || isnan(value) ? value : total);
    case KILN_REDUCE_MAX: FOLD(double, f, value > total || isnan(value) ? value : total);
    default: FOLD(double, f, total + value);
    }
}

void kiln_lanes_fold(kiln_reduction reduction, kiln_dtype dtype, kiln_lane *totals, int64_t stride,
                     const kiln_lane *values, int64_t count) {
    if (kiln_is_float(dtype)) {
        fold_floats(reduction, totals, stride, values, count);
        return;
    }
    int64_t flip = dtype == KILN_U64 ? INT64_MIN : 0;
    switch (reduction) {
    case KILN_REDUCE_PRODUCT: FOLD(int64_t, i, multiply_add(total, value, 0));
    case KILN_REDUCE_MIN: FOLD(int64_t, i, (value ^ flip) < (total ^ flip) ? value : total);
    case KILN_REDUCE_MAX: FOLD(int64_t, i, (value ^ flip) > (total ^ flip) ? value : total);
    default: FOLD(int64_t, i, multiply_add(value, 1, total));
    }
}

int64_t kiln_lane_rank(kiln_dtype dtype, kiln_lane lane) {
    if (!kiln_is_float(dtype)) return dtype == KILN_U64 ? lane.i ^ INT64_MIN : lane.i;
    if (isnan(lane.f)) return INT64_MAX;
    return lane.i < 0 ? -(lane.i & INT64_MAX) : lane.i;
}
