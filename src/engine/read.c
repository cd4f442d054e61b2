/* Opening an engine file: checking it, and building its graph over the weights where they lie. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/crc32c.h"
#include "base/serial.h"
#include "engine/file.h"
#include "engine/graph_codec.h"
#include "engine/layout.h"
#include "ir/constant.h"

#define WAY_OUT "; copy it again, or build it again"

static kiln_error *damaged(const char *part) {
    return kiln_errorf(KILN_INVALID_ENGINE, "the engine's %s is damaged" WAY_OUT, part);
}

static kiln_error *damaged_weights(void) {
    return kiln_errorf(KILN_INVALID_ENGINE, "the engine's weights are damaged" WAY_OUT);
}

static kiln_error *too_new(const char *part, unsigned version) {
    return kiln_errorf(KILN_INVALID_ENGINE,
                       "the engine's %s (version %u) is from a later Kiln; upgrade Kiln, or build "
                       "the engine again",
                       part, version);
}

kiln_error *kiln_refuse_tensorrt_engine(kiln_bytes file) {
    uint32_t preface = 0; /* Ultralytics puts a length and that much JSON in front. */
    if (file.size > 4 && file.data[4] == '{') memcpy(&preface, file.data, sizeof preface);
    size_t start = preface ? sizeof preface + preface : 0;
    if (file.size < start + 4) return NULL;
    if (memcmp(file.data + start, "ptrt", 4) != 0 && memcmp(file.data + start, "ftrt", 4) != 0)
        return NULL;
    return kiln_errorf(KILN_INVALID_ENGINE,
                       "this is an NVIDIA TensorRT engine, which only TensorRT can read; build a "
                       "Kiln engine from the ONNX or TensorFlow model that it came from");
}

static const uint8_t magic[] = KILN_FILE_MAGIC;

bool kiln_engine_file_has_magic(kiln_bytes file) {
    enum { UNALTERED_BY_TEXT_TRANSFERS = 5 };
    return file.size >= UNALTERED_BY_TEXT_TRANSFERS &&
           !memcmp(file.data, magic, UNALTERED_BY_TEXT_TRANSFERS);
}

static kiln_error *read_prefix(kiln_bytes file, kiln_file_prefix *prefix) {
    if (!kiln_engine_file_has_magic(file)) {
        KILN_TRY(kiln_refuse_tensorrt_engine(file));
        return kiln_errorf(KILN_INVALID_ENGINE,
                           "this is %s; make one from a model with 'kiln build'",
                           file.size ? "not a Kiln engine" : "an empty file, not a Kiln engine");
    }
    if (file.size < sizeof *prefix) {
        return kiln_errorf(KILN_INVALID_ENGINE, "the engine is cut short" WAY_OUT);
    }
    memcpy(prefix, file.data, sizeof *prefix);
    if (memcmp(prefix->magic, magic, sizeof prefix->magic) != 0) {
        return kiln_errorf(KILN_INVALID_ENGINE,
                           "the engine's line ends were converted; copy it again in binary mode");
    }
    uint64_t directory_size = (uint64_t)prefix->section_count * sizeof(kiln_section_entry);
    bool has_directory = directory_size <= file.size - sizeof *prefix;
    kiln_file_prefix summed = *prefix;
    summed.crc = 0;
    uint32_t crc = kiln_crc32c(0, &summed, sizeof summed);
    if (has_directory &&
        kiln_crc32c(crc, file.data + sizeof *prefix, directory_size) != prefix->crc) {
        return damaged("directory");
    }
    if (prefix->file_size != file.size) {
        return kiln_errorf(KILN_INVALID_ENGINE,
                           "the engine %s: it has %zu bytes, but was written with %" PRIu64 WAY_OUT,
                           file.size < prefix->file_size ? "is cut short" : "has grown", file.size,
                           prefix->file_size);
    }
    if (!has_directory) return damaged("directory");
    return prefix->version > KILN_FILE_VERSION ? too_new("format", prefix->version) : NULL;
}

static kiln_section section_of(const kiln_section_entry *entry) {
    kiln_section section = 0;
    while (section < KILN_SECTION_COUNT &&
           memcmp(entry->tag, kiln_section_tag(section), sizeof entry->tag) != 0) {
        section++;
    }
    return section;
}

static const char *section_name(kiln_section section) {
    static const char *const names[] = {"target",           "table of weights", "graph",
                                        "cache of kernels", "recipe",           "store of weights",
                                        "extension"};
    return names[section];
}

/* Of sections with one tag, the first counts. */
static kiln_error *find_sections(kiln_bytes file, kiln_bytes *sections, uint32_t *out_weights_crc) {
    kiln_file_prefix prefix = {0};
    KILN_TRY(read_prefix(file, &prefix));
    for (size_t i = 0; i < prefix.section_count; i++) {
        kiln_section_entry entry;
        memcpy(&entry, file.data + sizeof prefix + i * sizeof entry, sizeof entry);
        kiln_section section = section_of(&entry);
        if (entry.offset > file.size || entry.size > file.size - entry.offset ||
            entry.offset % KILN_ALIGNMENT) {
            return damaged("directory");
        }
        if (section == KILN_SECTION_COUNT || entry.version > KILN_SECTION_VERSION) {
            if (!(entry.flags & KILN_SECTION_REQUIRED)) continue;
            return too_new(section_name(section), entry.version);
        }
        if (sections[section].data) continue;
        sections[section] = (kiln_bytes){file.data + entry.offset, entry.size};
        if (section == KILN_SECTION_WEIGHTS) {
            *out_weights_crc = entry.crc;
        } else if (section != KILN_SECTION_RECIPE &&
                   kiln_crc32c(0, sections[section].data, entry.size) != entry.crc) {
            return damaged(section_name(section));
        }
    }
    return sections[KILN_SECTION_WEIGHTS].data ? NULL : damaged("directory");
}

static kiln_error *read_target(kiln_bytes in, kiln_engine_contents *out) {
    kiln_bytes writer_version, backend;
    uint64_t precision;
    if (!kiln_read_bytes(&in, &writer_version) || !kiln_read_bytes(&in, &backend) ||
        !kiln_read_varint(&in, &precision) || !kiln_read_varint(&in, &out->workspace)) {
        return damaged(section_name(KILN_SECTION_TARGET));
    }
    if (precision > KILN_PRECISION_INT8) return too_new("precision", KILN_SECTION_VERSION);
    out->precision = (kiln_precision)precision;
    out->backend = kiln_arena_string(&out->graph->arena, (const char *)backend.data, backend.size);
    return out->backend ? NULL : kiln_out_of_memory();
}

static kiln_error *read_graph(kiln_bytes table, kiln_bytes graph_bytes, kiln_engine_contents *out) {
    uint64_t small_crc, count, offset, size;
    if (!kiln_read_varint(&table, &small_crc) || !kiln_read_varint(&table, &count) ||
        count > table.size) {
        return damaged(section_name(KILN_SECTION_TABLE));
    }
    kiln_weight **weights = KILN_NEW(&out->graph->arena, kiln_weight *, count);
    if (!weights) return kiln_out_of_memory();
    uint32_t crc = 0;
    for (size_t i = 0; i < count; i++) {
        if (!kiln_read_varint(&table, &offset) || !kiln_read_varint(&table, &size) ||
            offset % KILN_ALIGNMENT || offset > out->weights.size ||
            size > out->weights.size - offset) {
            return damaged(section_name(KILN_SECTION_TABLE));
        }
        kiln_bytes bytes = {out->weights.data + offset, size};
        if (size <= KILN_LARGEST_SMALL_WEIGHT) crc = kiln_crc32c(crc, bytes.data, size);
        weights[i] = kiln_graph_add_stored_weight(out->graph, bytes);
        if (!weights[i]) return kiln_out_of_memory();
    }
    if (crc != small_crc) return damaged_weights();
    return kiln_error_note(kiln_graph_decode(graph_bytes, weights, count, out->graph),
                           "cannot read the engine's graph");
}

kiln_error *kiln_engine_file_read(kiln_bytes file, kiln_engine_contents *out) {
    *out = (kiln_engine_contents){0};
    kiln_bytes sections[KILN_SECTION_COUNT] = {0};
    KILN_TRY(find_sections(file, sections, &out->weights_crc));
    out->weights = sections[KILN_SECTION_WEIGHTS];
    out->recipe = sections[KILN_SECTION_RECIPE];
    out->cache = sections[KILN_SECTION_CACHE];
    KILN_TRY(kiln_graph_create(&out->graph));
    KILN_TRY(read_target(sections[KILN_SECTION_TARGET], out));
    return read_graph(sections[KILN_SECTION_TABLE], sections[KILN_SECTION_GRAPH], out);
}

kiln_error *kiln_engine_file_check_weights(const kiln_engine_contents *contents) {
    uint32_t crc = kiln_crc32c(0, contents->weights.data, contents->weights.size);
    return crc == contents->weights_crc ? NULL : damaged_weights();
}
