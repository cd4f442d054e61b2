#include "import/onnx/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/protobuf.h"
#include "import/onnx/model.h"

/* Fields of TensorProto. */
enum { DIMS = 1, DATA_TYPE = 2, FLOAT_DATA = 4, INT32_DATA = 5, INT64_DATA = 7, RAW_DATA = 9 };
enum { DOUBLE_DATA = 10, UINT64_DATA = 11, DATA_LOCATION = 14 };

/* Indexed by TensorProto.DataType. */
static const kiln_onnx_element elements[] = {
    {"undefined"},
    {"float32", KILN_F32, 32},
    {"uint8", KILN_U8, 8},
    {"int8", KILN_I8, 8},
    {"uint16", KILN_U16, 16},
    {"int16", KILN_I16, 16},
    {"int32", KILN_I32, 32},
    {"int64", KILN_I64, 64},
    {"string"},
    {"bool", KILN_BOOL, 8},
    {"float16", KILN_F16, 16},
    {"float64", KILN_F64, 64},
    {"uint32", KILN_U32, 32},
    {"uint64", KILN_U64, 64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", KILN_BF16, 16},
    {"float8e4m3fn", KILN_F16, 8, 3, 7, KILN_ONNX_NAN_ONES},
    {"float8e4m3fnuz", KILN_F16, 8, 3, 8, KILN_ONNX_NAN_ZERO},
    {"float8e5m2", KILN_F16, 8, 2, 15, KILN_ONNX_IEEE},
    {"float8e5m2fnuz", KILN_F16, 8, 2, 16, KILN_ONNX_NAN_ZERO},
    {"uint4", KILN_U8, 4},
    {"int4", KILN_I8, 4},
    {"float4e2m1", KILN_F16, 4, 1, 1, KILN_ONNX_FINITE},
    {"float8e8m0"},
    {"uint2", KILN_U8, 2},
    {"int2", KILN_I8, 2},
    {"float6e2m3"},
    {"float6e3m2"},
};

const kiln_onnx_element *kiln_onnx_element_of(int64_t code) {
    return &elements[(uint64_t)code < KILN_COUNT_OF(elements) ? code : 0];
}

static bool is_widened(const kiln_onnx_element *element) {
    return (size_t)element->bits != 8 * kiln_dtype_size(element->dtype);
}

static kiln_error *unsupported_type(int64_t code) {
    return kiln_errorf(KILN_UNSUPPORTED, "Kiln has no %s tensors (ONNX element type %" PRId64 ")",
                       kiln_onnx_element_of(code)->name, code);
}

kiln_error *kiln_onnx_dtype(int64_t code, kiln_dtype *out_dtype) {
    const kiln_onnx_element *element = kiln_onnx_element_of(code);
    *out_dtype = element->dtype;
    return element->dtype && !is_widened(element) ? NULL : unsupported_type(code);
}

typedef struct header {
    int64_t type;
    kiln_shape shape;
    kiln_bytes raw;
    bool is_external;
} header;

static kiln_error *append_dims(kiln_bytes bytes, kiln_shape *shape) {
    kiln_pb_cursor cursor = {bytes};
    uint64_t size;
    while (kiln_pb_next_scalar(&cursor, KILN_PB_VARINT, &size)) {
        if (shape->rank == KILN_MAX_RANK) {
            return kiln_too_many_axes();
        }
        shape->dims[shape->rank++] = (int64_t)size;
    }
    if (cursor.damaged || !kiln_shape_is_valid(shape)) return kiln_onnx_damaged("a tensor's shape");
    return NULL;
}

static kiln_error *parse_header(kiln_bytes message, header *out) {
    *out = (header){0};
    kiln_pb_cursor cursor = {message};
    kiln_pb_field field;
    while (kiln_pb_next(&cursor, &field)) {
        if (field.number == DIMS) KILN_TRY(append_dims(field.bytes, &out->shape));
        if (field.number == DATA_TYPE) out->type = (int64_t)field.bits;
        if (field.number == RAW_DATA) out->raw = field.bytes;
        if (field.number == DATA_LOCATION) out->is_external = field.bits == 1;
    }
    return cursor.damaged ? kiln_onnx_damaged("a tensor") : NULL;
}

int64_t kiln_onnx_tensor_type(kiln_bytes message) {
    header h;
    kiln_error_free(parse_header(message, &h));
    return h.type;
}

static kiln_error *wrong_amount(const header *h) {
    return kiln_errorf(KILN_INVALID_MODEL, "its data does not have the size of %s%s",
                       kiln_onnx_element_of(h->type)->name, kiln_shape_label(&h->shape).text);
}

/* Writes a typed list, such as float_data, as the raw_data that it stands for. True if it fills
 * `size` bytes exactly. */
static bool decode_list(kiln_bytes message, size_t unit, uint8_t *out, size_t size) {
    kiln_pb_cursor cursor = {message};
    kiln_pb_field field;
    size_t filled = 0;
    while (kiln_pb_next(&cursor, &field)) {
        kiln_pb_wire wire;
        switch (field.number) {
        case FLOAT_DATA: wire = KILN_PB_FIXED32; break;
        case DOUBLE_DATA: wire = KILN_PB_FIXED64; break;
        case INT32_DATA:
        case INT64_DATA:
        case UINT64_DATA: wire = KILN_PB_VARINT; break;
        default: continue;
        }
        kiln_pb_cursor list = {field.bytes};
        for (uint64_t bits; kiln_pb_next_scalar(&list, wire, &bits); filled += unit) {
            if (filled == size) return false;
            memcpy(out + filled, &bits, unit);
        }
        if (list.damaged) return false;
    }
    return filled == size;
}

static double decode_small_float(const kiln_onnx_element *e, unsigned code) {
    unsigned sign_bit = 1U << (e->bits - 1), magnitude = code & (sign_bit - 1);
    unsigned one = 1U << e->mantissa_bits, mantissa = magnitude % one, exponent = magnitude / one;
    double sign = code & sign_bit ? -1 : 1;
    if (e->specials == KILN_ONNX_NAN_ZERO && code == sign_bit) return NAN;
    if (e->specials == KILN_ONNX_NAN_ONES && magnitude == sign_bit - 1) return NAN;
    if (e->specials == KILN_ONNX_IEEE && exponent == (sign_bit - 1) / one) {
        return mantissa ? NAN : sign * INFINITY;
    }
    int power = (int)(exponent ? exponent : 1) - e->exponent_bias - e->mantissa_bits;
    return sign * ldexp(exponent ? one + mantissa : mantissa, power);
}

/* For elements of at most a byte, the first of which is in the lowest bits. */
static void widen(const kiln_onnx_element *e, const uint8_t *packed, const kiln_view *out) {
    unsigned range = 1U << e->bits;
    for (int64_t i = 0, count = kiln_shape_count(&out->shape); i < count; i++) {
        unsigned code = (packed[i * e->bits / 8] >> (i * e->bits % 8)) % range;
        if (kiln_is_float(e->dtype)) {
            kiln_store_float(e->dtype, out->data, i, decode_small_float(e, code));
        } else {
            bool is_negative = kiln_is_signed_integer(e->dtype) && code >= range / 2;
            kiln_store_int(e->dtype, out->data, i, (int64_t)code - (is_negative ? range : 0));
        }
    }
}

static kiln_error *make_constant(kiln_graph *graph, const header *h, const uint8_t *data,
                                 kiln_ownership ownership, kiln_value **out_value) {
    const kiln_onnx_element *element = kiln_onnx_element_of(h->type);
    kiln_view view = {element->dtype, h->shape, (void *)data};
    if (is_widened(element) || element->dtype == KILN_BOOL) {
        view.data = kiln_aligned_alloc(kiln_view_size(&view));
        if (view.data) widen(element, data, &view);
        if (ownership == KILN_TAKE) free((void *)data);
        if (!view.data) return kiln_out_of_memory();
        ownership = KILN_TAKE;
    }
    return kiln_graph_constant(graph, &view, KILN_PACKING_PLAIN, ownership, out_value);
}

static kiln_error *read_dense(kiln_onnx_tensor_reader *reader, kiln_bytes message,
                              kiln_value **out_value) {
    header h;
    KILN_TRY(parse_header(message, &h));
    const kiln_onnx_element *element = kiln_onnx_element_of(h.type);
    if (!element->dtype) return unsupported_type(h.type);
    size_t size = ((size_t)kiln_shape_count(&h.shape) * (size_t)element->bits + 7) / 8;
    if (h.is_external) KILN_TRY(kiln_onnx_external_data(reader, message, size, &h.raw));
    if (h.raw.size) {
        if (h.raw.size != size) return wrong_amount(&h);
        return make_constant(reader->graph, &h, h.raw.data, KILN_BORROW, out_value);
    }
    size_t unit = ((size_t)element->bits + 7) / 8;
    if (size / unit > message.size) return wrong_amount(&h);
    uint8_t *data = kiln_aligned_alloc(size);
    if (!data) return kiln_out_of_memory();
    if (!decode_list(message, unit, data, size)) {
        free(data);
        return wrong_amount(&h);
    }
    return make_constant(reader->graph, &h, data, KILN_TAKE, out_value);
}

/* `indices` holds a row-major position for each value, or a row of coordinates. */
static bool scatter(const kiln_view *values, const kiln_view *indices, const kiln_view *dense) {
    kiln_shape axes = dense->shape;
    if (indices->shape.rank == 1) axes = (kiln_shape){1, {kiln_shape_count(&dense->shape)}};
    int64_t count = kiln_shape_count(&values->shape);
    if (kiln_shape_count(&indices->shape) != count * axes.rank) return false;
    size_t unit = kiln_dtype_size(dense->dtype);
    memset(dense->data, 0, kiln_view_size(dense));
    for (int64_t i = 0; i < count; i++) {
        int64_t position = 0;
        for (int axis = 0; axis < axes.rank; axis++) {
            int64_t index = kiln_load_int(indices->dtype, indices->data, i * axes.rank + axis);
            if (index < 0 || index >= axes.dims[axis]) return false;
            position = position * axes.dims[axis] + index;
        }
        memcpy((char *)dense->data + position * unit, (char *)values->data + i * unit, unit);
    }
    return true;
}

static kiln_error *read_sparse(kiln_onnx_tensor_reader *reader, kiln_bytes message,
                               kiln_value **out_value) {
    enum { VALUES = 1, INDICES = 2, SPARSE_DIMS = 3 };
    kiln_value *values = NULL, *indices = NULL;
    kiln_view dense = {0};
    kiln_pb_cursor cursor = {message};
    kiln_pb_field field;
    while (kiln_pb_next(&cursor, &field)) {
        if (field.number == VALUES) KILN_TRY(read_dense(reader, field.bytes, &values));
        if (field.number == INDICES) KILN_TRY(read_dense(reader, field.bytes, &indices));
        if (field.number == SPARSE_DIMS) KILN_TRY(append_dims(field.bytes, &dense.shape));
    }
    if (cursor.damaged || !values || !indices) return kiln_onnx_damaged("a sparse tensor");
    dense.dtype = values->type.dtype;
    KILN_TRY(kiln_graph_allocate_folded(reader->graph, &dense));
    kiln_view value_view = kiln_constant_view(values), index_view = kiln_constant_view(indices);
    if (!scatter(&value_view, &index_view, &dense)) {
        free(dense.data);
        return kiln_onnx_damaged("a sparse tensor's indices");
    }
    return kiln_graph_constant(reader->graph, &dense, KILN_PACKING_PLAIN, KILN_TAKE, out_value);
}

kiln_error *kiln_onnx_read_tensor(kiln_onnx_tensor_reader *reader, kiln_bytes message,
                                  bool is_sparse, kiln_value **out_value) {
    return (is_sparse ? read_sparse : read_dense)(reader, message, out_value);
}
