/* Freezing variables. A variable's value is what the graph's own saver would restore into it: its
 * name in the checkpoint need not be its node's, and in TensorFlow 2 it never is. */
#include <string.h>

#include "import/tf/importer.h"

enum { TENSOR_STRINGS = 8 };

/* A variable's name in the checkpoint, and the part of that tensor which it holds. */
typedef struct restorer {
    kiln_bytes key, slice;
} restorer;

typedef KILN_VEC(restorer) restorers;

/* As kiln_tf_origin(), for nodes that the outputs do not reach. */
static kiln_tf_tensor behind_identities(kiln_tf_tensor tensor) {
    enum { MAX_STEPS = 256 };
    for (int i = 0; i < MAX_STEPS; i++) {
        const kiln_tf_node *node = tensor.node;
        size_t index = node->role == KILN_TF_IDENTITY_N ? (size_t)tensor.index : 0;
        bool forwards = node->role == KILN_TF_IDENTITY || node->role == KILN_TF_IDENTITY_N;
        if (!forwards || index >= node->inputs.count) break;
        tensor = node->inputs.at[index];
    }
    return tensor;
}

static kiln_pb_cursor strings_of(kiln_tf_tensor tensor) {
    return (kiln_pb_cursor){
        kiln_tf_attr(behind_identities(tensor).node->proto, "value", KILN_TF_ATTR_TENSOR)};
}

/* What each output of a RestoreV2 node is. The list is made once for each node. */
static kiln_error *restorers_of(kiln_arena *arena, kiln_map *made, const kiln_tf_node *restore,
                                const restorers **out) {
    *out = kiln_map_get(made, &restore->id, sizeof restore->id);
    if (*out) return NULL;
    restorers *list = KILN_NEW(arena, restorers, 1);
    if (!list) return kiln_out_of_memory();
    kiln_pb_cursor keys = strings_of(restore->inputs.at[1]),
                   slices = strings_of(restore->inputs.at[2]);
    restorer next = {0};
    while (kiln_pb_seek(&keys, TENSOR_STRINGS, &next.key)) {
        kiln_pb_seek(&slices, TENSOR_STRINGS, &next.slice); /* The last value repeats. */
        KILN_TRY_PUSH(arena, list, next);
    }
    *out = list;
    return kiln_map_put(arena, made, &restore->id, sizeof restore->id, list);
}

/* Nodes that have the same shared name are one variable. */
static kiln_bytes variable_name(const kiln_tf_node *variable) {
    kiln_bytes shared = kiln_tf_attr(variable->proto, "shared_name", KILN_TF_ATTR_STRING);
    return shared.size ? shared
                       : (kiln_bytes){(const uint8_t *)variable->name, strlen(variable->name)};
}

static kiln_error *index_restorers(kiln_tf_importer *im) {
    kiln_map made = {0};
    for (size_t i = 0; i < im->source->nodes.count; i++) {
        const kiln_tf_node *assign = im->source->nodes.at[i];
        if (assign->role != KILN_TF_UPDATE || assign->inputs.count < 2) continue;
        const kiln_tf_node *variable = behind_identities(assign->inputs.at[0]).node;
        kiln_tf_tensor value = behind_identities(assign->inputs.at[1]);
        if (!kiln_tf_is(value.node, "RestoreV2") || value.node->inputs.count < 3) continue;
        const restorers *list;
        KILN_TRY(restorers_of(im->arena, &made, value.node, &list));
        if ((size_t)value.index >= list->count) continue;
        kiln_bytes name = variable_name(variable);
        KILN_TRY(
            kiln_map_put(im->arena, &im->restorers, name.data, name.size, &list->at[value.index]));
    }
    return NULL;
}

static kiln_error *open_bundle(kiln_tf_importer *im) {
    if (im->bundle.shards) return NULL;
    if (!im->model->bundle_prefix) {
        return kiln_errorf(KILN_INVALID_MODEL,
                           "it is a variable, so the graph is not frozen; pass the path of "
                           "its SavedModel, or of its checkpoint's .meta file");
    }
    KILN_TRY(index_restorers(im));
    return kiln_tf_bundle_open(im->arena, im->builder.graph, im->model->bundle_prefix, &im->bundle);
}

static kiln_error *check_stored_type(const kiln_tf_node *variable, const kiln_type *stored) {
    kiln_shape shape;
    kiln_dtype dtype;
    KILN_TRY(kiln_tf_shape(kiln_tf_attr(variable->proto, "shape", KILN_TF_ATTR_SHAPE), &shape));
    KILN_TRY(kiln_tf_dtype(kiln_tf_attr_int(variable->proto, "dtype", 0), &dtype));
    bool fits = dtype == stored->dtype && (shape.rank <= 0 || shape.rank == stored->rank);
    for (int i = 0; fits && i < shape.rank; i++) {
        fits = shape.dims[i] < 0 || kiln_dim_is(stored->dims[i], shape.dims[i]);
    }
    if (fits) return NULL;
    return kiln_errorf(KILN_INVALID_MODEL,
                       "it is %s%s, but the checkpoint holds %s; does it belong to this graph?",
                       kiln_dtype_name(dtype), shape.rank < 0 ? "" : kiln_shape_label(&shape).text,
                       kiln_type_label(stored).text);
}

kiln_value *kiln_tf_emit_variable(kiln_tf_importer *im, const kiln_tf_node *variable) {
    kiln_builder *b = &im->builder;
    kiln_error *error = open_bundle(im);
    if (error) return kiln_builder_fail(b, error);
    kiln_bytes name = variable_name(variable);
    const restorer *found = kiln_map_get(&im->restorers, name.data, name.size);
    const char *key = kiln_tf_string(im->arena, found ? found->key : name);
    const char *slice = found ? kiln_tf_string(im->arena, found->slice) : "";
    if (!key || !slice) return kiln_builder_fail(b, kiln_out_of_memory());
    kiln_value *value = kiln_tf_bundle_read(&im->bundle, b, key, slice);
    if (!b->error) kiln_builder_fail(b, check_stored_type(variable, &value->type));
    return value;
}

/* ---- Updates. ---- */

/* The variable whose present value `node` reads, or NULL. */
static const kiln_tf_node *variable_read_by(const kiln_tf_node *node) {
    if (!node->inputs.count || node->role == KILN_TF_UPDATE) return NULL;
    const kiln_tf_node *source = kiln_tf_origin(node->inputs.at[0]).node;
    if (source->role != KILN_TF_VARIABLE) return NULL;
    if (kiln_tf_is(source, "VarHandleOp")) return node->role == KILN_TF_PLAIN ? source : NULL;
    return node->inputs.at[0].node == source ? source : NULL;
}

static bool follows_update(const kiln_tf_node *node) {
    for (size_t i = 0; i < node->inputs.count; i++) {
        if (node->inputs.at[i].node->is.follows_update) return true;
    }
    for (size_t i = 0; i < node->controls.count; i++) {
        if (node->controls.at[i]->is.follows_update) return true;
    }
    for (size_t i = 0; i < node->effects.count; i++) {
        if (node->effects.at[i]->role == KILN_TF_UPDATE) return true;
    }
    return node->role == KILN_TF_UPDATE;
}

kiln_error *kiln_tf_check_updates(kiln_tf_importer *im) {
    const kiln_tf_node *first = NULL;
    for (size_t i = 0; i < im->order.count; i++) {
        kiln_tf_node *node = im->order.at[i];
        node->is.follows_update = follows_update(node);
        if (node->role != KILN_TF_UPDATE || kiln_tf_scope_is_dead(node->is.scope)) continue;
        /* Moving averages are updated in a training branch, and read in the other. */
        if (node->is.scope && node->is.scope->other_side) continue;
        kiln_tf_origin(node->inputs.at[0]).node->is.updater = node;
        if (!first) first = node;
    }
    for (size_t i = 0; first && i < im->order.count; i++) {
        const kiln_tf_node *node = im->order.at[i];
        const kiln_tf_node *variable = node->is.was_emitted ? variable_read_by(node) : NULL;
        const kiln_tf_node *updater = variable ? variable->is.updater : NULL;
        if (updater && (node->is.follows_update || (node->is.scope && updater->is.scope))) {
            return kiln_errorf(
                KILN_UNSUPPORTED,
                "node '%s' reads the variable '%s' after '%s' has changed it, but Kiln freezes "
                "variables; make that state an input and an output",
                node->name, variable->name, updater->name);
        }
    }
    if (first) {
        kiln_logf(&im->request->log, KILN_LOG_NOTICE,
                  "node '%s' updates a variable, but Kiln freezes variables: each run starts from "
                  "the saved values",
                  first->name);
    }
    return NULL;
}
