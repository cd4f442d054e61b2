/* UFF's custom nodes, whose operator is "_" and a plugin's name. */
#include <string.h>

#include "import/custom/custom.h"
#include "import/uff/writer.h"

static bool has_field(const kiln_uff_node *node, const char *name) {
    return kiln_uff_field_of(node, name)->kind != KILN_UFF_EMPTY;
}

bool kiln_uff_makes_anchors(const kiln_uff_node *node) {
    return !strcmp(node->op, "_GridAnchor_TRT") || !strcmp(node->op, "_GridAnchorRect_TRT");
}

static bool is_unknown(const kiln_uff_node *node) {
    return node && *node->op == '_' && !kiln_custom_exists(node->op + 1);
}

/* Those configs left the operator out, so only the fields tell what a node is. */
static void modernise(kiln_uff_node *node, const char *op) {
    static const char *const names[][2] = {{"scoreThreshold", "confidenceThreshold"},
                                           {"iouThreshold", "nmsThreshold"},
                                           {"maxDetectionsPerClass", "topK"},
                                           {"maxTotalDetections", "keepTopK"},
                                           {"minScale", "minSize"},
                                           {"maxScale", "maxSize"},
                                           {"layerVariances", "variance"}};
    static int64_t one = 1;
    static float real_one = 1;
    node->op = op;
    for (size_t n = 0; n < node->fields.count; n++) {
        kiln_uff_field *f = &node->fields.at[n];
        for (size_t i = 0; i < KILN_COUNT_OF(names); i++) {
            if (f == kiln_uff_field_of(node, names[i][0])) f->name = names[i][1];
        }
        if (!strstr(f->text, "SIGMOID")) continue;
        *f = (kiln_uff_field){"confSigmoid", KILN_UFF_INT, .text = "", .ints = {&one, 1},
                              .reals = {&real_one, 1}};
    }
}

static void modernise_nms(kiln_uff_model *model, kiln_uff_node *nms) {
    modernise(nms, "_NMS_TRT");
    for (size_t i = 0; i < nms->inputs.count; i++) {
        kiln_uff_node *part = kiln_uff_find(model, nms->inputs.at[i]);
        if (part && !strcmp(part->op, "Squeeze") && part->inputs.count) {
            part = kiln_uff_find(model, part->inputs.at[0]);
        }
        if (!is_unknown(part) || !part->inputs.count) continue;
        const kiln_uff_node *first = kiln_uff_find(model, part->inputs.at[0]);
        part->op = first && has_field(first, "featureMapShapes") ? "Concat" : "_FlattenConcat_TRT";
    }
}

void kiln_uff_modernise_plugins(kiln_uff_model *model) {
    for (size_t i = 0; i < model->nodes.count; i++) {
        kiln_uff_node *node = model->nodes.at[i];
        if (is_unknown(node) && has_field(node, "featureMapShapes"))
            modernise(node, "_GridAnchor_TRT");
        if (is_unknown(node) && has_field(node, "maxTotalDetections")) modernise_nms(model, node);
        /* Its inputs are never read. Configs leave whatever the replaced nodes had. */
        if (kiln_uff_makes_anchors(node)) node->inputs.count = 0;
    }
}

/* The name of a field loses the suffix that gives its type. */
static kiln_attribute attribute_of(kiln_uff_writer *w, const kiln_uff_field *field) {
    const char *suffix = strstr(field->name, "_u_");
    const char *name =
        kiln_arena_string(&w->model->arena, field->name,
                          suffix ? (size_t)(suffix - field->name) : strlen(field->name));
    if (field->kind == KILN_UFF_TEXT) {
        size_t length = strlen(field->text);
        bool is_repr = length >= 3 && !strncmp(field->text, "b'", 2); /* Python 3 wrote b'text'. */
        return (kiln_attribute){name, KILN_ATTRIBUTE_TEXT, field->text + (is_repr ? 2 : 0),
                                length - (is_repr ? 3 : 0)};
    }
    if (field->kind == KILN_UFF_REAL || field->kind == KILN_UFF_REALS) {
        bool is_one = field->kind == KILN_UFF_REAL && field->reals.count;
        return (kiln_attribute){name, is_one ? KILN_ATTRIBUTE_FLOAT : KILN_ATTRIBUTE_FLOATS,
                                field->reals.at, field->reals.count};
    }
    bool is_one = field->kind != KILN_UFF_INTS && field->ints.count == 1;
    return (kiln_attribute){name, is_one ? KILN_ATTRIBUTE_INT : KILN_ATTRIBUTE_INTS, field->ints.at,
                            field->ints.count};
}

/* The Object Detection API gives offsets as [N, P, 1, 4] and scores as [N, P, C]. That tells them
 * apart when there are four classes. */
static bool joins_offsets(kiln_uff_writer *w, const char *input) {
    const kiln_uff_node *node = kiln_uff_find(w->model, input);
    if (node && !strcmp(node->op, "Squeeze")) node = kiln_uff_find(w->model, node->inputs.at[0]);
    if (!node || strcmp(node->op, "_FlattenConcat_TRT") != 0 || !node->inputs.count) return false;
    kiln_shape part =
        kiln_uff_type(w, kiln_uff_find(w->model, node->inputs.at[0])->outputs.at[0]).shape;
    return part.rank == 4 && part.dims[2] == 1 && part.dims[3] == 4;
}

static bool fits_order(const double *sizes, const int64_t *order, double classes, double box_sets) {
    for (int i = 0; i < 3; i++) {
        if (order[i] < 0 || order[i] > 2 || order[i] == order[(i + 1) % 3]) return false;
    }
    double boxes = sizes[order[2]] / 8;
    return sizes[order[0]] == 4 * boxes * box_sets && sizes[order[1]] == boxes * classes;
}

/* The order of NMS_TRT's inputs follows that of the nodes in the TensorFlow file, which differs
 * between exports. Where the sizes rule out the stated order and allow one other, that is meant. */
static bool correct_order(kiln_uff_writer *w, const char *const *inputs, int64_t *out_order) {
    static const int64_t orders[][3] = {{0, 2, 1}, {0, 1, 2}, {1, 0, 2},
                                        {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    double sizes[3], classes = kiln_uff_real(w->node, "numClasses", 0);
    double box_sets = kiln_uff_int(w->node, "shareLocation", 1) ? 1 : classes;
    int anchors = -1;
    for (int i = 0; i < 3; i++) {
        kiln_view type = kiln_uff_type(w, inputs[i]);
        sizes[i] = (double)kiln_shape_product(&type.shape, 1, type.shape.rank);
        if (type.shape.dims[0] == 1) anchors = i; /* The others have the batch. */
    }
    const kiln_uff_field *stated = kiln_uff_field_of(w->node, "inputOrder");
    const int64_t *order = stated->ints.count == 3 ? stated->ints.at : orders[0];
    if (fits_order(sizes, order, classes, box_sets)) return false;
    int found = 0;
    for (size_t i = 0; i < KILN_COUNT_OF(orders); i++) {
        if (classes == 4 && !joins_offsets(w, inputs[orders[i][0]])) continue;
        if (orders[i][2] != anchors || !fits_order(sizes, orders[i], classes, box_sets)) continue;
        memcpy(out_order, orders[i], sizeof orders[i]);
        found++;
    }
    if (found != 1) return false;
    kiln_logf(
        &w->log, KILN_LOG_NOTICE,
        "node '%s': its inputOrder does not fit its inputs' sizes, so it is taken as %d,%d,%d",
        w->node->id, (int)out_order[0], (int)out_order[1], (int)out_order[2]);
    return true;
}

/* TensorRT binds a node's later outputs as NAME_1 and so on. */
static bool name_outputs(kiln_uff_writer *w, int count) {
    kiln_arena *arena = &w->model->arena;
    const char **names = KILN_NEW(arena, const char *, (size_t)count), *id = w->node->id;
    for (int i = 0; names && i < count; i++) {
        names[i] = i ? kiln_arena_printf(arena, "%s_%d", id, i) : id;
        if (i && names[i] && kiln_uff_find(w->model, names[i])) {
            names[i] = kiln_arena_printf(arena, "%s:%d", id, i);
        }
    }
    w->node->outputs = (kiln_strings){names, names ? (size_t)count : 0};
    return names;
}

const char *kiln_uff_write_plugin(kiln_uff_writer *w) {
    kiln_uff_node *node = w->node;
    const char **inputs = KILN_NEW(&w->model->arena, const char *, node->inputs.count);
    kiln_attribute *attributes = KILN_NEW(&w->model->arena, kiln_attribute, node->fields.count + 1);
    if (!inputs || !attributes) return (w->error = kiln_out_of_memory(), NULL);
    bool is_nms = !strcmp(node->op, "_NMS_TRT");
    size_t input_count = 0, count = 0;
    for (size_t i = 0; i < node->inputs.count; i++) {
        /* TensorFlow's post-processing reads the picture's size, which leaves it among the inputs.
         */
        const kiln_uff_node *input = kiln_uff_find(w->model, node->inputs.at[i]);
        if (is_nms && node->inputs.count > 3 && !strcmp(input->op, "Input")) continue;
        inputs[input_count++] = kiln_uff_input_at(w, i);
    }
    int64_t order[3];
    bool is_corrected = is_nms && input_count == 3 && correct_order(w, inputs, order);
    if (is_corrected) attributes[count++] = UFF_INTS("inputOrder", order, 3);
    for (size_t n = 0; n < node->fields.count; n++) {
        const kiln_uff_field *f = &node->fields.at[n];
        if (is_corrected && f == kiln_uff_field_of(node, "inputOrder")) continue;
        attributes[count++] = attribute_of(w, f);
    }
    int outputs = kiln_custom_output_count(node->op + 1, attributes, count);
    if (!w->error && !name_outputs(w, outputs)) w->error = kiln_out_of_memory();
    kiln_layer layer = {node->id, node->op + 1, {inputs, input_count}, node->outputs};
    if (!w->error) w->error = kiln_network_add_layer(w->network, &layer, attributes, count);
    return NULL;
}
