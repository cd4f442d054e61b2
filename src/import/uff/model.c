#include "import/uff/model.h"

#include <string.h>

#include "base/protobuf.h"
#include "import/uff/uff.h"

enum { META_VERSION = 1, META_CORE_VERSION, META_DESCRIPTOR, META_GRAPH, META_DATA };
enum { GRAPH_NODE = 2, NODE_ID = 1, NODE_INPUT, NODE_OP, NODE_FIELD, KEY = 1, VALUE = 2 };
enum { LONGEST_REFERENCE_CHAIN = 16 };

/* Writers put fields in the order of their numbers, and both versions have only ever been 1. */
bool kiln_uff_recognise(kiln_bytes bytes) {
    return bytes.size > 4 && !memcmp(bytes.data, "\x08\1\x10\1", 4);
}

static kiln_error *damaged(void) {
    return kiln_errorf(KILN_INVALID_MODEL, "the UFF file is damaged or cut short");
}

static kiln_error *keep_text(kiln_uff_model *model, kiln_bytes bytes, const char **out) {
    *out = kiln_arena_string(&model->arena, (const char *)bytes.data, bytes.size);
    return *out ? NULL : kiln_out_of_memory();
}

static kiln_error *add_numbers(kiln_uff_model *model, kiln_bytes bytes, kiln_uff_field *field) {
    bool is_real = field->kind == KILN_UFF_REAL || field->kind == KILN_UFF_REALS;
    kiln_pb_cursor cursor = {bytes};
    for (uint64_t bits;
         kiln_pb_next_scalar(&cursor, is_real ? KILN_PB_FIXED64 : KILN_PB_VARINT, &bits);) {
        if (!is_real) KILN_TRY_PUSH(&model->arena, &field->ints, (int64_t)bits);
        KILN_TRY_PUSH(&model->arena, &field->reals,
                      is_real ? (float)kiln_pb_double(bits) : (float)(int64_t)bits);
    }
    return cursor.damaged ? damaged() : NULL;
}

static kiln_error *follow_references(const kiln_uff_model *model, kiln_bytes data,
                                     kiln_uff_field *field) {
    for (int step = 0; step < LONGEST_REFERENCE_CHAIN; step++) {
        kiln_pb_field member = {0};
        kiln_pb_cursor cursor = {data};
        field->kind = kiln_pb_next(&cursor, &member) ? member.number : KILN_UFF_EMPTY;
        field->bytes = member.bytes;
        if (cursor.damaged) break;
        if (field->kind != KILN_UFF_REFERENCE) return NULL;
        const kiln_bytes *target = kiln_map_get(&model->data, member.bytes.data, member.bytes.size);
        if (!target) break;
        data = *target;
    }
    return damaged();
}

static kiln_error *parse_field(kiln_uff_model *model, kiln_bytes entry, kiln_uff_node *node) {
    kiln_uff_field field = {.text = ""};
    KILN_TRY(keep_text(model, kiln_pb_first(entry, KEY), &field.name));
    KILN_TRY(follow_references(model, kiln_pb_first(entry, VALUE), &field));
    kiln_pb_cursor list = {field.bytes};
    switch (field.kind) {
    case KILN_UFF_TEXT: KILN_TRY(keep_text(model, field.bytes, &field.text)); break;
    case KILN_UFF_REAL:
    case KILN_UFF_BOOL:
    case KILN_UFF_INT:
    case KILN_UFF_DTYPE: KILN_TRY(add_numbers(model, field.bytes, &field)); break;
    case KILN_UFF_REALS:
    case KILN_UFF_BOOLS:
    case KILN_UFF_INTS:
        for (kiln_pb_field part; kiln_pb_next(&list, &part);) {
            KILN_TRY(add_numbers(model, part.bytes, &field));
        }
        break;
    default: break;
    }
    KILN_TRY_PUSH(&model->arena, &node->fields, field);
    return list.damaged ? damaged() : NULL;
}

static kiln_error *parse_node(kiln_uff_model *model, kiln_bytes message) {
    kiln_uff_node *node = KILN_NEW(&model->arena, kiln_uff_node, 1);
    if (!node) return kiln_out_of_memory();
    KILN_TRY(keep_text(model, kiln_pb_first(message, NODE_ID), &node->id));
    KILN_TRY(keep_text(model, kiln_pb_first(message, NODE_OP), &node->op));
    kiln_pb_cursor cursor = {message};
    for (kiln_pb_field field; kiln_pb_next(&cursor, &field);) {
        if (field.number == NODE_FIELD) KILN_TRY(parse_field(model, field.bytes, node));
        if (field.number != NODE_INPUT) continue;
        const char *input = NULL;
        KILN_TRY(keep_text(model, field.bytes, &input));
        KILN_TRY_PUSH(&model->arena, &node->inputs, input);
    }
    if (cursor.damaged || !*node->id) return damaged();
    if (kiln_uff_find(model, node->id)) {
        return kiln_errorf(KILN_INVALID_MODEL, "two nodes are named '%s'", node->id);
    }
    KILN_TRY_PUSH(&model->arena, &model->nodes, node);
    return kiln_map_put(&model->arena, &model->by_id, node->id, strlen(node->id), node);
}

kiln_error *kiln_uff_parse(kiln_bytes bytes, kiln_uff_model *model) {
    kiln_pb_cursor cursor = {bytes};
    kiln_pb_field field;
    while (kiln_pb_next(&cursor, &field)) {
        if (field.number != META_DATA) continue;
        kiln_bytes key = kiln_pb_first(field.bytes, KEY), value = kiln_pb_first(field.bytes, VALUE);
        kiln_bytes *kept = kiln_arena_copy(&model->arena, &value, sizeof value);
        if (!kept) return kiln_out_of_memory();
        KILN_TRY(kiln_map_put(&model->arena, &model->data, key.data, key.size, kept));
    }
    if (cursor.damaged) return damaged();
    cursor = (kiln_pb_cursor){kiln_pb_first(bytes, META_GRAPH)};
    while (kiln_pb_next(&cursor, &field)) {
        if (field.number == GRAPH_NODE) KILN_TRY(parse_node(model, field.bytes));
    }
    return cursor.damaged || !model->nodes.count ? damaged() : NULL;
}

kiln_uff_node *kiln_uff_find(const kiln_uff_model *model, const char *id) {
    return kiln_map_get(&model->by_id, id, strlen(id));
}

kiln_error *kiln_uff_find_output(kiln_uff_model *model, const char *name,
                                 kiln_uff_node **out_node) {
    const char *suffix = strrchr(name, '_');
    *out_node = kiln_uff_find(model, name);
    if (*out_node) return NULL;
    *out_node = suffix ? kiln_map_get(&model->by_id, name, (size_t)(suffix - name)) : NULL;
    if (*out_node && *(*out_node)->op == '_') return NULL;
    const char **ids = KILN_NEW(&model->arena, const char *, model->nodes.count);
    if (!ids) return kiln_out_of_memory();
    for (size_t i = 0; i < model->nodes.count; i++) ids[i] = model->nodes.at[i]->id;
    return kiln_unknown_name("node", name, ids, model->nodes.count);
}

const kiln_uff_field *kiln_uff_field_of(const kiln_uff_node *node, const char *name) {
    static const kiln_uff_field empty = {.text = ""};
    size_t length = strlen(name);
    for (size_t i = 0; i < node->fields.count; i++) {
        const char *own = node->fields.at[i].name;
        if (!strncmp(own, name, length) && (!own[length] || !strncmp(own + length, "_u_", 3))) {
            return &node->fields.at[i];
        }
    }
    return &empty;
}

int64_t kiln_uff_int(const kiln_uff_node *node, const char *name, int64_t absent) {
    const kiln_uff_field *field = kiln_uff_field_of(node, name);
    return field->ints.count ? field->ints.at[0] : absent;
}

float kiln_uff_real(const kiln_uff_node *node, const char *name, float absent) {
    const kiln_uff_field *field = kiln_uff_field_of(node, name);
    return field->reals.count ? field->reals.at[0] : absent;
}

kiln_dtype kiln_uff_dtype(const kiln_uff_node *node, const char *name) {
    switch (kiln_uff_int(node, name, 0x20020)) {
    case 0x10008: return KILN_I8;
    case 0x10010: return KILN_I16;
    case 0x10020: return KILN_I32;
    case 0x10040: return KILN_I64;
    case 0x20010: return KILN_F16;
    case 0x20020: return KILN_F32;
    default: return KILN_DTYPE_NONE;
    }
}

kiln_error *kiln_uff_constant(const kiln_uff_node *node, kiln_view *out) {
    const kiln_uff_field *shape = kiln_uff_field_of(node, "shape");
    kiln_bytes blob = kiln_uff_field_of(node, "values")->bytes;
    *out = (kiln_view){kiln_uff_dtype(node, "dtype"), .data = (void *)blob.data};
    if (!out->dtype) return kiln_errorf(KILN_UNSUPPORTED, "the file does not say what type it has");
    if (shape->ints.count > KILN_MAX_RANK) return damaged();
    while ((size_t)out->shape.rank < shape->ints.count) {
        out->shape.dims[out->shape.rank] = shape->ints.at[out->shape.rank];
        out->shape.rank++;
    }
    if (kiln_shape_is_valid(&out->shape) && kiln_view_size(out) == blob.size) return NULL;
    return kiln_errorf(KILN_INVALID_MODEL, "its %zu bytes do not make the shape %s", blob.size,
                       kiln_shape_label(&out->shape).text);
}

/* The file lists each stored axis's place in the canonical order. 2 followed by INT32_MAX stands
 * for all the spatial axes. */
bool kiln_uff_order(const kiln_uff_node *node, int index, int rank, kiln_ints *out_perm) {
    kiln_bytes orders =
        kiln_pb_nth(kiln_uff_field_of(node, "inputs_orders")->bytes, 1, (size_t)index);
    kiln_pb_cursor cursor = {kiln_pb_first(kiln_pb_first(kiln_pb_first(orders, 1), VALUE), 1)};
    unsigned seen = 0;
    *out_perm = (kiln_ints){0};
    for (uint64_t place; kiln_pb_next_scalar(&cursor, KILN_PB_VARINT, &place);) {
        uint64_t end = place == INT32_MAX ? (uint64_t)rank : place + 1;
        for (place = place == INT32_MAX ? 3 : place; place < end; place++) {
            if (place >= (uint64_t)rank || seen >> place & 1) return false;
            seen |= 1U << place;
            out_perm->at[place] = out_perm->count++;
        }
    }
    return out_perm->count == rank;
}
