/* Conv and ConvTranspose. Both gather the cells under the taps, then multiply by the weights. */
#include "ops/evaluate.h"
#include "ops/window.h"

static kiln_error *infer_any_conv(const kiln_inference *in, kiln_window_use use) {
    const kiln_conv_attrs *attrs = in->attrs;
    const kiln_type *x = in->inputs[0], *w = in->inputs[1];
    kiln_type *out = in->outputs;
    KILN_TRY(kiln_expect_rank(w, x->rank, "the weights"));
    KILN_TRY(kiln_infer_window(&attrs->window, use, x, w->dims + 1, x->rank - 2, out));
    KILN_REQUIRE(x->dtype != KILN_I64, "a convolution cannot compute in int64");
    int last = x->rank - 1;
    kiln_dim channels = kiln_dim_mul(w->dims[last], kiln_dim_of(attrs->groups));
    bool overflowed = kiln_dim_is_constant(w->dims[last]) && kiln_dim_is_unknown(channels);
    KILN_REQUIRE(!overflowed && !kiln_dim_differ(x->dims[last], channels),
                 "the weights are for %s channels, but the input has %s",
                 kiln_dim_label(channels).text, kiln_dim_label(x->dims[last]).text);
    KILN_REQUIRE(!kiln_dim_is_constant(w->dims[0]) || w->dims[0].value % attrs->groups == 0,
                 "%d groups cannot share %s output channels", attrs->groups,
                 kiln_dim_label(w->dims[0]).text);
    out->dims[last] = w->dims[0];
    return kiln_infer_product(in, &attrs->epilogue);
}

typedef struct convolution {
    const kiln_view *x, *w;
    bool is_transposed;
    kiln_window_axis axes[KILN_MAX_SPATIAL_RANK];
    int64_t groups, taps, group_inputs, outputs;
    kiln_lane *patch; /* [groups][taps][group_inputs] */
    kiln_lane *cell, *sums;
} convolution;

static size_t conv_scratch_size(const kiln_call *call) {
    const kiln_shape *x = &call->inputs[0].shape, *w = &call->inputs[1].shape;
    int64_t taps = kiln_shape_product(w, 1, w->rank - 1);
    return (size_t)((taps + 1) * x->dims[x->rank - 1] + w->dims[0]) * sizeof(kiln_lane);
}

/* The input cell that `tap` joins to `output`, or -1. */
static int64_t source_cell(const convolution *c, const int64_t *output, const int64_t *tap) {
    int64_t cell = 0;
    for (int i = 0; i < KILN_MAX_SPATIAL_RANK; i++) {
        const kiln_window_axis *axis = &c->axes[i];
        int64_t reach = tap[i] * axis->dilation - axis->front, source;
        if (c->is_transposed) {
            if ((output[i] - reach) % axis->stride) return -1;
            source = (output[i] - reach) / axis->stride;
        } else {
            source = output[i] * axis->stride + reach;
        }
        if (source < 0 || source >= axis->input) return -1;
        cell = cell * axis->input + source;
    }
    return cell;
}

static void gather_patch(const convolution *c, int64_t image, const int64_t *output) {
    const int64_t kernel[] = {c->axes[0].kernel, c->axes[1].kernel, c->axes[2].kernel};
    int64_t cells = c->axes[0].input * c->axes[1].input * c->axes[2].input;
    int64_t tap[KILN_MAX_SPATIAL_RANK] = {0}, width = c->group_inputs, channels = c->groups * width;
    for (int64_t t = 0; t < c->taps; t++, kiln_next_index(tap, kernel, KILN_MAX_SPATIAL_RANK)) {
        int64_t cell = source_cell(c, output, tap);
        if (cell < 0) {
            kiln_lanes_start(KILN_REDUCE_SUM, c->x->dtype, c->cell, channels);
        } else {
            kiln_lanes_load(c->x, (image * cells + cell) * channels, 1, channels, c->cell);
        }
        for (int64_t group = 0; group < c->groups; group++) {
            kiln_lane *part = c->patch + (group * c->taps + t) * width;
            for (int64_t i = 0; i < width; i++) part[i] = c->cell[group * width + i];
        }
    }
}

static void multiply_patch(const convolution *c) {
    int64_t length = c->taps * c->group_inputs, group_outputs = c->outputs / c->groups;
    for (int64_t group = 0, o = 0; group < c->groups; group++) {
        for (int64_t i = 0; i < group_outputs; i++, o++) {
            c->sums[o] = kiln_lanes_dot(c->patch + group * length, c->w, o * length, length);
        }
    }
}

static kiln_error *run_any_conv(const kiln_call *call, bool is_transposed) {
    const kiln_conv_attrs *attrs = call->attrs;
    const kiln_shape *w = &call->inputs[1].shape, *out = &call->outputs->shape;
    convolution c = {.x = &call->inputs[0],
                     .w = &call->inputs[1],
                     .is_transposed = is_transposed,
                     .groups = attrs->groups,
                     .taps = kiln_shape_product(w, 1, w->rank - 1),
                     .group_inputs = w->dims[w->rank - 1],
                     .outputs = w->dims[0],
                     .sums = call->scratch};
    c.cell = c.sums + c.outputs;
    c.patch = c.cell + c.groups * c.group_inputs;
    kiln_window_axes(&attrs->window, &c.x->shape, w->dims + 1, out, c.axes);
    for (int i = 0, rank = w->rank - 2; is_transposed && i < rank; i++) {
        c.axes[KILN_MAX_SPATIAL_RANK - rank + i].front =
            kiln_conv_transpose_front(&attrs->window, i, w->dims[1 + i]);
    }
    const int64_t sizes[] = {out->dims[0], c.axes[0].output, c.axes[1].output, c.axes[2].output};
    int64_t index[1 + KILN_MAX_SPATIAL_RANK] = {0}, row = 0;
    do {
        if (c.group_inputs) gather_patch(&c, index[0], index + 1);
        multiply_patch(&c);
        kiln_finish_product_row(call, &attrs->epilogue, row++, c.sums);
    } while (kiln_next_index(index, sizes, 1 + KILN_MAX_SPATIAL_RANK));
    return NULL;
}

static kiln_error *infer_conv(const kiln_inference *in) {
    return infer_any_conv(in, KILN_WINDOW_FLOOR);
}

static kiln_error *infer_conv_transpose(const kiln_inference *in) {
    return infer_any_conv(in, KILN_WINDOW_TRANSPOSED);
}

static kiln_error *run_conv(const kiln_call *call) {
    return run_any_conv(call, false);
}

static kiln_error *run_conv_transpose(const kiln_call *call) {
    return run_any_conv(call, true);
}

static const kiln_attr_field conv_fields[] = {
    KILN_WINDOW_FIELDS(kiln_conv_attrs),
    KILN_ATTR_IN(INT, kiln_conv_attrs, groups, 1, INT32_MAX),
    KILN_ATTR(PROGRAM, kiln_conv_attrs, epilogue),
};

const kiln_op_def kiln_op_conv = {
    .id = KILN_OP_CONV,
    .name = "Conv",
    .inputs = {.min = 2, .max = KILN_ANY_COUNT, .fixed = KILN_FIRST_EPILOGUE_INPUT},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_conv_attrs, conv_fields),
    .infer = infer_conv,
    .scratch_size = conv_scratch_size,
    .reference = run_conv,
};

const kiln_op_def kiln_op_conv_transpose = {
    .id = KILN_OP_CONV_TRANSPOSE,
    .name = "ConvTranspose",
    .inputs = {.min = 2, .max = KILN_ANY_COUNT, .fixed = KILN_FIRST_EPILOGUE_INPUT},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_conv_attrs, conv_fields),
    .infer = infer_conv_transpose,
    .scratch_size = conv_scratch_size,
    .reference = run_conv_transpose,
};
