/* The classification losses, which models that score their labels contain. */
#include "import/onnx/rule.h"

static kiln_value *import_likelihood_loss(kiln_onnx_call *c) {
    enum { MEAN, SUM, NONE };
    kiln_builder *b = c->b;
    kiln_value *scores = widened(b, input(c, 0)), *labels = as_int64(b, input(c, 1));
    kiln_value *weights = expand_like(b, scalar_like(b, scores, 1), labels), *counts = NULL;
    const kiln_onnx_attribute *ignored = kiln_onnx_attr(c, "ignore_index", KILN_ONNX_INT);
    if (ignored) {
        counts = kiln_emit_binary(b, KILN_FN_NOT_EQUAL, labels, kiln_emit_int(b, ignored->integer));
        labels = where(b, counts, labels, 0);
    }
    if (input(c, 2)) weights = kiln_emit_gather(b, widened(b, input(c, 2)), labels, 0);
    kiln_value *picked = gather_elements(b, scores, kiln_emit_unsqueeze(b, labels, 1), 1);
    kiln_value *loss =
        mul(b, kiln_emit_unary(b, KILN_FN_NEG, kiln_emit_squeeze(b, picked, 1)), weights);
    if (counts) {
        loss = where(b, counts, loss, 0);
        weights = where(b, counts, weights, 0);
    }
    int reduction = KILN_ONNX_CHOICE(c, "reduction", "mean", "sum", "none");
    kiln_ints all = axes_between(0, rank_of(loss));
    if (reduction != NONE) loss = kiln_emit_reduce(b, KILN_REDUCE_SUM, loss, &all, false);
    if (reduction == MEAN) {
        loss = divide(b, loss, kiln_emit_reduce(b, KILN_REDUCE_SUM, weights, &all, false));
    }
    return cast_like(b, loss, input(c, 0));
}

static kiln_value *import_cross_entropy(kiln_onnx_call *c) {
    kiln_softmax_attrs over_classes = {.axis = 1, .log = true};
    c->inputs[0] = KILN_EMIT(c->b, &kiln_op_softmax, &over_classes, input(c, 0));
    set_output(c, 1, input(c, 0));
    return import_likelihood_loss(c);
}

const kiln_onnx_rule kiln_onnx_loss_rules[] = {
    {"NegativeLogLikelihoodLoss", import_likelihood_loss, 2},
    {"SoftmaxCrossEntropyLoss", import_cross_entropy, 2},
    {0},
};
