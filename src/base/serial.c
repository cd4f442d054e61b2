#include "base/serial.h"

#include <string.h>

enum { LONGEST_VARINT = 10 };

void kiln_write_varint(kiln_text *out, uint64_t value) {
    uint8_t bytes[LONGEST_VARINT];
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    kiln_text_append(out, bytes, size);
}

void kiln_write_signed(kiln_text *out, int64_t value) {
    kiln_write_varint(out, value < 0 ? ~((uint64_t)value << 1) : (uint64_t)value << 1);
}

void kiln_write_bytes(kiln_text *out, const void *data, size_t size) {
    kiln_write_varint(out, size);
    kiln_text_append(out, data, size);
}

void kiln_write_string(kiln_text *out, const char *string) {
    kiln_write_bytes(out, string, strlen(string));
}

bool kiln_read_span(kiln_bytes *in, uint64_t size, kiln_bytes *out) {
    if (size > in->size) return false;
    *out = (kiln_bytes){in->data, (size_t)size};
    if (size) *in = (kiln_bytes){in->data + size, in->size - (size_t)size};
    return true;
}

bool kiln_read_varint(kiln_bytes *in, uint64_t *out) {
    uint64_t value = 0;
    for (size_t i = 0; i < in->size && i < LONGEST_VARINT; i++) {
        value |= (uint64_t)(in->data[i] & 0x7f) << (7 * i);
        if (in->data[i] < 0x80) {
            *in = (kiln_bytes){in->data + i + 1, in->size - i - 1};
            *out = value;
            return true;
        }
    }
    return false;
}

bool kiln_read_signed(kiln_bytes *in, int64_t *out) {
    uint64_t value;
    if (!kiln_read_varint(in, &value)) return false;
    *out = (int64_t)(value & 1 ? ~(value >> 1) : value >> 1);
    return true;
}

bool kiln_read_bytes(kiln_bytes *in, kiln_bytes *out) {
    uint64_t size;
    return kiln_read_varint(in, &size) && kiln_read_span(in, size, out);
}
