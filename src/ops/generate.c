/* Iota and Random. */
#include <stdatomic.h>

#include "base/clock.h"
#include "ops/rules.h"

static kiln_error *infer_iota(const kiln_inference *in) {
    kiln_dim count;
    KILN_TRY(kiln_infer_scalar(in->inputs[0], "the count", &count));
    count = kiln_dim_max(count, kiln_dim_of(0));
    *in->outputs = kiln_tensor_type(KILN_I64, &count, 1);
    return kiln_expect_size(count, "the count");
}

static void iota_contents(const kiln_inference *in, kiln_dim *out) {
    for (int64_t i = 0; i < in->outputs->dims[0].value; i++) out[i] = kiln_dim_of(i);
}

static kiln_error *run_iota(const kiln_call *call) {
    int64_t *out = call->outputs->data;
    for (int64_t i = 0; i < call->outputs->shape.dims[0]; i++) out[i] = i;
    return NULL;
}

const kiln_op_def kiln_op_iota = {
    .id = KILN_OP_IOTA,
    .name = "Iota",
    .inputs = {.min = 1, .max = 1},
    .output_count = 1,
    .planned_inputs = 1 << 0,
    .infer = infer_iota,
    .contents = iota_contents,
    .reference = run_iota,
};

static kiln_error *infer_random(const kiln_inference *in) {
    kiln_type *out = in->outputs;
    out->dtype = KILN_F32;
    KILN_TRY(kiln_infer_vector(in->inputs[0], "the shape", KILN_MAX_RANK, out->dims, &out->rank));
    for (int i = 0; i < out->rank; i++) KILN_TRY(kiln_expect_size(out->dims[i], "a size"));
    return NULL;
}

static kiln_error *run_random(const kiln_call *call) {
    static atomic_uint_fast64_t calls;
    double now = kiln_seconds();
    uint64_t seed = kiln_hash(&now, sizeof now, atomic_fetch_add(&calls, 1));
    float *out = call->outputs->data;
    for (int64_t i = kiln_shape_count(&call->outputs->shape); i-- > 0;) {
        out[i] = (float)(kiln_hash(&i, sizeof i, seed) >> 40) * 0x1p-24f;
    }
    return NULL;
}

const kiln_op_def kiln_op_random = {
    .id = KILN_OP_RANDOM,
    .name = "Random",
    .inputs = {.min = 1, .max = 1},
    .output_count = 1,
    .traits = KILN_TRAIT_RANDOM,
    .planned_inputs = 1 << 0,
    .infer = infer_random,
    .reference = run_random,
};
