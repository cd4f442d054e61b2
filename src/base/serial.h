/* Variable-length integers and counted strings, as protobuf and engine files hold them. */
#ifndef KILN_BASE_SERIAL_H
#define KILN_BASE_SERIAL_H

#include "base/text.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Kiln reads little-endian files in place, so it needs a little-endian machine."
#endif

/* Seven bits a byte, lowest first. The signed form maps 0, -1, 1, -2... to 0, 1, 2, 3... first. */
void kiln_write_varint(kiln_text *out, uint64_t value);
void kiln_write_signed(kiln_text *out, int64_t value);
/* A length, then the bytes. */
void kiln_write_bytes(kiln_text *out, const void *data, size_t size);
void kiln_write_string(kiln_text *out, const char *string);

/* Each advances `in`, or returns false if it ends too soon or is malformed. */
bool kiln_read_varint(kiln_bytes *in, uint64_t *out);
bool kiln_read_signed(kiln_bytes *in, int64_t *out);
bool kiln_read_bytes(kiln_bytes *in, kiln_bytes *out);
/* Exactly `size` bytes, with no length before them. */
bool kiln_read_span(kiln_bytes *in, uint64_t size, kiln_bytes *out);

#endif
