/* GridSample. */
#include <math.h>

#include "ops/taps.h"
#include "ops/window.h"

static kiln_error *infer_grid_sample(const kiln_inference *in) {
    const kiln_type *x = in->inputs[0], *grid = in->inputs[1];
    KILN_TRY(kiln_expect_float(x, "the input"));
    KILN_TRY(kiln_expect_float(grid, "the grid"));
    KILN_TRY(kiln_expect_spatial(x, x->rank - 2));
    KILN_TRY(kiln_expect_rank(grid, x->rank, "the grid"));
    kiln_type *out = in->outputs;
    *out = kiln_type_like(grid, x->dtype);
    out->dims[0] = x->dims[0];
    out->dims[x->rank - 1] = kiln_dim_of(x->rank - 2);
    KILN_TRY(kiln_expect_dims(grid, out->dims, x->rank, "the grid"));
    out->dims[x->rank - 1] = x->dims[x->rank - 1];
    KILN_REQUIRE(kiln_type_count(x) != 0 || !kiln_type_has_elements(out),
                 "%s is empty, so it cannot be sampled", kiln_type_label(x).text);
    return NULL;
}

enum { MOST_TAPS = 4 };

static kiln_tap tap_at(const kiln_grid_sample_attrs *attrs, int64_t size, int64_t cell,
                       double weight) {
    kiln_pad_mode mirror = attrs->align_corners ? KILN_PAD_REFLECT : KILN_PAD_SYMMETRIC;
    kiln_pad_mode mode = attrs->border == KILN_BORDER_ZEROS  ? KILN_PAD_CONSTANT
                         : attrs->border == KILN_BORDER_EDGE ? KILN_PAD_EDGE
                                                             : mirror;
    int64_t source = kiln_pad_source(mode, cell, size, 0, 0);
    return source < 0 ? (kiln_tap){0, 0} : (kiln_tap){source, weight};
}

/* Returns the number of taps. */
static int64_t find_taps(const kiln_grid_sample_attrs *attrs, int64_t size, double place,
                         bool is_double, kiln_tap *out) {
    const double position = kiln_grid_position(attrs, size, place, is_double);
    if (attrs->interpolation == KILN_NEAREST) {
        *out = tap_at(attrs, size, (int64_t)nearbyint(position), 1);
        return 1;
    }
    int64_t count = attrs->interpolation == KILN_LINEAR ? 2 : MOST_TAPS;
    for (int64_t i = 0, cell = (int64_t)floor(position) - count / 2 + 1; i < count; i++, cell++) {
        out[i] = tap_at(attrs, size, cell,
                        kiln_tap_weight(attrs->interpolation, -0.75, (double)cell - position));
    }
    return count;
}

static size_t grid_sample_scratch_size(const kiln_call *call) {
    const kiln_shape *x = &call->inputs->shape;
    return (size_t)x->dims[x->rank - 1] * sizeof(kiln_lane);
}

static kiln_error *run_grid_sample(const kiln_call *call) {
    const kiln_view *x = &call->inputs[0], *grid = &call->inputs[1];
    int rank = x->shape.rank - 2;
    int64_t channels = x->shape.dims[rank + 1];
    int64_t points = kiln_shape_product(&grid->shape, 1, rank + 1);
    for (int64_t point = 0; point < x->shape.dims[0] * points; point++) {
        kiln_lane place[KILN_MAX_SPATIAL_RANK];
        kiln_tap taps[KILN_MAX_SPATIAL_RANK][MOST_TAPS];
        kiln_axis_taps axes[KILN_MAX_SPATIAL_RANK];
        int64_t stride = channels;
        kiln_lanes_load(grid, point * rank, 1, rank, place);
        for (int i = 0; i < rank; i++) { /* The grid names the last spatial axis first. */
            int64_t size = x->shape.dims[rank - i];
            int64_t count =
                find_taps(call->attrs, size, place[i].f, grid->dtype == KILN_F64, taps[i]);
            axes[i] = (kiln_axis_taps){taps[i], count, stride};
            stride *= size;
        }
        kiln_lanes_start(KILN_REDUCE_SUM, KILN_F64, call->scratch, channels);
        kiln_add_taps(x, axes, rank, point / points * stride, 1, channels, call->scratch);
        kiln_lanes_store(call->outputs, point * channels, 1, channels, call->scratch);
    }
    return NULL;
}

static const kiln_attr_field grid_sample_fields[] = {
    KILN_ATTR_IN(INT, kiln_grid_sample_attrs, interpolation, 0, KILN_CUBIC),
    KILN_ATTR_IN(INT, kiln_grid_sample_attrs, border, 0, KILN_BORDER_REFLECT),
    KILN_ATTR(BOOL, kiln_grid_sample_attrs, align_corners),
};

const kiln_op_def kiln_op_grid_sample = {
    .id = KILN_OP_GRID_SAMPLE,
    .name = "GridSample",
    .inputs = {.min = 2, .max = 2},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_grid_sample_attrs, grid_sample_fields),
    .infer = infer_grid_sample,
    .scratch_size = grid_sample_scratch_size,
    .reference = run_grid_sample,
};
