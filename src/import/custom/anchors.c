/* GridAnchor_TRT and FlattenConcat_TRT, which prepare the operands of an SSD's NMS. */
#include "import/custom/builtin.h"
#include "ir/constant.h"

enum { MOST_RATIOS = 32, FIRST_LAYER_BOXES = 3, LARGEST_MAP = 2048 };

/* The boxes of one cell. */
typedef struct cell {
    int count;
    double scales[MOST_RATIOS + 1], ratios[MOST_RATIOS + 1];
} cell;

static double scale_of(const kiln_custom_call *c, int layer, int layer_count) {
    double least = kiln_custom_number(c, "minSize", 0.2);
    double most = kiln_custom_number(c, "maxSize", 0.95);
    if (layer == layer_count) return 1;
    return layer ? least + (most - least) * layer / (layer_count - 1) : least;
}

static cell cell_of(const kiln_custom_call *c, int layer, int layer_count) {
    cell boxes = {layer ? (int)kiln_custom_length(c, "aspectRatios") : FIRST_LAYER_BOXES};
    double scale = scale_of(c, layer, layer_count);
    for (int i = 0; i < boxes.count; i++) {
        boxes.scales[i] = layer || i ? scale : 0.1;
        boxes.ratios[i] = kiln_custom_element(c, "aspectRatios", (size_t)i, NAN);
    }
    if (layer) {
        boxes.scales[boxes.count] = sqrt(scale * scale_of(c, layer + 1, layer_count));
        boxes.ratios[boxes.count++] = 1;
    }
    return boxes;
}

static kiln_value *emit_layer(const kiln_custom_call *c, const cell *boxes, int height, int width) {
    int64_t count = (int64_t)height * width * boxes->count;
    kiln_view view = {KILN_F32, {4, {1, 2, 4 * count, 1}}};
    kiln_error *error = kiln_graph_allocate_folded(c->b->graph, &view);
    if (error) return kiln_builder_fail(c->b, error);
    float *corners = view.data;
    double variances[4];
    for (size_t k = 0; k < 4; k++) variances[k] = kiln_custom_element(c, "variance", k, NAN);
    for (int64_t i = 0; i < count; i++) {
        int64_t place = i / boxes->count, row = place / width, box = i % boxes->count;
        double x = ((double)(place % width) + 0.5) / width, y = ((double)row + 0.5) / height;
        double half_width = boxes->scales[box] * sqrt(boxes->ratios[box]) / 2;
        double half_height = boxes->scales[box] / sqrt(boxes->ratios[box]) / 2;
        double edges[] = {x - half_width, y - half_height, x + half_width, y + half_height};
        for (int k = 0; k < 4; k++) {
            corners[4 * i + k] = (float)edges[k];
            corners[4 * (count + i) + k] = (float)variances[k];
        }
    }
    return kiln_emit_constant(c->b, &view, KILN_TAKE);
}

int kiln_custom_grid_anchor(kiln_custom_call *c, bool variant) {
    int layer_count = kiln_custom_whole(c, "numLayers", 0, KILN_USUAL_ANCHOR_LAYERS, 1);
    if (layer_count > KILN_CUSTOM_MAX_OUTPUTS ||
        kiln_custom_length(c, "aspectRatios") > MOST_RATIOS) {
        return KILN_CUSTOM_INVALID(c, "it can have at most %d layers and %d aspect ratios",
                                   KILN_CUSTOM_MAX_OUTPUTS, MOST_RATIOS);
    }
    size_t sizes_each = variant ? 2 : 1;
    for (int layer = 0; layer < layer_count; layer++) {
        size_t first = (size_t)layer * sizes_each;
        int height = kiln_custom_whole(c, "featureMapShapes", first, NAN, 1);
        int width = kiln_custom_whole(c, "featureMapShapes", first + sizes_each - 1, NAN, 1);
        if (height > LARGEST_MAP || width > LARGEST_MAP) {
            return KILN_CUSTOM_INVALID(c, "a feature map is larger than %d", LARGEST_MAP);
        }
        cell boxes = cell_of(c, layer, layer_count);
        c->outputs[layer] = emit_layer(c, &boxes, height, width);
    }
    return layer_count;
}

int kiln_custom_flatten_concat(kiln_custom_call *c, bool variant) {
    (void)variant;
    kiln_builder *b = c->b;
    int axis = kiln_custom_whole(c, "axis", 0, 1, 1);
    if (axis > 3 || !c->input_count) {
        return KILN_CUSTOM_INVALID(c, "it needs an input, and an axis of 1, 2 or 3");
    }
    kiln_value **rows = KILN_NEW(&b->graph->arena, kiln_value *, (size_t)c->input_count);
    if (!rows) return (kiln_builder_fail(b, kiln_out_of_memory()), 0);
    for (int i = 0; i < c->input_count; i++) {
        kiln_value *x = c->inputs[i];
        rows[i] = RESHAPE(b, x, dim_at(x, 0), dims_between(x, 1, rank_of(x)));
        if (kiln_custom_number(c, "ignoreBatch", 0))
            rows[i] = chunk(b, rows[i], 0, 0, kiln_dim_of(1));
    }
    kiln_value *joined = kiln_emit_concat(b, rows, c->input_count, 1);
    kiln_dim dims[] = {dim_at(joined, 0), kiln_dim_of(1), kiln_dim_of(1), kiln_dim_of(1)};
    dims[axis] = dim_at(joined, 1);
    c->outputs[0] = kiln_emit_reshape(b, joined, dims, 4);
    return 1;
}
