/* A cursor over protobuf's wire format, with no limit on lengths and no allocation. */
#ifndef KILN_BASE_PROTOBUF_H
#define KILN_BASE_PROTOBUF_H

#include "base/text.h"

typedef enum kiln_pb_wire {
    KILN_PB_VARINT = 0,
    KILN_PB_FIXED64 = 1,
    KILN_PB_BYTES = 2,
    KILN_PB_FIXED32 = 5
} kiln_pb_wire;

typedef struct kiln_pb_field {
    uint32_t number;
    kiln_pb_wire wire;
    uint64_t bits;    /* A scalar's value; 0 for KILN_PB_BYTES. */
    kiln_bytes bytes; /* The payload, for every wire type. */
} kiln_pb_field;

typedef struct kiln_pb_cursor {
    kiln_bytes rest;
    bool damaged; /* Set when reading stopped at malformed or truncated bytes. */
} kiln_pb_cursor;

/* Reads the next field. False at the end, or with `damaged` set. */
bool kiln_pb_next(kiln_pb_cursor *cursor, kiln_pb_field *out_field);

/* Reads the next element of a repeated scalar whose elements have wire type `wire`. A cursor over
 * a field's `bytes` serves both the packed and the unpacked form. */
bool kiln_pb_next_scalar(kiln_pb_cursor *cursor, kiln_pb_wire wire, uint64_t *out_bits);

/* Advances to the next field with this number and gives its payload. */
bool kiln_pb_seek(kiln_pb_cursor *cursor, uint32_t number, kiln_bytes *out_bytes);
/* The payload of a field's occurrence number `index`. Its `data` is NULL if there is none. */
kiln_bytes kiln_pb_nth(kiln_bytes message, uint32_t number, size_t index);
kiln_bytes kiln_pb_first(kiln_bytes message, uint32_t number);
kiln_bytes kiln_pb_last(kiln_bytes message, uint32_t number);
/* A scalar field's bits, or 0. */
uint64_t kiln_pb_scalar(kiln_bytes message, uint32_t number);
/* True if the message's own fields are well formed. */
bool kiln_pb_is_whole(kiln_bytes message);

float kiln_pb_float(uint64_t bits);
double kiln_pb_double(uint64_t bits);

#endif
