/* Decoding ONNX tensors into constants. */
#ifndef KILN_IMPORT_ONNX_TENSOR_H
#define KILN_IMPORT_ONNX_TENSOR_H

#include "import/request.h"

/* One of ONNX's element types. Those that Kiln lacks may still be read from constants, widened. */
typedef struct kiln_onnx_element {
    const char *name;
    kiln_dtype dtype; /* What holds it. KILN_DTYPE_NONE if nothing does. */
    int bits;
    /* For the floats under 16 bits. */
    int mantissa_bits, exponent_bias;
    enum { KILN_ONNX_FINITE, KILN_ONNX_IEEE, KILN_ONNX_NAN_ONES, KILN_ONNX_NAN_ZERO } specials;
} kiln_onnx_element;

/* Never NULL: an unknown code gives an element with no dtype. */
const kiln_onnx_element *kiln_onnx_element_of(int64_t code);
/* Fails, naming the type, unless Kiln has exactly that one. */
KILN_MUST_USE kiln_error *kiln_onnx_dtype(int64_t code, kiln_dtype *out_dtype);

typedef struct kiln_onnx_tensor_reader {
    kiln_arena *arena;
    kiln_graph *graph;
    kiln_import_request *request;
    kiln_map by_location, by_path; /* The kiln_data_files that are mapped already. */
} kiln_onnx_tensor_reader;

/* From a TensorProto or a SparseTensorProto. The constant may borrow `message`'s bytes. */
KILN_MUST_USE kiln_error *kiln_onnx_read_tensor(kiln_onnx_tensor_reader *reader, kiln_bytes message,
                                                bool is_sparse, kiln_value **out_value);
/* A TensorProto's data type; 0 if it has none. */
int64_t kiln_onnx_tensor_type(kiln_bytes message);
/* The `size` bytes that a TensorProto keeps in another file, which must be in the model's folder.
 */
KILN_MUST_USE kiln_error *kiln_onnx_external_data(kiln_onnx_tensor_reader *reader,
                                                  kiln_bytes message, size_t size,
                                                  kiln_bytes *out_bytes);

#endif
