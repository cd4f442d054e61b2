#include "import/tf/proto.h"

#include <string.h>

bool kiln_tf_bytes_are(kiln_bytes bytes, const char *text) {
    return bytes.size == strlen(text) && (!bytes.size || !memcmp(bytes.data, text, bytes.size));
}

char *kiln_tf_string(kiln_arena *arena, kiln_bytes bytes) {
    return kiln_arena_string(arena, bytes.data ? (const char *)bytes.data : "", bytes.size);
}

kiln_error *kiln_tf_damaged(const char *what) {
    return kiln_errorf(KILN_INVALID_MODEL, "%s is damaged or cut short; copy or export it again",
                       what);
}

static kiln_bytes attr_value(kiln_bytes node, const char *name) {
    kiln_pb_cursor cursor = {node};
    kiln_bytes entry;
    while (kiln_pb_seek(&cursor, KILN_TF_NODE_ATTR, &entry)) {
        if (kiln_tf_bytes_are(kiln_pb_first(entry, KILN_TF_ENTRY_KEY), name)) {
            return kiln_pb_first(entry, KILN_TF_ENTRY_VALUE);
        }
    }
    return (kiln_bytes){0};
}

kiln_bytes kiln_tf_attr(kiln_bytes node, const char *name, kiln_tf_attr_kind kind) {
    return kiln_pb_first(attr_value(node, name), kind);
}

int64_t kiln_tf_attr_int(kiln_bytes node, const char *name, int64_t absent) {
    kiln_pb_cursor cursor = {attr_value(node, name)};
    kiln_pb_field field;
    return kiln_pb_next(&cursor, &field) && field.wire == KILN_PB_VARINT ? (int64_t)field.bits
                                                                         : absent;
}

float kiln_tf_attr_float(kiln_bytes node, const char *name, float absent) {
    kiln_bytes value = attr_value(node, name);
    if (!kiln_pb_first(value, KILN_TF_ATTR_FLOAT).data) return absent;
    return kiln_pb_float(kiln_pb_scalar(value, KILN_TF_ATTR_FLOAT));
}

bool kiln_tf_attr_is(kiln_bytes node, const char *name, const char *text) {
    return kiln_tf_bytes_are(kiln_tf_attr(node, name, KILN_TF_ATTR_STRING), text);
}

bool kiln_tf_attr_ints(kiln_bytes node, const char *name, kiln_ints *out) {
    *out = (kiln_ints){0};
    kiln_pb_cursor list = {kiln_tf_attr(node, name, KILN_TF_ATTR_LIST)};
    kiln_bytes run;
    while (kiln_pb_seek(&list, KILN_TF_ATTR_INT, &run)) {
        kiln_pb_cursor elements = {run};
        uint64_t bits;
        while (kiln_pb_next_scalar(&elements, KILN_PB_VARINT, &bits)) {
            if (out->count == KILN_MAX_RANK) return false;
            out->at[out->count++] = (int64_t)bits;
        }
        if (elements.damaged) return false;
    }
    return !list.damaged;
}

kiln_error *kiln_tf_dtype(int64_t data_type, kiln_dtype *out) {
    enum { REFERENCE = 100 };
    static const kiln_dtype numbers[] = {
        [1] = KILN_F32,  [2] = KILN_F64,   [3] = KILN_I32,   [4] = KILN_U8,   [5] = KILN_I16,
        [6] = KILN_I8,   [9] = KILN_I64,   [10] = KILN_BOOL, [11] = KILN_I8,  [12] = KILN_U8,
        [13] = KILN_I32, [14] = KILN_BF16, [15] = KILN_I16,  [16] = KILN_U16, [17] = KILN_U16,
        [19] = KILN_F16, [22] = KILN_U32,  [23] = KILN_U64};
    static const char *const others[KILN_COUNT_OF(numbers)] = {[KILN_TF_STRING] = "string",
                                                               [8] = "complex64",
                                                               [18] = "complex128",
                                                               [KILN_TF_RESOURCE] = "resource",
                                                               [KILN_TF_VARIANT] = "variant"};
    if (data_type > REFERENCE) data_type -= REFERENCE;
    if (data_type == 0) return kiln_errorf(KILN_INVALID_MODEL, "its element type is missing");
    if (data_type < 0 || data_type >= (int64_t)KILN_COUNT_OF(numbers)) {
        return kiln_errorf(KILN_UNSUPPORTED, "TensorFlow's data type %lld is not supported",
                           (long long)data_type);
    }
    *out = numbers[data_type];
    if (*out != KILN_DTYPE_NONE) return NULL;
    return kiln_errorf(KILN_UNSUPPORTED, "%s tensors are not supported", others[data_type]);
}

kiln_error *kiln_tf_shape(kiln_bytes proto, kiln_shape *out) {
    enum { DIM = 2, UNKNOWN_RANK = 3, DIM_SIZE = 1 };
    *out = (kiln_shape){0};
    if (!proto.data || kiln_pb_scalar(proto, UNKNOWN_RANK)) {
        out->rank = KILN_RANK_UNSET;
        return NULL;
    }
    kiln_pb_cursor cursor = {proto};
    kiln_bytes dim;
    while (kiln_pb_seek(&cursor, DIM, &dim)) {
        if (out->rank == KILN_MAX_RANK) {
            return kiln_too_many_axes();
        }
        int64_t size = (int64_t)kiln_pb_scalar(dim, DIM_SIZE);
        if (size > KILN_MAX_ELEMENTS || !kiln_pb_is_whole(dim)) return kiln_tf_damaged("a shape");
        out->dims[out->rank++] = size < 0 ? -1 : size;
    }
    return cursor.damaged ? kiln_tf_damaged("a shape") : NULL;
}
