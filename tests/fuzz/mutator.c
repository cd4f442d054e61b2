/* Changes one field of a case, at any depth, and keeps the lengths around it right. It needs no
 * schema: bytes that parse as a message are taken for one. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/protobuf.h"
#include "base/serial.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

enum { PLACES = 2048, SPARES = 128, LARGEST_SPARE = 512, DEEPEST = 24 };

/* Fields of earlier cases, by the field numbers that lead to the message that held them. They give
 * a node another operator, attribute or input that is valid somewhere. */
static kiln_text spares[PLACES][SPARES];
static unsigned state;

static size_t below(size_t bound) {
    return (size_t)rand_r(&state) % bound;
}

static int64_t odd_number(int64_t old) {
    static const int powers[] = {7, 8, 15, 16, 24, 30, 31, 32, 40, 45, 46, 53, 61, 62, 63};
    uint64_t power = (uint64_t)1 << powers[below(KILN_COUNT_OF(powers))];
    switch (below(7)) {
    case 0: return (int64_t)((uint64_t)old + below(5) - 2);
    case 1: return (int64_t)(power - below(2));
    case 2: return (int64_t)(below(2) - power);
    case 3: return (int64_t)below(70);
    case 4: return -(int64_t)below(6);
    default: return (int64_t)below(5);
    }
}

static void put(kiln_text *out, kiln_bytes bytes, size_t begin, size_t end) {
    kiln_text_append(out, bytes.data + begin, end - begin);
}

static bool is_digit(uint8_t c) {
    return c >= '0' && c <= '9';
}

/* Each of these appends `old`, which is not empty, with one number changed. */
static void change_decimal(kiln_bytes old, kiln_text *out) {
    size_t begin = below(old.size);
    while (begin < old.size && !is_digit(old.data[begin])) begin++;
    size_t end = begin;
    while (end < old.size && is_digit(old.data[end])) end++;
    put(out, old, 0, begin);
    kiln_text_printf(out, "%" PRId64, odd_number(1));
    put(out, old, end, old.size);
}

static void change_varint(kiln_bytes old, kiln_text *out) {
    size_t begin = below(old.size);
    kiln_bytes rest = {old.data + begin, old.size - begin};
    uint64_t value = 0;
    if (below(8)) kiln_read_varint(&rest, &value);
    put(out, old, 0, begin);
    if (below(2)) {
        kiln_write_signed(out, odd_number((int64_t)(value / 2)));
    } else {
        kiln_write_varint(out, (uint64_t)odd_number((int64_t)value));
    }
    put(out, rest, 0, rest.size);
}

static void change_element(kiln_bytes old, kiln_text *out) {
    static const uint32_t floats[] = {0x7fc00000, 0x7f800000, 0xff800000, 0x7f7fffff,
                                      0xbf800000, 0x3f000000, 0x501502f9, 0x0d000000};
    size_t width = old.size % 8 || below(2) ? 4 : 8, begin = below(old.size / width) * width;
    int64_t value = 0;
    memcpy(&value, old.data + begin, width);
    value = width == 4 && below(2) ? floats[below(KILN_COUNT_OF(floats))] : odd_number(value);
    put(out, old, 0, begin);
    kiln_text_append(out, &value, width);
    put(out, old, begin + width, old.size);
}

static void change_bytes(kiln_bytes old, kiln_text *out) {
    size_t choice = old.size ? below(6) : 0;
    if (choice == 1) {
        change_decimal(old, out);
    } else if (choice > 3 && old.size % 4 == 0) {
        change_element(old, out);
    } else if (choice > 1) {
        change_varint(old, out);
    } else {
        static const char room[64];
        put(out, old, 0, old.size);
        kiln_text_append(out, room, sizeof room);
        out->size = LLVMFuzzerMutate((uint8_t *)out->data, old.size, out->size);
    }
}

/* 0 if it is no message. */
static size_t count_fields(kiln_bytes message) {
    kiln_pb_cursor cursor = {message};
    size_t count = 0;
    for (kiln_pb_field field; kiln_pb_next(&cursor, &field);) count++;
    return cursor.damaged ? 0 : count;
}

typedef struct span {
    kiln_pb_field field;
    size_t begin, end;
} span;

static span field_at(kiln_bytes message, size_t index) {
    kiln_pb_cursor cursor = {message};
    span found = {0};
    for (size_t i = 0; i <= index; i++) {
        found.begin = found.end;
        kiln_pb_next(&cursor, &found.field);
        found.end = message.size - cursor.rest.size;
    }
    return found;
}

/* Long fields hold most of the structure, so they often get a second chance. */
static span choose_field(kiln_bytes message, size_t count, int depth) {
    span best = field_at(message, below(count));
    for (size_t tries = depth < 2 && below(8) ? 12 : below(2); tries; tries--) {
        span other = field_at(message, below(count));
        if (other.end - other.begin > best.end - best.begin) best = other;
    }
    return best;
}

/* With a `number`, one that has it. NULL if none turns up. */
static const kiln_text *find_spare(size_t place, uint32_t number) {
    for (int tries = 0; tries < 32; tries++) {
        const kiln_text *spare = &spares[place][below(SPARES)];
        kiln_bytes bytes = {(const uint8_t *)spare->data, spare->size};
        if (spare->size && (!number || field_at(bytes, 0).field.number == number)) return spare;
    }
    return NULL;
}

static void change_message(kiln_bytes message, size_t place, int depth, kiln_text *out);

static void change_value(const kiln_pb_field *field, size_t place, int depth, kiln_text *out) {
    kiln_write_varint(out, (uint64_t)field->number << 3 | field->wire);
    if (field->wire == KILN_PB_VARINT) {
        kiln_write_varint(out, (uint64_t)odd_number((int64_t)field->bits));
    } else if (field->wire != KILN_PB_BYTES) {
        change_element(field->bytes, out);
    } else {
        kiln_text inner = {0};
        change_message(field->bytes, (place * 131 + field->number) % PLACES, depth + 1, &inner);
        kiln_write_bytes(out, inner.data, inner.size);
        kiln_text_free(&inner);
    }
}

static void change_message(kiln_bytes message, size_t place, int depth, kiln_text *out) {
    size_t count = depth < DEEPEST ? count_fields(message) : 0;
    if (!count || !below(50)) {
        change_bytes(message, out);
        return;
    }
    span chosen = choose_field(message, count, depth), other = field_at(message, below(count));
    if (other.end - other.begin <= LARGEST_SPARE) {
        kiln_text *kept = &spares[place][below(SPARES)];
        kept->size = 0;
        put(kept, message, other.begin, other.end);
    }
    const kiln_bytes payload = chosen.field.bytes;
    bool is_bytes = chosen.field.wire == KILN_PB_BYTES;
    bool is_name = is_bytes && payload.size < 48 && !count_fields(payload);
    size_t choice = below(is_name ? 7 : depth < 2 ? 60 : is_bytes ? 22 : 14);
    const kiln_text *spare = find_spare(place, choice == 3 ? 0 : chosen.field.number);
    put(out, message, 0, chosen.begin);
    if (choice == 0) {
        /* It is dropped. */
    } else if (choice == 1 || (choice <= 3 && !spare)) {
        put(out, message, other.begin, other.end);
        put(out, message, chosen.begin, chosen.end);
    } else if (choice <= 3 || (is_name && choice == 4 && spare)) {
        kiln_text_append(out, spare->data, spare->size);
        if (choice == 3) put(out, message, chosen.begin, chosen.end);
    } else {
        change_value(&chosen.field, place, depth, out);
    }
    put(out, message, chosen.end, message.size);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    state = seed;
    kiln_text changed = {0};
    change_message((kiln_bytes){data, size}, 0, 0, &changed);
    if (changed.size && changed.size <= max_size) memcpy(data, changed.data, size = changed.size);
    kiln_text_free(&changed);
    return size;
}
