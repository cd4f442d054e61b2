#include "passes/int8/weights.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

typedef struct matrix {
    kiln_view view;
    int64_t rows, length;
    float *row; /* The one in hand. */
} matrix;

static bool open_matrix(const kiln_value *weights, matrix *out) {
    *out = (matrix){kiln_constant_view(weights)};
    out->rows = out->view.shape.dims[0];
    out->length = kiln_shape_product(&out->view.shape, 1, out->view.shape.rank);
    out->row = kiln_aligned_alloc((size_t)out->length * sizeof(float));
    return out->row;
}

static void load_row(const matrix *m, int64_t index) {
    if (m->view.dtype == KILN_F32) {
        memcpy(m->row, (const float *)m->view.data + index * m->length,
               (size_t)m->length * sizeof(float));
        return;
    }
    for (int64_t i = 0; i < m->length; i++) {
        m->row[i] = (float)kiln_load_float(m->view.dtype, m->view.data, index * m->length + i);
    }
}

/* The greatest magnitude in the row. NaN if it holds one. */
static float reach_of(const matrix *m) {
    float reach = 0;
    for (int64_t i = 0; i < m->length; i++) {
        float magnitude = fabsf(m->row[i]);
        if (isnan(magnitude)) return magnitude;
        reach = magnitude > reach ? magnitude : reach;
    }
    return reach;
}

/* For magnitudes below 2^22, and without the library call that nearbyintf() is on plain x86-64. */
static float nearest(float x) {
    return x + 0x1.8p23f - 0x1.8p23f;
}

typedef struct grid {
    double step, offset;
} grid;

/* Rows that are all zero, or nearly, get codes of zero. */
static bool is_negligible(float reach) {
    return reach < FLT_MIN * 256;
}

static bool choose_grid(const matrix *m, grid *out) {
    float reach = reach_of(m);
    *out = (grid){is_negligible(reach) ? 1 : reach / (double)INT8_MAX};
    return isfinite(reach);
}

static bool lies_on(const matrix *m, double step, grid *out) {
    const float tolerance = 5e-4f, per_unit = (float)(1 / step); /* In steps. */
    float low = 0, high = 0;
    for (int64_t i = 0; i < m->length; i++) {
        float exact = m->row[i] * per_unit, code = nearest(exact);
        if (fabsf(exact - code) > tolerance) return false;
        low = code < low ? code : low;
        high = code > high ? code : high;
    }
    *out = (grid){step, high > INT8_MAX ? high - INT8_MAX : low < INT8_MIN ? low - INT8_MIN : 0};
    return high - low <= UINT8_MAX;
}

/* The largest weight is a whole number of steps from zero. */
static bool find_grid(const matrix *m, grid *out) {
    float reach = reach_of(m);
    if (is_negligible(reach)) return lies_on(m, 1, out);
    for (int steps = 1; steps <= UINT8_MAX && isfinite(reach); steps++) {
        if (lies_on(m, reach / (double)steps, out)) return true;
    }
    return false;
}

/* Rounds the weights that were nearest to a half the other way, until the errors of `count` of them
 * and `excess` add up to at most half a step. Returns that sum. */
static float balance(const float *exact, int8_t *codes, int64_t count, int64_t stride,
                     float excess) {
    for (int64_t i = 0; i < count * stride; i += stride) excess += exact[i] - (float)codes[i];
    while (fabsf(excess) > 0.5f) {
        const int way = excess > 0 ? 1 : -1;
        int64_t best = -1;
        float most = 0;
        for (int64_t i = 0; i < count * stride; i += stride) {
            float left = (exact[i] - (float)codes[i]) * (float)way;
            if (left <= most || codes[i] == way * INT8_MAX) continue;
            most = left;
            best = i;
        }
        if (best < 0) break;
        codes[best] = (int8_t)(codes[best] + way);
        excess -= (float)way;
    }
    return excess;
}

/* Neighbouring pixels are alike, and rectified channels are all positive, so a layer meets mostly
 * the sum of its errors over a window or a row. Cancelling that takes ResNet-50's error from its
 * weights from 0.025 to 0.014. */
static void balance_row(const matrix *m, int8_t *codes) {
    enum { RUN = 64 }; /* Keeps the time linear. */
    const int64_t channels = m->view.shape.dims[m->view.shape.rank - 1],
                  taps = m->length / channels;
    for (int64_t c = 0; taps > 1 && c < channels; c++)
        balance(m->row + c, codes + c, taps, channels, 0);
    float excess = 0;
    for (int64_t first = 0; taps == 1 && first < channels; first += RUN) {
        excess = balance(m->row + first, codes + first, kiln_min(RUN, channels - first), 1, excess);
    }
}

typedef struct encoder {
    matrix m;
    bool (*grid_of)(const matrix *m, grid *out);
    kiln_channels scales;
    int8_t *codes;
    double *steps, *offsets;
} encoder;

static bool encode_rows(const encoder *e) {
    const matrix *m = &e->m;
    for (int64_t r = 0; r < m->rows; r++) {
        load_row(m, r);
        for (int64_t first = 0; e->scales.count > 1 && first < m->length;
             first += e->scales.count) {
            for (int64_t c = 0; c < e->scales.count; c++)
                m->row[first + c] *= (float)e->scales.at[c];
        }
        grid g;
        if (!e->grid_of(m, &g)) return false;
        const float per_unit = (float)(1 / g.step), offset = (float)g.offset;
        int8_t *codes = e->codes + r * m->length;
        for (int64_t i = 0; i < m->length; i++) {
            m->row[i] *= per_unit;
            codes[i] = (int8_t)(nearest(m->row[i]) - offset);
        }
        if (e->grid_of == choose_grid) balance_row(m, codes);
        e->steps[r] = g.step * (e->scales.count == 1 ? e->scales.at[0] : 1);
        e->offsets[r] = g.offset;
    }
    return true;
}

static kiln_byte_weights encode(const kiln_algebra *a, const kiln_value *weights, encoder e) {
    kiln_byte_weights result = {0};
    bool has_memory = open_matrix(weights, &e.m);
    e.codes = kiln_aligned_alloc((size_t)(e.m.rows * e.m.length));
    e.steps = KILN_NEW(a->arena, double, (size_t)e.m.rows);
    e.offsets = KILN_NEW(a->arena, double, (size_t)e.m.rows);
    if (!has_memory || !e.codes || !e.steps || !e.offsets) {
        kiln_builder_fail(a->b, kiln_out_of_memory());
    }
    if (!a->b->error && encode_rows(&e)) {
        kiln_value *codes =
            kiln_emit_constant(a->b, &(kiln_view){KILN_I8, e.m.view.shape, e.codes}, KILN_TAKE);
        result = (kiln_byte_weights){
            a->b->error ? NULL : codes, {e.m.rows, e.steps}, {e.m.rows, e.offsets}};
    } else {
        free(e.codes);
    }
    free(e.m.row);
    return result;
}

kiln_byte_weights kiln_round_weights(const kiln_algebra *a, const kiln_value *weights,
                                     kiln_channels scales) {
    return encode(a, weights, (encoder){.grid_of = choose_grid, .scales = scales});
}

kiln_channels kiln_rounding_loss(const kiln_algebra *a, const kiln_value *weights,
                                 const kiln_byte_weights *w, kiln_channels scales,
                                 const double *means) {
    matrix m;
    bool has_memory = open_matrix(weights, &m);
    double *losses = has_memory ? KILN_NEW(a->arena, double, (size_t)m.rows) : NULL;
    if (!losses) kiln_builder_fail(a->b, kiln_out_of_memory());
    const int64_t channels = m.view.shape.dims[m.view.shape.rank - 1];
    const int8_t *code = w->codes->weight->data;
    for (int64_t r = 0; losses && r < m.rows; r++) {
        load_row(&m, r);
        for (const float *tap = m.row; tap < m.row + m.length; tap += channels) {
            for (int64_t c = 0; c < channels; c++, code++) {
                losses[r] += (tap[c] - *code * w->steps.at[r] / kiln_channel(scales, c)) * means[c];
            }
        }
    }
    free(m.row);
    return losses ? (kiln_channels){m.rows, losses} : w->steps;
}

kiln_byte_weights kiln_recover_weights(const kiln_algebra *a, const kiln_value *weights) {
    return encode(a, weights, (encoder){.grid_of = find_grid});
}

bool kiln_weights_look_quantised(const kiln_value *weights) {
    enum { ROWS_TRIED = 8 };
    matrix m;
    grid ignored;
    bool is_on_grid = open_matrix(weights, &m);
    for (int64_t r = 0; is_on_grid && r < kiln_min(m.rows, ROWS_TRIED); r++) {
        load_row(&m, r);
        is_on_grid = find_grid(&m, &ignored);
    }
    free(m.row);
    return is_on_grid;
}
