/* Pad. */
#include <string.h>

#include "base/integer.h"
#include "ops/rules.h"
#include "ops/walk.h"

static kiln_error *infer_pad(const kiln_inference *in) {
    const kiln_type *x = in->inputs[0];
    const kiln_dim zero = kiln_dim_of(0);
    kiln_dim pads[2 * KILN_MAX_RANK];
    KILN_TRY(kiln_infer_exactly(in->inputs[1], "the pads", 2 * x->rank, pads));
    KILN_TRY(kiln_expect_dtype(in->inputs[2], x->dtype, "the padding value"));
    KILN_TRY(kiln_expect_rank(in->inputs[2], 0, "the padding value"));
    *in->outputs = kiln_type_like(x, x->dtype);
    bool keeps_nothing = false;
    for (int i = 0; i < x->rank; i++) {
        kiln_dim size = x->dims[i], kept = size;
        for (int side = i; side < 2 * x->rank; side += x->rank) {
            KILN_REQUIRE(!kiln_dim_less(pads[side], kiln_dim_of(-KILN_MAX_ELEMENTS)) &&
                             !kiln_dim_less(kiln_dim_of(KILN_MAX_ELEMENTS), pads[side]),
                         "a pad cannot be %s", kiln_dim_label(pads[side]).text);
            size = kiln_dim_add(size, pads[side]);
            kept = kiln_dim_add(kept, kiln_dim_min(pads[side], zero));
        }
        KILN_TRY(kiln_expect_size(size, "a padded size"));
        keeps_nothing |= kiln_dim_less_equal(kept, zero);
        in->outputs->dims[i] = size;
    }
    KILN_REQUIRE(((const kiln_pad_attrs *)in->attrs)->mode == KILN_PAD_CONSTANT || !keeps_nothing ||
                     !kiln_type_has_elements(in->outputs),
                 "an empty axis can be padded only with a constant");
    return NULL;
}

int64_t kiln_pad_source(kiln_pad_mode mode, int64_t index, int64_t size, int64_t front,
                        int64_t back) {
    int64_t low = kiln_max(-front, 0), kept = size - low - kiln_max(-back, 0);
    int64_t place = index - front - low;
    if (place >= 0 && place < kept) return low + place;
    if (mode == KILN_PAD_CONSTANT) return -1;
    if (mode == KILN_PAD_EDGE || kept == 1) return place < 0 ? low : low + kept - 1;
    int64_t period = mode == KILN_PAD_WRAP ? kept : 2 * (kept - (mode == KILN_PAD_REFLECT));
    place -= kiln_floor_div(place, period) * period;
    return low + (place < kept ? place : period - place - (mode == KILN_PAD_SYMMETRIC));
}

typedef struct padding {
    kiln_pad_mode mode;
    const kiln_view *x, *value;
    int64_t fronts[KILN_MAX_RANK], backs[KILN_MAX_RANK];
    int last;    /* The last padded axis. */
    size_t cell; /* Bytes in the axes after it. */
} padding;

static void fill(const padding *p, char *out, size_t size) {
    if (!p->value->dtype) {
        memset(out, 0, size);
        return;
    }
    size_t done = kiln_dtype_size(p->value->dtype);
    memcpy(out, p->value->data, done);
    for (; done < size; done *= 2) memcpy(out + done, out, done < size - done ? done : size - done);
}

static int64_t source_along(const padding *p, int axis, int64_t index) {
    return kiln_pad_source(p->mode, index, p->x->shape.dims[axis], p->fronts[axis], p->backs[axis]);
}

static void pad_row(const padding *p, int64_t row, int64_t width, char *out) {
    int64_t size = p->x->shape.dims[p->last], front = p->fronts[p->last];
    for (int64_t i = 0, run = 1; i < width; i += run) {
        int64_t source = source_along(p, p->last, i);
        run = source >= 0 && source == i - front ? kiln_min(size - source, width - i) : 1;
        if (source < 0) {
            fill(p, out + (size_t)i * p->cell, p->cell);
        } else {
            memcpy(out + (size_t)i * p->cell,
                   (const char *)p->x->data + (size_t)(row * size + source) * p->cell,
                   (size_t)run * p->cell);
        }
    }
}

static kiln_error *run_pad(const kiln_call *call) {
    const kiln_view *x = &call->inputs[0], *pads = &call->inputs[1], *out = call->outputs;
    padding p = {((const kiln_pad_attrs *)call->attrs)->mode, x, &call->inputs[2], .last = -1};
    int rank = x->shape.rank;
    for (int axis = 0; axis < rank; axis++) {
        p.fronts[axis] = kiln_load_int(pads->dtype, pads->data, axis);
        p.backs[axis] = kiln_load_int(pads->dtype, pads->data, rank + axis);
        if (p.fronts[axis] || p.backs[axis]) p.last = axis;
    }
    p.cell = (size_t)kiln_shape_product(&x->shape, p.last + 1, rank) * kiln_dtype_size(x->dtype);
    if (p.last < 0) {
        memcpy(out->data, x->data, p.cell);
        return NULL;
    }
    int64_t index[KILN_MAX_RANK] = {0}, width = out->shape.dims[p.last];
    char *next = out->data;
    do {
        int64_t row = 0;
        for (int axis = 0; axis < p.last && row >= 0; axis++) {
            int64_t source = source_along(&p, axis, index[axis]);
            row = source < 0 ? -1 : row * x->shape.dims[axis] + source;
        }
        if (row < 0) {
            fill(&p, next, (size_t)width * p.cell);
        } else {
            pad_row(&p, row, width, next);
        }
        next += (size_t)width * p.cell;
    } while (kiln_next_index(index, out->shape.dims, p.last));
    return NULL;
}

static void pad_contents(const kiln_inference *in, kiln_dim *out) {
    kiln_contents_by_moving(in, run_pad, 1 << 0 | 1 << 2, out);
}

static const kiln_attr_field pad_fields[] = {
    KILN_ATTR_IN(INT, kiln_pad_attrs, mode, 0, KILN_PAD_SYMMETRIC),
};

const kiln_op_def kiln_op_pad = {
    .id = KILN_OP_PAD,
    .name = "Pad",
    .inputs = {.min = 2, .max = 3},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_pad_attrs, pad_fields),
    .planned_inputs = 1 << 1,
    .infer = infer_pad,
    .contents = pad_contents,
    .reference = run_pad,
};
