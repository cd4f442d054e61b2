#include "import/tf/table.h"

#include <string.h>

#include "base/crc32c.h"
#include "base/serial.h"
#include "import/tf/proto.h"

enum { FOOTER_SIZE = 48, BLOCK_TRAILER_SIZE = 5, MAX_KEY_SIZE = 4096 };

static uint32_t load_u32(const uint8_t *at) {
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

bool kiln_tf_checksum_matches(kiln_bytes bytes, uint32_t stored) {
    uint32_t crc = kiln_crc32c(0, bytes.data, bytes.size);
    return (crc >> 15 | crc << 17) + 0xa282ead8U == stored;
}

typedef struct block_cursor {
    kiln_bytes rest;
    uint8_t key[MAX_KEY_SIZE];
    size_t key_size;
    kiln_bytes value;
} block_cursor;

/* Opens the uncompressed block whose offset and size stand at the start of `handle`. */
static bool open_block(kiln_bytes file, kiln_bytes *handle, block_cursor *out) {
    uint64_t offset, size;
    kiln_bytes skipped, block, trailer;
    if (!kiln_read_varint(handle, &offset) || !kiln_read_varint(handle, &size) || size < 4 ||
        !kiln_read_span(&file, offset, &skipped) || !kiln_read_span(&file, size, &block) ||
        !kiln_read_span(&file, BLOCK_TRAILER_SIZE, &trailer) || trailer.data[0] != 0 ||
        !kiln_tf_checksum_matches((kiln_bytes){block.data, block.size + 1},
                                  load_u32(trailer.data + 1))) {
        return false;
    }
    uint64_t restarts_size = ((uint64_t)load_u32(block.data + size - 4) + 1) * 4;
    if (restarts_size > size) return false;
    out->rest = (kiln_bytes){block.data, size - restarts_size};
    out->key_size = 0;
    return true;
}

static bool next_entry(block_cursor *cursor) {
    uint64_t shared, added, value_size;
    kiln_bytes *in = &cursor->rest, ending;
    if (!kiln_read_varint(in, &shared) || !kiln_read_varint(in, &added) ||
        !kiln_read_varint(in, &value_size) || shared > cursor->key_size ||
        added > MAX_KEY_SIZE - shared || !kiln_read_span(in, added, &ending)) {
        return false;
    }
    memcpy(cursor->key + shared, ending.data, added);
    cursor->key_size = shared + added;
    return kiln_read_span(in, value_size, &cursor->value);
}

kiln_error *kiln_tf_table_read(kiln_arena *arena, kiln_bytes file, kiln_map *out) {
    static const uint8_t magic[] = {0x57, 0xfb, 0x80, 0x8b, 0x24, 0x75, 0x47, 0xdb};
    if (file.size < FOOTER_SIZE ||
        memcmp(file.data + file.size - sizeof magic, magic, sizeof magic) != 0) {
        return kiln_tf_damaged("it");
    }
    kiln_bytes footer = {file.data + file.size - FOOTER_SIZE, FOOTER_SIZE};
    block_cursor blocks, entries;
    /* The first handle is of a block that checkpoints leave empty. */
    if (!open_block(file, &footer, &entries) || !open_block(file, &footer, &blocks)) {
        return kiln_tf_damaged("it");
    }
    while (blocks.rest.size) {
        if (!next_entry(&blocks) || !open_block(file, &blocks.value, &entries))
            return kiln_tf_damaged("it");
        while (entries.rest.size) {
            if (!next_entry(&entries)) return kiln_tf_damaged("it");
            void *value = kiln_arena_copy(arena, &entries.value, sizeof entries.value);
            if (!value) return kiln_out_of_memory();
            KILN_TRY(kiln_map_put(arena, out, entries.key, entries.key_size, value));
        }
    }
    return NULL;
}
