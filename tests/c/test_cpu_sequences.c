/* Attention and RNN. */
#include <float.h>

#include "cpu_trial.h"

static kiln_value *random_mask(trial *t, kiln_shape shape) {
    for (int i = 0; i < 4; i++) shape.dims[i] = one_in(i == 3 ? 6 : 2) ? 1 : shape.dims[i];
    kiln_value *mask =
        input_in(t, (kiln_dtype)ONE_OF(KILN_F32, KILN_F32, KILN_F16, KILN_BOOL), shape, -3, 3);
    const kiln_view *view = &t->inputs[t->input_count - 1].view;
    if (view->dtype == KILN_F32 && kiln_view_size(view) && one_in(2)) {
        /* A row of the first shuts every key out; a row of the second weighs them all alike. */
        const float value = one_in(2) ? -INFINITY : -FLT_MAX;
        for (int64_t i = 0; i < shape.dims[3]; i++) ((float *)view->data)[i] = value;
    }
    return mask;
}

static void test_attention(void) {
    trial t = begin_trial(1e-5);
    const int64_t batch = size_or_empty(2), groups = between(1, 2), heads = groups * between(1, 2);
    const int64_t queries = between(1, ONE_OF(1, 20, 120)), depth = between(1, 40);
    int64_t keys = queries;
    kiln_value *inputs[4] = {0};
    if (one_in(3)) {
        kiln_value *all = input(&t, SHAPE(batch, queries, heads + 2 * groups, depth));
        const int64_t cuts[] = {0, heads, heads + groups, heads + 2 * groups};
        for (int i = 0; i < 3; i++)
            inputs[i] =
                kiln_emit_slice(&t.b, all, 2, kiln_dim_of(cuts[i]), kiln_dim_of(cuts[i + 1]));
    } else {
        keys = size_or_empty(ONE_OF(5, 150));
        inputs[0] = input(&t, SHAPE(batch, queries, heads, depth));
        inputs[1] = input(&t, SHAPE(batch, keys, groups, depth));
        inputs[2] = input(&t, SHAPE(batch, keys, groups, between(1, 80)));
    }
    if (!one_in(3)) inputs[3] = random_mask(&t, SHAPE(batch, heads, queries, keys));
    const kiln_attention_attrs attrs = {1 / sqrtf((float)depth), one_in(2)};
    finish_trial(&t, kiln_emit(&t.b, &kiln_op_attention, &attrs, inputs, 4));
}

static void test_rnn(void) {
    trial t = begin_trial(2e-5);
    const kiln_rnn_attrs attrs = {(kiln_rnn_cell)between(0, 3), one_in(2)};
    const int64_t steps = size_or_empty(5), batch = size_or_empty(9), hidden = between(1, 100);
    const int64_t width = hidden * kiln_rnn_gate_count(attrs.cell);
    kiln_value *inputs[6] = {input(&t, SHAPE(steps, batch, width))}, *outputs[3];
    inputs[1] = any_weights(&t, SHAPE(width, hidden));
    if (one_in(2)) inputs[2] = input(&t, SHAPE(width));
    for (int i = 3; i <= 4; i++) inputs[i] = one_in(2) ? input(&t, SHAPE(batch, hidden)) : NULL;
    if (one_in(2)) inputs[5] = input_in(&t, KILN_I32, SHAPE(batch), -1, (double)steps + 1);
    kiln_emit_node(&t.b, &kiln_op_rnn, &attrs, inputs, 6, outputs);
    finish_trial_with(&t, outputs, 3);
}

int main(int argc, char **argv) {
    (void)argc;
    repeat(test_attention, 150, argv);
    repeat(test_rnn, 100, argv);
    CHECK(has_run("<attention>") && has_run("<merged slice>") && has_run("<rnn>"));
    kiln_text_free(&kernels_seen);
    return 0;
}
