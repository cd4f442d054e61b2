/* Transpose, Expand, Slice, Concat and Pad, as strided copies. */
#include <string.h>

#include "cpu/copy.h"
#include "cpu/operators/operators.h"

static bool always(kiln_cpu_job *job) {
    (void)job;
    return true;
}

/* From an input to the output, each with its own strides, over the output's shape. */
static kiln_cpu_copy copy_from(const kiln_cpu_job *job, int input) {
    const kiln_view *x = &job->inputs[input], *y = &job->outputs[0];
    kiln_cpu_copy copy = {y->shape, (int64_t)kiln_dtype_size(y->dtype), x->data, y->data};
    kiln_cpu_strides(&x->shape, kiln_cpu_pitch(job->step->inputs[input]), copy.from_strides);
    kiln_cpu_strides(&y->shape, kiln_cpu_pitch(job->step->outputs[0]), copy.to_strides);
    return copy;
}

static kiln_error *run_transpose(const kiln_cpu_job *job) {
    const kiln_ints *perm = &((const kiln_transpose_attrs *)job->attrs)->perm;
    const kiln_cpu_copy plain = copy_from(job, 0);
    kiln_cpu_copy copy = plain;
    for (int i = 0; i < perm->count; i++) copy.from_strides[i] = plain.from_strides[perm->at[i]];
    kiln_cpu_run_copy(job, &copy);
    return NULL;
}

static kiln_error *run_expand(const kiln_cpu_job *job) {
    const kiln_shape *x = &job->inputs[0].shape;
    const kiln_cpu_copy plain = copy_from(job, 0);
    kiln_cpu_copy copy = plain;
    for (int i = 0; i < copy.shape.rank; i++) {
        const int own = i - (copy.shape.rank - x->rank);
        copy.from_strides[i] = own >= 0 && x->dims[own] > 1 ? plain.from_strides[own] : 0;
    }
    kiln_cpu_run_copy(job, &copy);
    return NULL;
}

typedef struct slice {
    int64_t starts[KILN_MAX_RANK], steps[KILN_MAX_RANK];
} slice;

static bool prepare_slice(kiln_cpu_job *job) {
    slice *s = job->state;
    kiln_slice_resolve(&job->call, s->starts, s->steps);
    for (int i = 0; i < job->outputs[0].shape.rank; i++) {
        if (job->outputs[0].shape.dims[i] == 1) s->steps[i] = 1;
    }
    return true;
}

int kiln_cpu_sole_cut(const kiln_cpu_job *job, int64_t *out_start) {
    const slice *s = job->state;
    int cut = -1;
    for (int i = 0; i < job->outputs[0].shape.rank; i++) {
        if (s->steps[i] != 1) return -1;
        if (job->outputs[0].shape.dims[i] == job->inputs[0].shape.dims[i]) continue;
        if (cut >= 0) return -1;
        cut = i;
        *out_start = s->starts[i];
    }
    return cut;
}

static kiln_error *run_slice(const kiln_cpu_job *job) {
    const slice *s = job->state;
    kiln_cpu_copy copy = copy_from(job, 0);
    for (int i = 0; i < copy.shape.rank; i++) {
        copy.from += s->starts[i] * copy.from_strides[i] * copy.element_size;
        copy.from_strides[i] *= s->steps[i];
    }
    kiln_cpu_run_copy(job, &copy);
    return NULL;
}

static kiln_error *run_concat(const kiln_cpu_job *job) {
    const int axis = ((const kiln_axis_attrs *)job->attrs)->axis;
    int64_t start = 0;
    for (int i = 0; i < job->call.input_count; i++) {
        kiln_cpu_copy copy = copy_from(job, i);
        copy.shape = job->inputs[i].shape;
        copy.to += start * copy.to_strides[axis] * copy.element_size;
        kiln_cpu_run_copy(job, &copy);
        start += copy.shape.dims[axis];
    }
    return NULL;
}

typedef struct pad {
    int64_t fronts[KILN_MAX_RANK];
} pad;

/* Takes margins that are one copy each: none is negative, or reflects or wraps more than once. */
static bool prepare_pad(kiln_cpu_job *job) {
    const kiln_pad_mode mode = ((const kiln_pad_attrs *)job->attrs)->mode;
    const kiln_view *x = &job->inputs[0], *pads = &job->inputs[1];
    pad *p = job->state;
    for (int i = 0; i < x->shape.rank; i++) {
        p->fronts[i] = kiln_load_int(pads->dtype, pads->data, i);
        const int64_t back = kiln_load_int(pads->dtype, pads->data, x->shape.rank + i);
        const bool repeats = mode == KILN_PAD_CONSTANT || mode == KILN_PAD_EDGE;
        if (kiln_min(p->fronts[i], back) < 0) return false;
        if (!repeats && kiln_max(p->fronts[i], back) >= x->shape.dims[i]) return false;
    }
    return true;
}

/* Fills `count` cells of `axis` from `first` on. `filled` is the part of the output done so far. */
static void fill_margin(const kiln_cpu_job *job, kiln_cpu_copy filled, int axis, int64_t first,
                        int64_t count) {
    static const int64_t zero = 0;
    const kiln_pad_mode mode = ((const kiln_pad_attrs *)job->attrs)->mode;
    const int64_t size = filled.shape.dims[axis], front = ((const pad *)job->state)->fronts[axis];
    const int64_t back = job->outputs[0].shape.dims[axis] - size - front;
    const int64_t stride = filled.to_strides[axis] * filled.element_size;
    if (!count) return;
    if (mode == KILN_PAD_CONSTANT) {
        filled.from = job->inputs[2].dtype ? job->inputs[2].data : (const void *)&zero;
        memset(filled.from_strides, 0, sizeof filled.from_strides);
    } else {
        filled.from = filled.to + kiln_pad_source(mode, first, size, front, back) * stride;
        memcpy(filled.from_strides, filled.to_strides, sizeof filled.from_strides);
        filled.from_strides[axis] *= mode == KILN_PAD_EDGE ? 0 : mode == KILN_PAD_WRAP ? 1 : -1;
    }
    filled.to += (first - front) * stride;
    filled.shape.dims[axis] = count;
    kiln_cpu_run_copy(job, &filled);
}

static kiln_error *run_pad(const kiln_cpu_job *job) {
    const int64_t *fronts = ((const pad *)job->state)->fronts;
    kiln_cpu_copy filled = copy_from(job, 0);
    filled.shape = job->inputs[0].shape;
    for (int i = 0; i < filled.shape.rank; i++)
        filled.to += fronts[i] * filled.to_strides[i] * filled.element_size;
    kiln_cpu_run_copy(job, &filled);
    for (int i = filled.shape.rank - 1; i >= 0; i--) {
        const int64_t end = fronts[i] + filled.shape.dims[i], size = job->outputs[0].shape.dims[i];
        fill_margin(job, filled, i, 0, fronts[i]);
        fill_margin(job, filled, i, end, size - end);
        filled.to -= fronts[i] * filled.to_strides[i] * filled.element_size;
        filled.shape.dims[i] = size;
    }
    return NULL;
}

const kiln_cpu_operator kiln_cpu_transpose = {
    .name = "transpose", .prepare = always, .run = run_transpose, .takes_pitch = true};
const kiln_cpu_operator kiln_cpu_expand = {
    .name = "expand", .prepare = always, .run = run_expand, .takes_pitch = true};
const kiln_cpu_operator kiln_cpu_slice = {.name = "slice",
                                          .state_size = sizeof(slice),
                                          .prepare = prepare_slice,
                                          .run = run_slice,
                                          .takes_pitch = true};
const kiln_cpu_operator kiln_cpu_concat = {.name = "concat",
                                           .prepare = always,
                                           .run = run_concat,
                                           .takes_pitch = true,
                                           .takes_empty = true};
const kiln_cpu_operator kiln_cpu_pad = {.name = "pad",
                                        .state_size = sizeof(pad),
                                        .prepare = prepare_pad,
                                        .run = run_pad,
                                        .takes_pitch = true};
