/* Rules for Resize, which make one step of the way from a camera's bytes to a network's input. */
#include "passes/match.h"
#include "passes/rules.h"

/* resize(float32(bytes)) = resize(bytes), which spares a copy four times as large as a frame. */
static kiln_error *resize_bytes(kiln_patch *patch, kiln_node *resize) {
    const kiln_node *cast = kiln_producer_if_fn(resize->inputs[0], KILN_FN_CAST);
    if (!cast || cast->inputs[0]->type.dtype != KILN_U8) return NULL;
    if (cast->outputs[0]->type.dtype != KILN_F32) return NULL;
    if (((const kiln_resize_attrs *)resize->attrs)->interpolation == KILN_NEAREST) return NULL;
    return kiln_replace_root(
        patch, resize, kiln_emit_like(patch->builder, resize, resize->attrs, cast->inputs[0]));
}

const kiln_rule kiln_rule_resize_bytes = {"resize-bytes", KILN_OP_RESIZE, resize_bytes};

/* Takes a scalar factor, then a scalar term, into a Resize of bytes. */
static kiln_error *normalise_in_resize(kiln_patch *patch, kiln_node *node) {
    double factor = 1, term = 0;
    kiln_value *x = kiln_unscaled(node->outputs[0], &factor);
    if (!x) x = kiln_unshifted(node->outputs[0], &term);
    const kiln_node *resize = kiln_producer_if(x, KILN_OP_RESIZE);
    if (!resize || kiln_next_in_chain(x) != node || x->type.dtype != KILN_F32 ||
        resize->inputs[0]->type.dtype != KILN_U8) {
        return NULL;
    }
    kiln_resize_attrs attrs = *(const kiln_resize_attrs *)resize->attrs;
    attrs.gain = (float)((attrs.normalises ? attrs.gain : 1) * factor);
    attrs.offset = (float)(attrs.offset * factor + term);
    attrs.extrapolation = (float)(attrs.extrapolation * factor + term);
    attrs.normalises = true;
    return kiln_replace_root(patch, node,
                             kiln_emit_like(patch->builder, resize, &attrs, resize->inputs[0]));
}

const kiln_rule kiln_rule_normalise_in_resize = {"normalise-in-resize", KILN_OP_ELEMENTWISE,
                                                 normalise_in_resize};

/* The first node that reads the Resize's sizes and that it could precede, or NULL. */
static kiln_node *earlier_reader(const kiln_node *resize) {
    kiln_node *reader = NULL;
    for (kiln_node *node = resize->previous; node; node = node->previous) {
        for (int i = 0; i < resize->input_count; i++) {
            if (resize->inputs[i] && resize->inputs[i]->producer == node) return reader;
        }
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i] == resize->inputs[1] && node->op != resize->op) reader = node;
        }
    }
    return reader;
}

/* Sizes that the model computes in floats, as when it keeps a picture's aspect, are opaque. Behind
 * the Resize they equal its result's, so that padding to a fixed size is known to give that size.
 */
static kiln_error *read_sizes_from_result(kiln_patch *patch, kiln_node *resize) {
    const kiln_ints *axes = &((const kiln_resize_attrs *)resize->attrs)->axes;
    kiln_value *sizes = resize->inputs[1], *result = resize->outputs[0], *known = NULL;
    kiln_dim dims[KILN_MAX_RANK];
    if (sizes->use_count == 1 || sizes->type.contents) return NULL;
    kiln_node *reader = earlier_reader(resize);
    if (reader) {
        kiln_node_move_before(resize, reader);
        patch->changed = true;
        return NULL;
    }
    for (int i = 0; i < axes->count; i++) dims[i] = result->type.dims[axes->at[i]];
    kiln_builder after = kiln_builder_before(resize->next);
    size_t others = sizes->use_count - 1;
    for (kiln_node *node = resize->next; node && others; node = node->next) {
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i] != sizes) continue;
            if (!known) {
                known = kiln_emit_cast(&after, kiln_emit_dims(&after, dims, axes->count),
                                       sizes->type.dtype);
                KILN_TRY(kiln_builder_take_error(&after));
            }
            kiln_node_set_input(node, i, known);
            patch->changed = true;
            others--;
        }
    }
    return NULL;
}

const kiln_rule kiln_rule_read_sizes_from_result = {"read-sizes-from-result", KILN_OP_RESIZE,
                                                    read_sizes_from_result};
