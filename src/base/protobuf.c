#include "base/protobuf.h"

#include <string.h>

#include "base/serial.h"

static bool read_fixed(kiln_bytes *in, size_t size, uint64_t *out_bits) {
    kiln_bytes bytes;
    if (!kiln_read_span(in, size, &bytes)) return false;
    *out_bits = 0;
    memcpy(out_bits, bytes.data, size);
    return true;
}

static bool read_scalar(kiln_bytes *in, unsigned wire, uint64_t *out_bits) {
    switch (wire) {
    case KILN_PB_VARINT: return kiln_read_varint(in, out_bits);
    case KILN_PB_FIXED64: return read_fixed(in, 8, out_bits);
    case KILN_PB_FIXED32: return read_fixed(in, 4, out_bits);
    default: return false;
    }
}

static bool read_field(kiln_bytes *in, kiln_pb_field *field) {
    uint64_t key;
    if (!kiln_read_varint(in, &key) || key < 8 || key > UINT32_MAX) return false;
    *field = (kiln_pb_field){.number = (uint32_t)(key >> 3), .wire = (kiln_pb_wire)(key & 7)};
    if (field->wire == KILN_PB_BYTES) return kiln_read_bytes(in, &field->bytes);
    kiln_bytes before = *in;
    if (!read_scalar(in, field->wire, &field->bits)) return false;
    field->bytes = (kiln_bytes){before.data, before.size - in->size};
    return true;
}

bool kiln_pb_next(kiln_pb_cursor *cursor, kiln_pb_field *out_field) {
    if (cursor->damaged || !cursor->rest.size) return false;
    cursor->damaged = !read_field(&cursor->rest, out_field);
    return !cursor->damaged;
}

bool kiln_pb_next_scalar(kiln_pb_cursor *cursor, kiln_pb_wire wire, uint64_t *out_bits) {
    if (cursor->damaged || !cursor->rest.size) return false;
    cursor->damaged = !read_scalar(&cursor->rest, wire, out_bits);
    return !cursor->damaged;
}

bool kiln_pb_seek(kiln_pb_cursor *cursor, uint32_t number, kiln_bytes *out_bytes) {
    kiln_pb_field field;
    while (kiln_pb_next(cursor, &field)) {
        if (field.number != number) continue;
        *out_bytes = field.bytes;
        return true;
    }
    return false;
}

kiln_bytes kiln_pb_nth(kiln_bytes message, uint32_t number, size_t index) {
    kiln_pb_cursor cursor = {message};
    kiln_bytes bytes;
    while (kiln_pb_seek(&cursor, number, &bytes)) {
        if (index-- == 0) return bytes;
    }
    return (kiln_bytes){0};
}

kiln_bytes kiln_pb_first(kiln_bytes message, uint32_t number) {
    return kiln_pb_nth(message, number, 0);
}

kiln_bytes kiln_pb_last(kiln_bytes message, uint32_t number) {
    kiln_pb_cursor cursor = {message};
    kiln_bytes bytes = {0};
    while (kiln_pb_seek(&cursor, number, &bytes)) continue;
    return bytes;
}

uint64_t kiln_pb_scalar(kiln_bytes message, uint32_t number) {
    kiln_pb_cursor cursor = {message};
    for (kiln_pb_field field; kiln_pb_next(&cursor, &field);) {
        if (field.number == number) return field.bits;
    }
    return 0;
}

bool kiln_pb_is_whole(kiln_bytes message) {
    kiln_pb_cursor cursor = {message};
    kiln_pb_field field;
    while (kiln_pb_next(&cursor, &field)) continue;
    return !cursor.damaged;
}

float kiln_pb_float(uint64_t bits) {
    uint32_t low = (uint32_t)bits;
    float value;
    memcpy(&value, &low, sizeof value);
    return value;
}

double kiln_pb_double(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
