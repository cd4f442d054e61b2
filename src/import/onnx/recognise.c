/* Telling an ONNX model from other protobuf messages. */
#include "base/protobuf.h"
#include "import/onnx/onnx.h"

enum { IR_VERSION = 1, MODEL_VERSION = 5, GRAPH = 7, LAST_COMMON_FIELD = 8 };
/* A SavedModel and a UFF file also start with a version, which is 1 in both. */
enum { FIRST_IR_VERSION = 2, PLAUSIBLE_IR_VERSIONS = 64 };

bool kiln_onnx_recognise(kiln_bytes bytes) {
    kiln_pb_cursor cursor = {bytes};
    kiln_pb_field field;
    uint64_t version = 0;
    bool has_graph = false;
    while (kiln_pb_next(&cursor, &field)) {
        if (field.number > LAST_COMMON_FIELD) continue;
        bool is_number = field.number == IR_VERSION || field.number == MODEL_VERSION;
        if (field.wire != (is_number ? KILN_PB_VARINT : KILN_PB_BYTES)) return false;
        if (field.number == IR_VERSION) version = field.bits;
        has_graph |= field.number == GRAPH;
    }
    if (has_graph && version > 0 && !cursor.damaged) return true;
    return version >= FIRST_IR_VERSION && version <= PLAUSIBLE_IR_VERSIONS;
}
