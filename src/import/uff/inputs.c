/* A UFF input. Its batch is open, and its layout need not be the one that the graph computes in:
 * TensorRT's samples feed planar pictures to graphs that are channels-last. */
#include <string.h>

#include "import/uff/writer.h"

typedef enum layout { UNKNOWN, CHANNELS_FIRST, CHANNELS_LAST } layout;

/* What the first layers say about the tensor that they read. */
typedef struct expectation {
    layout layout;
    int64_t channels; /* 0 if no Conv tells. */
} expectation;

static bool keeps_layout(const kiln_uff_node *node) {
    static const char *const ops[] = {"Identity",  "Binary", "Unary", "Activation",
                                      "LeakyRelu", "Pad",    "Pool",  "BatchNorm"};
    for (size_t i = 0; i < KILN_COUNT_OF(ops); i++) {
        if (!strcmp(node->op, ops[i])) return true;
    }
    return false;
}

static const kiln_uff_node *next_reader(const kiln_uff_model *model, const kiln_uff_node *source) {
    for (size_t i = 0; i < model->nodes.count; i++) {
        const kiln_uff_node *node = model->nodes.at[i];
        if (!node->is_listed || (!keeps_layout(node) && strcmp(node->op, "Conv") != 0)) continue;
        for (size_t k = 0; k < node->inputs.count; k++) {
            if (!strcmp(node->inputs.at[k], source->id)) return node;
        }
    }
    return NULL;
}

static expectation expectation_of(const kiln_uff_model *model, const kiln_uff_node *node) {
    expectation found = {0};
    kiln_ints perm;
    while ((node = next_reader(model, node))) {
        if (kiln_uff_order(node, 0, 4, &perm)) {
            found.layout = perm.at[1] == 1 ? CHANNELS_FIRST : CHANNELS_LAST;
        }
        if (keeps_layout(node)) continue;
        const kiln_uff_node *weights =
            node->inputs.count > 1 ? kiln_uff_find(model, node->inputs.at[1]) : NULL;
        const kiln_uff_field *shape = kiln_uff_field_of(weights ? weights : node, "shape");
        if (shape->ints.count == 4 && kiln_uff_order(node, 1, 4, &perm)) {
            found.channels = shape->ints.at[perm.at[1]];
        }
        break;
    }
    return found;
}

static kiln_shape with_batch(const int64_t *sizes, size_t count) {
    kiln_shape shape = {1, {-1}};
    for (size_t i = 0; i < count; i++) shape.dims[shape.rank++] = sizes[i];
    return shape;
}

/* The file's shape is only a hint, so fixed sizes in a --shape take its place. */
static kiln_shape with_hint(kiln_shape shape, const kiln_shape_request *hint) {
    bool has_sizes = shape.rank == hint->rank;
    shape.rank = hint->rank;
    for (int axis = 1; axis < hint->rank; axis++) {
        kiln_size_range range = hint->sizes[axis];
        if (range.min >= 0 || !has_sizes)
            shape.dims[axis] = range.min == range.max ? range.min : -1;
    }
    return shape;
}

static layout guess_layout(const kiln_shape *shape, expectation graph) {
    bool is_first = shape->dims[1] == graph.channels, is_last = shape->dims[3] == graph.channels;
    return is_first == is_last ? graph.layout : is_first ? CHANNELS_FIRST : CHANNELS_LAST;
}

static bool is_rotation(const kiln_shape *first, const kiln_shape *last) {
    return first->rank == 4 && last->rank == 4 && !kiln_shape_equal(first, last) &&
           first->dims[1] == last->dims[3] && first->dims[2] == last->dims[1] &&
           first->dims[3] == last->dims[2];
}

/* The port keeps the node's name, so the node's readers get another value. */
const char *kiln_uff_write_input(kiln_uff_writer *w, const kiln_uff_input *given,
                                 const kiln_shape_request *hint, kiln_tensor *out_port) {
    const kiln_uff_field *stated = kiln_uff_field_of(w->node, "shape");
    size_t count = stated->ints.count;
    if (count > KILN_MAX_RANK || (given && given->rank >= KILN_MAX_RANK)) {
        w->error = kiln_too_many_axes();
        return NULL;
    }
    kiln_shape declared = with_batch(count ? stated->ints.at + 1 : NULL, count ? count - 1 : 0);
    if (!count && !given && !hint) {
        return kiln_uff_fail(w,
                             "the file gives no shape for it; add --shape '%s=?xCxHxW', or "
                             "register the input",
                             w->node->id);
    }
    kiln_shape shape = given  ? with_batch(given->shape, (size_t)given->rank)
                       : hint ? with_hint(declared, hint)
                              : declared;
    const int64_t *sizes = kiln_arena_copy(&w->model->arena, shape.dims, sizeof shape.dims);
    if (!sizes) w->error = kiln_out_of_memory();
    kiln_dtype dtype = kiln_uff_dtype(w->node, "dtype");
    *out_port = (kiln_tensor){w->node->id, NULL, sizes, shape.rank, dtype ? dtype : KILN_F32};

    if (count && declared.rank != shape.rank) {
        /* TensorRT wanted three axes, whatever the graph has. */
        declared.dims[0] = 0;
        return UFF_OP(w, "Reshape", w->node->id,
                      kiln_uff_vector(w, declared.dims, (size_t)declared.rank));
    }
    if (shape.rank != 4) return w->node->id;
    expectation graph = expectation_of(w->model, w->node);
    if (!graph.layout && given && is_rotation(&shape, &declared)) graph.layout = CHANNELS_LAST;
    layout own = given ? given->is_channels_last ? CHANNELS_LAST : CHANNELS_FIRST
                       : guess_layout(&shape, graph);
    if (!graph.layout || own == graph.layout) return w->node->id;
    static const kiln_ints to_last = {4, {0, 2, 3, 1}}, to_first = {4, {0, 3, 1, 2}};
    return kiln_uff_transpose(w, w->node->id, own == CHANNELS_FIRST ? &to_last : &to_first);
}
