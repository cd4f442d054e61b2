/* Nodes that stand for a plugin. */
#include <string.h>

#include "import/custom/custom.h"
#include "import/onnx/rule.h"

static kiln_attribute convert(const kiln_onnx_call *c, const kiln_onnx_attribute *listed) {
    const kiln_onnx_attribute *a = kiln_onnx_attr(c, listed->name, listed->kind);
    switch (a ? a->kind : KILN_ONNX_UNTYPED) {
    case KILN_ONNX_INT: return (kiln_attribute){a->name, KILN_ATTRIBUTE_INT, &a->integer, 1};
    case KILN_ONNX_FLOAT: return (kiln_attribute){a->name, KILN_ATTRIBUTE_FLOAT, &a->real, 1};
    case KILN_ONNX_STRING:
        return (kiln_attribute){a->name, KILN_ATTRIBUTE_TEXT, a->string, strlen(a->string)};
    case KILN_ONNX_INTS:
        return (kiln_attribute){a->name, KILN_ATTRIBUTE_INTS, a->ints.at, a->ints.count};
    case KILN_ONNX_FLOATS:
        return (kiln_attribute){a->name, KILN_ATTRIBUTE_FLOATS, a->floats.at, a->floats.count};
    default:
        KILN_ONNX_UNSUPPORTED(
            c, "attribute '%s' must be numbers or a text; pass a tensor as an input", listed->name);
        return (kiln_attribute){0};
    }
}

static kiln_value *import_custom(kiln_onnx_call *c) {
    const kiln_onnx_attributes *listed = &c->node->attributes;
    kiln_attribute *attributes = kiln_onnx_scratch(c, listed->count, sizeof *attributes);
    for (size_t i = 0; attributes && i < listed->count; i++) {
        attributes[i] = convert(c, &listed->at[i]);
        attributes[i].name = listed->at[i].name;
    }
    for (int i = 0; i < c->input_count; i++) {
        if (!input(c, i)) KILN_ONNX_INVALID(c, "input %d is missing", i);
    }
    if (c->b->error) return failed(c);
    kiln_custom_call call = {c->b, attributes, listed->count, c->inputs, c->input_count};
    kiln_custom_emit(c->node->op, &call);
    for (int i = 0; i < call.output_count; i++) set_output(c, i, call.outputs[i]);
    return call.output_count ? call.outputs[0] : failed(c);
}

const kiln_onnx_rule *kiln_onnx_find_custom_rule(const char *name) {
    static const kiln_onnx_rule rule = {"", import_custom};
    return kiln_custom_exists(name) ? &rule : NULL;
}
