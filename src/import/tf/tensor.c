/* Constants from TensorProto messages. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "import/tf/proto.h"
#include "ops/emit.h"

enum { DTYPE = 1, SHAPE = 2, CONTENT = 4 };
/* A constant that repeats its last value is written out up to this many elements, which covers
 * per-channel vectors. A larger one stays a broadcast. */
enum { MAX_FILLED_COUNT = 1 << 14 };

typedef struct value_field {
    uint32_t number;
    kiln_pb_wire wire;
} value_field;

static value_field field_of(kiln_dtype dtype) {
    switch (dtype) {
    case KILN_F32: return (value_field){5, KILN_PB_FIXED32};
    case KILN_F64: return (value_field){6, KILN_PB_FIXED64};
    case KILN_I64: return (value_field){10, KILN_PB_VARINT};
    case KILN_BOOL: return (value_field){11, KILN_PB_VARINT};
    case KILN_F16:
    case KILN_BF16: return (value_field){13, KILN_PB_VARINT};
    case KILN_U32: return (value_field){16, KILN_PB_VARINT};
    case KILN_U64: return (value_field){17, KILN_PB_VARINT};
    default: return (value_field){7, KILN_PB_VARINT};
    }
}

/* Counts the listed values, and stores them unless `out` is NULL. -1 if they are damaged. */
static int64_t read_values(kiln_bytes proto, kiln_dtype dtype, char *out) {
    value_field field = field_of(dtype);
    size_t size = kiln_dtype_size(dtype);
    kiln_pb_cursor cursor = {proto};
    kiln_bytes run;
    int64_t count = 0;
    while (kiln_pb_seek(&cursor, field.number, &run)) {
        kiln_pb_cursor elements = {run};
        uint64_t bits;
        for (; kiln_pb_next_scalar(&elements, field.wire, &bits); count++) {
            if (dtype == KILN_BOOL) bits = bits != 0;
            if (out) memcpy(out + (size_t)count * size, &bits, size);
        }
        if (elements.damaged) return -1;
    }
    return count;
}

/* Reads the `listed` values into a constant of `view`'s type, repeating the last to fill it. */
static kiln_value *emit_filled(kiln_builder *b, kiln_bytes proto, kiln_view view, int64_t listed) {
    size_t size = kiln_dtype_size(view.dtype), total = kiln_view_size(&view);
    kiln_error *error = kiln_graph_allocate_folded(b->graph, &view);
    if (error) return kiln_builder_fail(b, error);
    char *data = view.data;
    if (listed == 0) memset(data, 0, total);
    read_values(proto, view.dtype, data);
    for (size_t at = (size_t)listed * size; listed && at < total; at += size) {
        memcpy(data + at, data + at - size, size);
    }
    return kiln_emit_constant(b, &view, KILN_TAKE);
}

static kiln_value *emit_listed(kiln_builder *b, kiln_bytes proto, const kiln_view *view) {
    int64_t count = kiln_shape_count(&view->shape), listed = read_values(proto, view->dtype, NULL);
    if (listed < 0 || listed > count) return kiln_builder_fail(b, kiln_tf_damaged("its value"));
    if (count - listed <= MAX_FILLED_COUNT) return emit_filled(b, proto, *view, listed);

    kiln_type type = kiln_type_of(view->dtype, &view->shape);
    if (listed <= 1) {
        kiln_value *value = emit_filled(b, proto, (kiln_view){view->dtype}, listed);
        return kiln_emit_expand(b, value, type.dims, type.rank);
    }
    kiln_value *head = emit_filled(b, proto, (kiln_view){view->dtype, {1, {listed}}}, listed);
    kiln_value *last = kiln_emit_slice(b, head, 0, kiln_dim_of(listed - 1), kiln_dim_of(listed));
    kiln_dim rest = kiln_dim_of(count - listed);
    kiln_value *parts[] = {head, kiln_emit_expand(b, last, &rest, 1)};
    return kiln_emit_reshape(b, kiln_emit_concat(b, parts, 2, 0), type.dims, type.rank);
}

kiln_value *kiln_tf_emit_stored(kiln_builder *b, const kiln_view *view, bool is_mapped) {
    kiln_bytes bytes = {view->data, kiln_view_size(view)};
    for (size_t i = 0; view->dtype == KILN_BOOL && i < bytes.size; i++) {
        if (bytes.data[i] > 1) return kiln_builder_fail(b, kiln_tf_damaged("its value"));
    }
    kiln_value *value = kiln_emit_constant(b, view, is_mapped ? KILN_BORROW : KILN_COPY);
    /* The pages were read once, for the hash, and may not be needed again for a long time. */
    if (is_mapped) kiln_file_evict(bytes);
    return value;
}

static kiln_error *read_header(kiln_bytes proto, kiln_view *out) {
    if (!proto.data || !kiln_pb_is_whole(proto)) return kiln_tf_damaged("its value");
    KILN_TRY(kiln_tf_dtype((int64_t)kiln_pb_scalar(proto, DTYPE), &out->dtype));
    kiln_bytes shape = kiln_pb_first(proto, SHAPE);
    if (shape.data) KILN_TRY(kiln_tf_shape(shape, &out->shape));
    if (out->shape.rank < 0 || !kiln_shape_is_valid(&out->shape)) {
        return kiln_tf_damaged("its shape");
    }
    return NULL;
}

kiln_value *kiln_tf_emit_tensor(kiln_builder *b, kiln_bytes proto, bool is_mapped) {
    kiln_view view = {0};
    kiln_error *error = read_header(proto, &view);
    if (error) return kiln_builder_fail(b, error);
    kiln_bytes content = kiln_pb_first(proto, CONTENT);
    if (content.size == 0) return emit_listed(b, proto, &view);
    if (content.size != kiln_view_size(&view)) {
        return kiln_builder_fail(
            b, kiln_errorf(KILN_INVALID_MODEL, "its value has %zu bytes, but %s%s takes %zu",
                           content.size, kiln_dtype_name(view.dtype),
                           kiln_shape_label(&view.shape).text, kiln_view_size(&view)));
    }
    view.data = (void *)content.data;
    return kiln_tf_emit_stored(b, &view, is_mapped);
}
