/* Sums and extremes, and the rows of Softmax and Norm. */
#include "cpu/kernels/functions.h"

enum {
    CHAINS = 4,  /* Independent sums, which hide the latency of an addition. */
    BATCH = 128, /* Terms that are summed before they join the total, to keep rounding small. */
};

typedef struct fold {
    kiln_reduction reduction;
    bool squares; /* Sums the squared distances from a centre. */
} fold;

INLINE vec identity(fold how) {
    if (how.reduction == KILN_REDUCE_SUM) return splat(0);
    return splat(how.reduction == KILN_REDUCE_MAX ? -INFINITY : INFINITY);
}

INLINE vec join(fold how, vec a, vec b) {
    if (how.reduction == KILN_REDUCE_SUM) return a + b;
    return how.reduction == KILN_REDUCE_MAX ? maximum(a, b) : minimum(a, b);
}

INLINE vec take(fold how, vec total, vec x, vec centre) {
    return how.squares ? multiply_add(x - centre, x - centre, total) : join(how, total, x);
}

/* Folds `rows` rows of `vectors` vectors each into as many totals. */
INLINE void fold_rows(fold how, const float *x, int64_t pitch, int64_t rows, int vectors,
                      int64_t count, const vec *centres, vec *totals) {
    UNROLL for (int v = 0; v < vectors; v++) totals[v] = identity(how);
    for (int64_t first = 0; first < rows; first += BATCH) {
        vec batch[CHAINS];
        UNROLL for (int v = 0; v < vectors; v++) batch[v] = identity(how);
        for (int64_t r = first; r < kiln_min(first + BATCH, rows); r++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                batch[v] =
                    take(how, batch[v], load_some(x + r * pitch + v * LANES, count), centres[v]);
            }
        }
        UNROLL for (int v = 0; v < vectors; v++) totals[v] = join(how, totals[v], batch[v]);
    }
}

INLINE float fold_row(fold how, const float *x, int64_t count, float centre) {
    const vec centres[CHAINS] = {splat(centre), splat(centre), splat(centre), splat(centre)};
    const int64_t width = (int64_t)CHAINS * LANES;
    vec totals[CHAINS];
    fold_rows(how, x, width, count / width, CHAINS, LANES, centres, totals);
    vec total = join(how, join(how, totals[0], totals[1]), join(how, totals[2], totals[3]));
    for (int64_t i = count / width * width; i < count; i += LANES) {
        vec rest = load_or(x + i, count - i, how.squares ? centres[0] : identity(how));
        total = take(how, total, rest, centres[0]);
    }
    if (how.reduction == KILN_REDUCE_SUM) return lane_sum(total);
    return how.reduction == KILN_REDUCE_MAX ? lane_maximum(total) : -lane_maximum(-total);
}

float KILN_KERNEL(reduce_row)(kiln_reduction reduction, const float *x, int64_t count,
                              const float *centre) {
    if (centre) return fold_row((fold){KILN_REDUCE_SUM, true}, x, count, *centre);
    if (reduction == KILN_REDUCE_SUM) return fold_row((fold){KILN_REDUCE_SUM}, x, count, 0);
    if (reduction == KILN_REDUCE_MAX) return fold_row((fold){KILN_REDUCE_MAX}, x, count, 0);
    return fold_row((fold){KILN_REDUCE_MIN}, x, count, 0);
}

typedef struct column_job {
    const float *x, *centres;
    int64_t pitch, rows, columns;
    float scale, *y;
} column_job;

INLINE void fold_vectors(fold how, const column_job *job, int64_t column, int vectors,
                         int64_t count) {
    vec centres[CHAINS], totals[CHAINS];
    UNROLL for (int v = 0; v < vectors; v++) {
        centres[v] = how.squares ? load_some(job->centres + column + v * LANES, count) : splat(0);
    }
    fold_rows(how, job->x + column, job->pitch, job->rows, vectors, count, centres, totals);
    UNROLL for (int v = 0; v < vectors; v++) {
        store_some(job->y + column + v * LANES, totals[v] * job->scale, count);
    }
}

INLINE void fold_columns(fold how, const column_job *job) {
    int64_t c = 0;
    for (; c + CHAINS * LANES <= job->columns; c += CHAINS * LANES) {
        fold_vectors(how, job, c, CHAINS, LANES);
    }
    for (; c < job->columns; c += LANES) fold_vectors(how, job, c, 1, job->columns - c);
}

void KILN_KERNEL(reduce_columns)(kiln_reduction reduction, const float *x, int64_t pitch,
                                 int64_t rows, int64_t columns, const float *centres, float scale,
                                 float *y) {
    const column_job job = {x, centres, pitch, rows, columns, scale, y};
    if (centres) {
        fold_columns((fold){KILN_REDUCE_SUM, true}, &job);
    } else if (reduction == KILN_REDUCE_SUM) {
        fold_columns((fold){KILN_REDUCE_SUM}, &job);
    } else if (reduction == KILN_REDUCE_MAX) {
        fold_columns((fold){KILN_REDUCE_MAX}, &job);
    } else {
        fold_columns((fold){KILN_REDUCE_MIN}, &job);
    }
}

/* May pass over a NaN. */
INLINE float greatest_of(const float *x, int64_t count) {
    vec even = splat(-INFINITY), odd = even;
    int64_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        even = at_least(even, load(x + i));
        odd = at_least(odd, load(x + i + LANES));
    }
    for (; i < count; i += LANES) even = at_least(even, load_or(x + i, count - i, even));
    even = at_least(even, odd);
    UNROLL for (int step = 1; step < LANES; step *= 2) even =
        at_least(zip_low(even, even), zip_high(even, even));
    return even[0];
}

INLINE float exponentiate_row(const float *x, float *y, int64_t count, float top) {
    vec total = splat(0);
    int64_t i = 0;
    while (i + LANES <= count) {
        vec batch = splat(0);
        for (int64_t end = kiln_min(i + (int64_t)BATCH * LANES, count); i + LANES <= end;
             i += LANES) {
            vec e = power_of_two((load(x + i) - top) * LOG2_E);
            store(y + i, e);
            batch += e;
        }
        total += batch;
    }
    if (i < count) {
        vec e = power_of_two((load_or(x + i, count - i, splat(-INFINITY)) - top) * LOG2_E);
        store_some(y + i, e, count - i);
        total += e;
    }
    return lane_sum(total);
}

/* A few rows' maxima come first, so that no row waits for its own. A NaN that they miss shows in
 * the sum, unless the row looks empty. */
void KILN_KERNEL(exponentiate)(const kiln_exponentials *given) {
    const kiln_exponentials b = *given;
    for (int64_t first = 0; first < b.rows; first += CHAINS) {
        const int64_t end = kiln_min(first + CHAINS, b.rows);
        for (int64_t r = first; r < end; r++) {
            b.maxima[r] = greatest_of(b.x + r * b.pitch, b.columns);
            if (b.maxima[r] == -INFINITY)
                b.maxima[r] =
                    KILN_KERNEL(reduce_row)(KILN_REDUCE_MAX, b.x + r * b.pitch, b.columns, NULL);
        }
        for (int64_t r = first; r < end; r++)
            b.sums[r] =
                exponentiate_row(b.x + r * b.pitch, b.y + r * b.pitch, b.columns, b.maxima[r]);
    }
}

void KILN_KERNEL(normalise)(const kiln_norm_attrs *attrs, const float *x, const float *scale,
                            const float *bias, float *y, int64_t count) {
    float mean = attrs->rms ? 0 : fold_row((fold){KILN_REDUCE_SUM}, x, count, 0) / (float)count;
    float variance = fold_row((fold){KILN_REDUCE_SUM, true}, x, count, mean) / (float)count;
    float factor = 1 / sqrtf(variance + attrs->epsilon);
    for (int64_t i = 0; i < count; i += LANES) {
        vec value = (load_some(x + i, count - i) - mean) * factor;
        if (scale) value *= load_some(scale + i, count - i);
        if (bias) value += load_some(bias + i, count - i);
        store_some(y + i, value, count - i);
    }
}
