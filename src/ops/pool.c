/* Pool and ArgMaxPool. */
#include "base/integer.h"
#include "ops/lanes.h"
#include "ops/walk.h"
#include "ops/window.h"

static kiln_error *infer_pool(const kiln_inference *in) {
    const kiln_pool_attrs *attrs = in->attrs;
    const kiln_type *x = in->inputs[0];
    kiln_dim kernel[KILN_MAX_RANK];
    for (int i = 0; i < attrs->kernel.count; i++) kernel[i] = kiln_dim_of(attrs->kernel.at[i]);
    if (attrs->kind != KILN_POOL_MAX) KILN_TRY(kiln_expect_float(x, "the input of an average"));
    return kiln_infer_window(&attrs->window,
                             attrs->ceil_mode ? KILN_WINDOW_CEIL : KILN_WINDOW_FLOOR, x, kernel,
                             attrs->kernel.count, in->outputs);
}

static kiln_error *infer_arg_max_pool(const kiln_inference *in) {
    KILN_REQUIRE(((const kiln_pool_attrs *)in->attrs)->kind == KILN_POOL_MAX,
                 "only a maximum has a position");
    KILN_TRY(infer_pool(in));
    in->outputs->dtype = KILN_I64;
    return NULL;
}

/* The taps of one window that lie inside the input. */
typedef struct footprint {
    int64_t first[KILN_MAX_SPATIAL_RANK], count[KILN_MAX_SPATIAL_RANK];
    int64_t inside;
    double padded; /* Taps inside the input or its padding. */
} footprint;

static int64_t taps_before(const kiln_window_axis *axis, int64_t start, int64_t limit) {
    return kiln_min(kiln_ceil_div(kiln_max(limit - start, 0), axis->dilation), axis->kernel);
}

static footprint footprint_at(const kiln_window_axis *axes, const int64_t *output) {
    footprint f = {.inside = 1, .padded = 1};
    for (int i = 0; i < KILN_MAX_SPATIAL_RANK; i++) {
        const kiln_window_axis *axis = &axes[i];
        int64_t start = output[i] * axis->stride - axis->front;
        int64_t skipped = taps_before(axis, start, 0);
        f.first[i] = start + skipped * axis->dilation;
        f.count[i] = taps_before(axis, start, axis->input) - skipped;
        f.inside *= f.count[i];
        f.padded *= (double)taps_before(axis, start, axis->input + axis->back);
    }
    return f;
}

static int64_t cell_at(const kiln_window_axis *axes, const footprint *f, const int64_t *tap) {
    int64_t cell = 0;
    for (int i = 0; i < KILN_MAX_SPATIAL_RANK; i++) {
        cell = cell * axes[i].input + f->first[i] + tap[i] * axes[i].dilation;
    }
    return cell;
}

typedef struct pooling {
    const kiln_view *x;
    kiln_pool_kind kind;
    kiln_window_axis axes[KILN_MAX_SPATIAL_RANK];
    int64_t channels;
} pooling;

/* Each pools `width` channels, of which cell 0 has the first at `first`. */
typedef void pool_fn(const pooling *p, const footprint *f, int64_t first, int64_t width,
                     kiln_lane *out);

static void pool_values(const pooling *p, const footprint *f, int64_t first, int64_t width,
                        kiln_lane *out) {
    kiln_reduction reduction = p->kind == KILN_POOL_MAX ? KILN_REDUCE_MAX : KILN_REDUCE_SUM;
    kiln_lane values[KILN_LANES];
    int64_t tap[KILN_MAX_SPATIAL_RANK] = {0};
    kiln_lanes_start(reduction, p->x->dtype, out, width);
    if (!f->inside) return;
    do {
        kiln_lanes_load(p->x, first + cell_at(p->axes, f, tap) * p->channels, 1, width, values);
        kiln_lanes_fold(reduction, p->x->dtype, out, 1, values, width);
    } while (kiln_next_index(tap, f->count, KILN_MAX_SPATIAL_RANK));
    if (p->kind == KILN_POOL_MAX) return;
    double divisor = p->kind == KILN_POOL_AVERAGE ? (double)f->inside : f->padded;
    for (int64_t i = 0; i < width; i++) out[i].f /= divisor;
}

static void pool_positions(const pooling *p, const footprint *f, int64_t first, int64_t width,
                           kiln_lane *out) {
    kiln_lane values[KILN_LANES];
    int64_t tap[KILN_MAX_SPATIAL_RANK] = {0}, best[KILN_LANES];
    kiln_lanes_start(KILN_REDUCE_SUM, KILN_I64, out, width);
    for (int64_t t = 0; t < f->inside; t++, kiln_next_index(tap, f->count, KILN_MAX_SPATIAL_RANK)) {
        int64_t cell = cell_at(p->axes, f, tap);
        kiln_lanes_load(p->x, first + cell * p->channels, 1, width, values);
        for (int64_t i = 0; i < width; i++) {
            int64_t rank = kiln_lane_rank(p->x->dtype, values[i]);
            if (t && rank <= best[i]) continue;
            best[i] = rank;
            out[i].i = cell;
        }
    }
}

static kiln_error *run_windows(const kiln_call *call, pool_fn *pool) {
    const kiln_pool_attrs *attrs = call->attrs;
    const kiln_shape *x = &call->inputs->shape;
    pooling p = {.x = call->inputs, .kind = attrs->kind, .channels = x->dims[x->rank - 1]};
    kiln_window_axes(&attrs->window, x, attrs->kernel.at, &call->outputs->shape, p.axes);
    const int64_t sizes[] = {x->dims[0], p.axes[0].output, p.axes[1].output, p.axes[2].output};
    int64_t index[1 + KILN_MAX_SPATIAL_RANK] = {0}, image_size = kiln_shape_product(x, 1, x->rank);
    int64_t next = 0;
    kiln_lane results[KILN_LANES];
    do {
        footprint f = footprint_at(p.axes, index + 1);
        for (int64_t done = 0; done < p.channels; done += KILN_LANES) {
            int64_t width = kiln_min(p.channels - done, KILN_LANES);
            pool(&p, &f, index[0] * image_size + done, width, results);
            kiln_lanes_store(call->outputs, next, 1, width, results);
            next += width;
        }
    } while (kiln_next_index(index, sizes, 1 + KILN_MAX_SPATIAL_RANK));
    return NULL;
}

static kiln_error *run_pool(const kiln_call *call) {
    return run_windows(call, pool_values);
}

static kiln_error *run_arg_max_pool(const kiln_call *call) {
    return run_windows(call, pool_positions);
}

static const kiln_attr_field pool_fields[] = {
    KILN_ATTR_IN(INT, kiln_pool_attrs, kind, 0, KILN_POOL_AVERAGE_PADDED),
    KILN_ATTR_IN(INTS, kiln_pool_attrs, kernel, 1, KILN_MAX_WINDOW),
    KILN_WINDOW_FIELDS(kiln_pool_attrs),
    KILN_ATTR(BOOL, kiln_pool_attrs, ceil_mode),
};

const kiln_op_def kiln_op_pool = {
    .id = KILN_OP_POOL,
    .name = "Pool",
    .inputs = {.min = 1, .max = 1},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_pool_attrs, pool_fields),
    .infer = infer_pool,
    .reference = run_pool,
};

const kiln_op_def kiln_op_arg_max_pool = {
    .id = KILN_OP_ARG_MAX_POOL,
    .name = "ArgMaxPool",
    .inputs = {.min = 1, .max = 1},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_pool_attrs, pool_fields),
    .infer = infer_arg_max_pool,
    .reference = run_arg_max_pool,
};
