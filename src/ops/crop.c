/* RoiAlign and CropAndResize. */
#include <math.h>

#include "base/integer.h"
#include "ops/lanes.h"
#include "ops/window.h"

static kiln_error *infer_crops(const kiln_inference *in, kiln_dim height, kiln_dim width) {
    const kiln_type *x = in->inputs[0], *boxes = in->inputs[1], *images = in->inputs[2];
    KILN_TRY(kiln_expect_rank(x, 4, "the input"));
    KILN_TRY(kiln_expect_float(boxes, "the boxes"));
    KILN_TRY(kiln_expect_index(images, "the image indices"));
    KILN_TRY(kiln_expect_rank(images, 1, "the image indices"));
    KILN_TRY(
        kiln_expect_dims(boxes, (kiln_dim[]){images->dims[0], kiln_dim_of(4)}, 2, "the boxes"));
    kiln_dim count = kiln_dim_either(boxes->dims[0], images->dims[0]);
    *in->outputs = kiln_tensor_type(kiln_is_float(x->dtype) ? x->dtype : KILN_F32,
                                    (kiln_dim[]){count, height, width, x->dims[3]}, 4);
    KILN_REQUIRE(kiln_type_count(x) != 0 || !kiln_type_has_elements(in->outputs),
                 "%s is empty, so it cannot be cropped", kiln_type_label(x).text);
    return NULL;
}

static size_t crop_scratch_size(const kiln_call *call) {
    return 2 * (size_t)call->inputs->shape.dims[3] * sizeof(kiln_lane);
}

/* One box being sampled. */
typedef struct crop {
    const kiln_call *call;
    float box[4];
    int64_t image;
    kiln_lane *totals, *cell;
} crop;

/* Leaves one output cell in `totals`. */
typedef void crop_fn(const crop *c, int64_t row, int64_t column);

static kiln_error *run_crops(const kiln_call *call, crop_fn *sample) {
    const kiln_view *boxes = &call->inputs[1];
    const int64_t *dims = call->outputs->shape.dims;
    crop c = {.call = call, .totals = call->scratch, .cell = (kiln_lane *)call->scratch + dims[3]};
    for (int64_t box = 0, next = 0; box < dims[0]; box++) {
        KILN_TRY(kiln_read_index(&call->inputs[2], box, call->inputs->shape.dims[0], &c.image));
        for (int i = 0; i < 4; i++) {
            c.box[i] = (float)kiln_load_float(boxes->dtype, boxes->data, 4 * box + i);
        }
        for (int64_t i = 0; i < dims[1] * dims[2]; i++, next += dims[3]) {
            sample(&c, i / dims[2], i % dims[2]);
            kiln_lanes_store(call->outputs, next, 1, dims[3], c.totals);
        }
    }
    return NULL;
}

/* Folds the weighted corners around (y, x), which is inside the image, into the totals. */
static void fold_corners(const crop *c, kiln_reduction reduction, float y, float x) {
    const kiln_view *image = c->call->inputs;
    const int64_t *dims = image->shape.dims;
    double down = y - floorf(y), right = x - floorf(x);
    for (int corner = 0; corner < 4; corner++) {
        double weight = (corner / 2 ? down : 1 - down) * (corner % 2 ? right : 1 - right);
        if (weight == 0 && reduction == KILN_REDUCE_SUM) continue;
        int64_t row = kiln_min((int64_t)y + corner / 2, dims[1] - 1);
        int64_t column = kiln_min((int64_t)x + corner % 2, dims[2] - 1);
        int64_t first = ((c->image * dims[1] + row) * dims[2] + column) * dims[3];
        if (reduction == KILN_REDUCE_SUM && kiln_is_float(image->dtype)) {
            kiln_lanes_add_scaled(c->totals, (kiln_lane){.f = weight}, image, first, dims[3]);
            continue;
        }
        for (int64_t i = 0; i < dims[3]; i++) {
            c->cell[i].f = weight * kiln_load_float(image->dtype, image->data, first + i);
        }
        kiln_lanes_fold(reduction, KILN_F64, c->totals, 1, c->cell, dims[3]);
    }
}

/* The samples along one axis of one RoiAlign bin. Those from `first` to `end` may touch the image,
 * which bounds the work for a huge box. */
typedef struct bin_axis {
    float start, size, count;
    int64_t first, end;
} bin_axis;

/* `axis` is 0 for x and 1 for y, as in a box. */
static bin_axis bin_along(const crop *c, int axis, int64_t index) {
    const kiln_roi_align_attrs *attrs = c->call->attrs;
    float offset = attrs->half_pixel ? 0.5f : 0;
    float start = c->box[axis] * attrs->spatial_scale - offset;
    float extent = c->box[2 + axis] * attrs->spatial_scale - offset - start;
    if (!attrs->half_pixel) extent = fmaxf(extent, 1);
    bin_axis bin = {.size = extent / (float)(axis ? attrs->height : attrs->width)};
    bin.start = start + (float)index * bin.size;
    bin.end = attrs->sampling_ratio;
    bin.count = bin.end ? (float)bin.end : fminf(fmaxf(ceilf(bin.size), 0), KILN_MAX_WINDOW);
    if (!bin.end && bin.count > 0) {
        float step = bin.size / bin.count, size = (float)c->call->inputs->shape.dims[2 - axis];
        bin.first = (int64_t)fminf(fmaxf((-1 - bin.start) / step - 2, 0), bin.count);
        bin.end = (int64_t)fminf(fmaxf((size - bin.start) / step + 2, 0), bin.count);
    }
    return bin;
}

/* Negative if the sample misses the image. */
static float sample_in(const bin_axis *bin, int64_t index, int64_t size) {
    float place = bin->start + ((float)index + 0.5f) * bin->size / bin->count;
    return place >= -1 && place <= (float)size ? fminf(fmaxf(place, 0), (float)(size - 1)) : -1;
}

static void sample_roi_align(const crop *c, int64_t row, int64_t column) {
    const kiln_roi_align_attrs *attrs = c->call->attrs;
    const int64_t *dims = c->call->inputs->shape.dims;
    kiln_reduction reduction = attrs->take_max ? KILN_REDUCE_MAX : KILN_REDUCE_SUM;
    bin_axis across = bin_along(c, 0, column), down = bin_along(c, 1, row);
    double samples = fmax((double)across.count * down.count, 1), hits = 0;
    kiln_lanes_start(reduction, KILN_F64, c->totals, dims[3]);
    for (int64_t i = down.first; i < down.end; i++) {
        for (int64_t j = across.first; j < across.end; j++) {
            float y = sample_in(&down, i, dims[1]), x = sample_in(&across, j, dims[2]);
            if (y < 0 || x < 0) continue;
            fold_corners(c, reduction, y, x);
            hits++;
        }
    }
    for (int64_t i = 0; i < dims[3]; i++) {
        if (!attrs->take_max) c->totals[i].f /= samples;
        if (attrs->take_max && hits < samples) c->totals[i].f = fmax(c->totals[i].f, 0);
    }
}

static kiln_error *infer_roi_align(const kiln_inference *in) {
    const kiln_roi_align_attrs *attrs = in->attrs;
    KILN_TRY(kiln_expect_float(in->inputs[0], "the input"));
    return infer_crops(in, kiln_dim_of(attrs->height), kiln_dim_of(attrs->width));
}

static kiln_error *run_roi_align(const kiln_call *call) {
    return run_crops(call, sample_roi_align);
}

enum { MOST_SAMPLES_PER_BIN_AXIS = 1024 };

static const kiln_attr_field roi_align_fields[] = {
    KILN_ATTR_IN(INT, kiln_roi_align_attrs, height, 1, KILN_MAX_WINDOW),
    KILN_ATTR_IN(INT, kiln_roi_align_attrs, width, 1, KILN_MAX_WINDOW),
    KILN_ATTR_IN(INT, kiln_roi_align_attrs, sampling_ratio, 0, MOST_SAMPLES_PER_BIN_AXIS),
    KILN_ATTR(FLOAT, kiln_roi_align_attrs, spatial_scale),
    KILN_ATTR(BOOL, kiln_roi_align_attrs, take_max),
    KILN_ATTR(BOOL, kiln_roi_align_attrs, half_pixel),
};

const kiln_op_def kiln_op_roi_align = {
    .id = KILN_OP_ROI_ALIGN,
    .name = "RoiAlign",
    .inputs = {.min = 3, .max = 3},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_roi_align_attrs, roi_align_fields),
    .infer = infer_roi_align,
    .scratch_size = crop_scratch_size,
    .reference = run_roi_align,
};

static kiln_error *infer_crop_and_resize(const kiln_inference *in) {
    kiln_dim size[2];
    KILN_TRY(kiln_infer_exactly(in->inputs[3], "the size", 2, size));
    for (int i = 0; i < 2; i++) KILN_TRY(kiln_expect_size(size[i], "a size"));
    return infer_crops(in, size[0], size[1]);
}

/* `axis` is 0 for y and 1 for x, as in a box. Negative if the sample misses the image. */
static float crop_position(const crop *c, int axis, int64_t index) {
    const kiln_crop_and_resize_attrs *attrs = c->call->attrs;
    float last = (float)(c->call->inputs->shape.dims[1 + axis] - 1);
    float steps = (float)(c->call->outputs->shape.dims[1 + axis] - 1);
    float start = c->box[axis], end = c->box[2 + axis];
    float place = steps > 0 ? start * last + (float)index * ((end - start) * last / steps)
                            : 0.5f * (start + end) * last;
    if (!(place >= 0 && place <= last)) return -1;
    return attrs->interpolation == KILN_NEAREST ? roundf(place) : place;
}

static void sample_crop_and_resize(const crop *c, int64_t row, int64_t column) {
    const kiln_crop_and_resize_attrs *attrs = c->call->attrs;
    float y = crop_position(c, 0, row), x = crop_position(c, 1, column);
    bool is_inside = y >= 0 && x >= 0;
    for (int64_t i = 0; i < c->call->inputs->shape.dims[3]; i++) {
        c->totals[i].f = is_inside ? 0 : attrs->extrapolation;
    }
    if (is_inside) fold_corners(c, KILN_REDUCE_SUM, y, x);
}

static kiln_error *run_crop_and_resize(const kiln_call *call) {
    return run_crops(call, sample_crop_and_resize);
}

static const kiln_attr_field crop_and_resize_fields[] = {
    KILN_ATTR_IN(INT, kiln_crop_and_resize_attrs, interpolation, 0, KILN_LINEAR),
    KILN_ATTR(FLOAT, kiln_crop_and_resize_attrs, extrapolation),
};

const kiln_op_def kiln_op_crop_and_resize = {
    .id = KILN_OP_CROP_AND_RESIZE,
    .name = "CropAndResize",
    .inputs = {.min = 4, .max = 4},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_crop_and_resize_attrs, crop_and_resize_fields),
    .planned_inputs = 1 << 3,
    .infer = infer_crop_and_resize,
    .scratch_size = crop_scratch_size,
    .reference = run_crop_and_resize,
};
