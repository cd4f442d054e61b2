#include "import/tf/bundle.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/integer.h"
#include "base/serial.h"
#include "import/tf/proto.h"
#include "import/tf/table.h"
#include "ops/emit.h"

enum { MAX_SHARDS = 99999 };
enum { HEADER_SHARDS = 1, HEADER_BIG_ENDIAN = 2 };
enum { DTYPE = 1, SHAPE = 2, SHARD = 3, OFFSET = 4, SIZE = 5, CHECKSUM = 6, SLICES = 7 };
enum { SLICE_EXTENT = 1, EXTENT_START = 1, EXTENT_LENGTH = 2 };

kiln_error *kiln_tf_bundle_open(kiln_arena *arena, kiln_graph *graph, const char *prefix,
                                kiln_tf_bundle *out) {
    *out = (kiln_tf_bundle){arena, graph, prefix};
    const char *path = kiln_arena_printf(arena, "%s.index", prefix);
    if (!path) return kiln_out_of_memory();
    if (access(path, F_OK) != 0 && access(prefix, F_OK) == 0) {
        return kiln_errorf(KILN_UNSUPPORTED,
                           "'%s' is a checkpoint in the format from before TensorFlow 1.0; restore "
                           "it and save it again with tf.compat.v1.train.Saver",
                           prefix);
    }
    kiln_bytes file;
    KILN_TRY(kiln_graph_map_file(graph, path, &file));
    KILN_TRY_NOTE(kiln_tf_table_read(arena, file, &out->entries), "%s", path);
    const kiln_bytes *header = kiln_map_get(&out->entries, "", 0);
    uint64_t count = header ? kiln_pb_scalar(*header, HEADER_SHARDS) : 0;
    if (!count || count > MAX_SHARDS) return kiln_error_note(kiln_tf_damaged("it"), "%s", path);
    if (kiln_pb_scalar(*header, HEADER_BIG_ENDIAN)) {
        return kiln_errorf(KILN_UNSUPPORTED, "%s: big-endian checkpoints are not supported", path);
    }
    out->shard_count = count;
    out->shards = KILN_NEW(arena, kiln_data_file, count);
    return out->shards ? NULL : kiln_out_of_memory();
}

static kiln_error *read_type(kiln_bytes entry, kiln_view *out) {
    KILN_TRY(kiln_tf_dtype((int64_t)kiln_pb_scalar(entry, DTYPE), &out->dtype));
    KILN_TRY(kiln_tf_shape(kiln_pb_first(entry, SHAPE), &out->shape));
    return out->shape.rank >= 0 && kiln_shape_is_valid(&out->shape)
               ? NULL
               : kiln_tf_damaged("the checkpoint");
}

/* `mention` is the place in the index that asks for the entry. */
static kiln_error *read_stored(kiln_tf_bundle *bundle, kiln_bytes entry, kiln_bytes mention,
                               kiln_view *out) {
    KILN_TRY(read_type(entry, out));
    uint64_t shard = kiln_pb_scalar(entry, SHARD), size = kiln_pb_scalar(entry, SIZE);
    if (shard >= bundle->shard_count || size != kiln_view_size(out))
        return kiln_tf_damaged("the checkpoint");
    const char *path = kiln_arena_printf(bundle->arena, "%s.data-%05" PRIu64 "-of-%05" PRIu64,
                                         bundle->prefix, shard, bundle->shard_count);
    if (!path) return kiln_out_of_memory();
    kiln_data_file *home = &bundle->shards[shard];
    if (!home->bytes.data) KILN_TRY(kiln_graph_map_file(bundle->graph, path, &home->bytes));
    kiln_bytes file = home->bytes, skipped, bytes;
    if (!kiln_read_span(&file, kiln_pb_scalar(entry, OFFSET), &skipped) ||
        !kiln_read_span(&file, size, &bytes) ||
        !kiln_tf_checksum_matches(bytes, (uint32_t)kiln_pb_scalar(entry, CHECKSUM))) {
        return kiln_error_note(kiln_tf_damaged("it"), "%s", path);
    }
    out->data = (void *)bytes.data;
    return kiln_data_file_claim(bundle->arena, bundle->graph, home, (uintptr_t)mention.data, size);
}

/* A box within a tensor. A length of -1 is a whole axis. */
typedef struct extent {
    int64_t start[KILN_MAX_RANK], length[KILN_MAX_RANK];
} extent;

/* The order-preserving code for a number from -1 on: a unary length, then the bits. */
static void append_ordered(kiln_text *key, int64_t value) {
    int size = 1;
    while (value >= (int64_t)1 << (7 * size - 1)) size++;
    uint64_t bits = (uint64_t)value ^ ((((uint64_t)1 << size) - 1) << (7 * size));
    while (size-- > 0) kiln_text_append(key, &(uint8_t){(uint8_t)(bits >> (8 * size))}, 1);
}

static const kiln_bytes *find_part(const kiln_tf_bundle *bundle, const char *name, int rank,
                                   const extent *part) {
    kiln_text key = {0};
    kiln_text_append(&key, "", 1);
    kiln_text_puts(&key, name);
    kiln_text_append(&key, (const uint8_t[]){0, 1, 1, (uint8_t)rank}, 4);
    for (int i = 0; i < rank; i++) {
        append_ordered(&key, part->start[i]);
        append_ordered(&key, part->length[i]);
    }
    const kiln_bytes *entry =
        key.failed ? NULL : kiln_map_get(&bundle->entries, key.data, key.size);
    kiln_text_free(&key);
    return entry;
}

static bool read_extent(kiln_bytes slice, const kiln_shape *whole, extent *out,
                        kiln_shape *out_shape) {
    *out_shape = *whole;
    for (int i = 0; i < whole->rank; i++) {
        kiln_bytes axis = kiln_pb_nth(slice, SLICE_EXTENT, (size_t)i);
        int64_t start = out->start[i] = (int64_t)kiln_pb_scalar(axis, EXTENT_START);
        bool has_length = kiln_pb_first(axis, EXTENT_LENGTH).data;
        out->length[i] = has_length ? (int64_t)kiln_pb_scalar(axis, EXTENT_LENGTH) : -1;
        if (has_length) out_shape->dims[i] = out->length[i];
        if (start < 0 || out_shape->dims[i] < 0 || out_shape->dims[i] > whole->dims[i] - start)
            return false;
    }
    return whole->rank > 0;
}

static void copy_part(const kiln_view *part, const extent *place, const kiln_view *whole) {
    int rank = whole->shape.rank;
    size_t size = kiln_dtype_size(whole->dtype),
           row_size = size * (size_t)part->shape.dims[rank - 1];
    for (int64_t row = 0; row_size && row < kiln_shape_product(&part->shape, 0, rank - 1); row++) {
        int64_t at = place->start[rank - 1], rest = row;
        for (int i = rank - 2; i >= 0; rest /= part->shape.dims[i--]) {
            at += (place->start[i] + rest % part->shape.dims[i]) *
                  kiln_shape_product(&whole->shape, i + 1, rank);
        }
        memcpy((char *)whole->data + (size_t)at * size,
               (const char *)part->data + (size_t)row * row_size, row_size);
    }
}

/* Checks the parts of a partitioned variable, and copies them if `whole` has data. */
static kiln_error *gather_parts(kiln_tf_bundle *bundle, const char *name, kiln_bytes entry,
                                const kiln_view *whole) {
    kiln_pb_cursor cursor = {entry};
    kiln_bytes slice;
    int64_t missing = kiln_shape_count(&whole->shape);
    while (missing >= 0 && kiln_pb_seek(&cursor, SLICES, &slice)) {
        extent place = {0};
        kiln_shape shape;
        kiln_view part = {0};
        const kiln_bytes *stored = read_extent(slice, &whole->shape, &place, &shape)
                                       ? find_part(bundle, name, shape.rank, &place)
                                       : NULL;
        if (stored) KILN_TRY(read_stored(bundle, *stored, slice, &part));
        if (!stored || part.dtype != whole->dtype || !kiln_shape_equal(&part.shape, &shape)) {
            return kiln_tf_damaged("the checkpoint");
        }
        if (whole->data) copy_part(&part, &place, whole);
        kiln_file_evict((kiln_bytes){part.data, kiln_view_size(&part)});
        missing -= kiln_shape_count(&shape);
    }
    return missing ? kiln_tf_damaged("the checkpoint") : NULL;
}

static kiln_value *read_partitioned(kiln_tf_bundle *bundle, kiln_builder *b, const char *name,
                                    kiln_bytes entry) {
    kiln_view whole = {0};
    kiln_builder_fail(b, read_type(entry, &whole));
    if (!b->error) kiln_builder_fail(b, gather_parts(bundle, name, entry, &whole));
    if (b->error) return b->graph->placeholder;
    whole.data = kiln_aligned_alloc(kiln_view_size(&whole));
    if (!whole.data) return kiln_builder_fail(b, kiln_out_of_memory());
    memset(whole.data, 0, kiln_view_size(&whole));
    kiln_builder_fail(b, gather_parts(bundle, name, entry, &whole));
    return kiln_emit_constant(b, &whole, KILN_TAKE);
}

/* After the whole tensor's sizes, `slice` has "-" or "start,length" for each axis. */
static kiln_value *take_slice(kiln_builder *b, kiln_value *whole, const char *slice) {
    const char *at = strrchr(slice, ' ');
    for (int axis = 0; at; axis++, at = strchr(at + 1, ':')) {
        if (at[1] == '-') continue;
        char *comma;
        int64_t start = kiln_min(strtoll(at + 1, &comma, 10), KILN_MAX_ELEMENTS);
        int64_t length =
            *comma == ',' ? kiln_min(strtoll(comma + 1, NULL, 10), KILN_MAX_ELEMENTS) : -1;
        if (start < 0 || length < 0)
            return kiln_builder_fail(b, kiln_tf_damaged("the graph's saver"));
        whole = kiln_emit_slice(b, whole, axis, kiln_dim_of(start), kiln_dim_of(start + length));
    }
    return whole;
}

kiln_value *kiln_tf_bundle_read(kiln_tf_bundle *bundle, kiln_builder *b, const char *key,
                                const char *slice) {
    const kiln_bytes *entry = *key ? kiln_map_get(&bundle->entries, key, strlen(key)) : NULL;
    if (!entry) {
        return kiln_builder_fail(b, kiln_errorf(KILN_INVALID_MODEL,
                                                "the checkpoint '%s' has no tensor '%s'; "
                                                "does it belong to this graph?",
                                                bundle->prefix, key));
    }
    if (kiln_pb_first(*entry, SLICES).data)
        return take_slice(b, read_partitioned(bundle, b, key, *entry), slice);
    kiln_view view = {0};
    kiln_error *error = read_stored(bundle, *entry, *entry, &view);
    return error ? kiln_builder_fail(b, error)
                 : take_slice(b, kiln_tf_emit_stored(b, &view, true), slice);
}
