/* Writing an engine file. The weights go to it straight from where the graph has them. */
#include <string.h>

#include "base/crc32c.h"
#include "base/file.h"
#include "base/integer.h"
#include "base/serial.h"
#include "engine/file.h"
#include "engine/graph_codec.h"
#include "engine/layout.h"
#include "kiln/kiln.h"

enum { PAGE = 4096 };
_Static_assert(8 * KILN_SMALL_COUNT <= KILN_LARGEST_SMALL_WEIGHT, "opening reads small tensors");

typedef struct draft {
    kiln_arena arena;
    struct {
        kiln_file_prefix prefix;
        kiln_section_entry entries[KILN_SECTION_COUNT];
    } head;
    kiln_text target, table, graph;
    KILN_VEC(const kiln_weight *) weights;
    KILN_VEC(kiln_bytes) parts;
    size_t size;
} draft;

static kiln_error *append(draft *d, const void *data, size_t size) {
    if (size) KILN_TRY_PUSH(&d->arena, &d->parts, (kiln_bytes){data, size});
    d->size += size;
    return NULL;
}

static kiln_error *pad_to(draft *d, size_t alignment) {
    static const uint8_t zeroes[PAGE];
    return append(d, zeroes, kiln_round_up(d->size, alignment) - d->size);
}

/* Adds the weights on one side of KILN_LARGEST_SMALL_WEIGHT, in the order of their first use. */
static kiln_error *list_weights(draft *d, const kiln_graph *graph, bool small, uint32_t *numbers) {
    for (const kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        for (int i = 0; i < node->input_count; i++) {
            const kiln_weight *weight = node->inputs[i] ? node->inputs[i]->weight : NULL;
            if (!weight || (weight->size <= KILN_LARGEST_SMALL_WEIGHT) != small) continue;
            uint32_t number = numbers[weight->id];
            if (number < d->weights.count && d->weights.at[number] == weight) continue;
            numbers[weight->id] = (uint32_t)d->weights.count;
            KILN_TRY_PUSH(&d->arena, &d->weights, weight);
        }
    }
    return NULL;
}

static kiln_error *encode_sections(draft *d, const kiln_engine_contents *contents) {
    uint32_t *numbers = KILN_NEW(&d->arena, uint32_t, contents->graph->weight_count);
    if (!numbers) return kiln_out_of_memory();
    KILN_TRY(list_weights(d, contents->graph, true, numbers));
    uint32_t crc = 0;
    for (size_t i = 0; i < d->weights.count; i++) {
        crc = kiln_crc32c(crc, d->weights.at[i]->data, d->weights.at[i]->size);
    }
    kiln_write_varint(&d->table, crc);
    KILN_TRY(list_weights(d, contents->graph, false, numbers));
    kiln_write_varint(&d->table, d->weights.count);
    size_t offset = 0;
    for (size_t i = 0; i < d->weights.count; i++) {
        kiln_write_varint(&d->table, offset);
        kiln_write_varint(&d->table, d->weights.at[i]->size);
        offset = kiln_round_up(offset + d->weights.at[i]->size, KILN_ALIGNMENT);
    }
    kiln_write_string(&d->target, KILN_VERSION);
    kiln_write_string(&d->target, contents->backend);
    kiln_write_varint(&d->target, contents->precision);
    kiln_write_varint(&d->target, contents->workspace);
    if (d->table.failed || d->target.failed) return kiln_out_of_memory();
    return kiln_graph_encode(contents->graph, numbers, &d->graph);
}

static kiln_error *append_body(draft *d, kiln_section section,
                               const kiln_engine_contents *contents) {
    switch (section) {
    case KILN_SECTION_TARGET: return append(d, d->target.data, d->target.size);
    case KILN_SECTION_TABLE: return append(d, d->table.data, d->table.size);
    case KILN_SECTION_GRAPH: return append(d, d->graph.data, d->graph.size);
    case KILN_SECTION_CACHE: return append(d, contents->cache.data, contents->cache.size);
    case KILN_SECTION_RECIPE: return append(d, contents->recipe.data, contents->recipe.size);
    default: break;
    }
    for (size_t i = 0; i < d->weights.count; i++) {
        KILN_TRY(append(d, d->weights.at[i]->data, d->weights.at[i]->size));
        KILN_TRY(pad_to(d, KILN_ALIGNMENT));
    }
    return NULL;
}

static kiln_error *lay_out(draft *d, const kiln_engine_contents *contents, bool needs_checksums) {
    KILN_TRY(encode_sections(d, contents));
    KILN_TRY(append(d, &d->head, sizeof d->head));
    for (kiln_section section = 0; section < KILN_SECTION_COUNT; section++) {
        KILN_TRY(pad_to(d, section == KILN_SECTION_WEIGHTS ? PAGE : KILN_ALIGNMENT));
        kiln_section_entry *entry = &d->head.entries[section];
        memcpy(entry->tag, kiln_section_tag(section), sizeof entry->tag);
        entry->version = KILN_SECTION_VERSION;
        entry->flags = section == KILN_SECTION_CACHE || section == KILN_SECTION_RECIPE
                           ? 0
                           : KILN_SECTION_REQUIRED;
        entry->offset = d->size;
        size_t first_part = d->parts.count;
        KILN_TRY(append_body(d, section, contents));
        entry->size = d->size - entry->offset;
        for (size_t i = first_part; needs_checksums && i < d->parts.count; i++) {
            entry->crc = kiln_crc32c(entry->crc, d->parts.at[i].data, d->parts.at[i].size);
        }
    }
    d->head.prefix =
        (kiln_file_prefix){KILN_FILE_MAGIC, KILN_FILE_VERSION, KILN_SECTION_COUNT, d->size};
    d->head.prefix.crc = kiln_crc32c(0, &d->head, sizeof d->head);
    return NULL;
}

static void free_draft(draft *d) {
    kiln_text_free(&d->target);
    kiln_text_free(&d->table);
    kiln_text_free(&d->graph);
    kiln_arena_free(&d->arena);
}

kiln_error *kiln_engine_file_write(const kiln_engine_contents *contents, const char *path,
                                   uint64_t *out_size) {
    draft d = {0};
    kiln_error *error = lay_out(&d, contents, path != NULL);
    if (!error && path) error = kiln_file_write(path, d.parts.at, d.parts.count);
    if (out_size) *out_size = d.size;
    free_draft(&d);
    return error;
}

kiln_error *kiln_engine_file_copy(const kiln_engine_contents *contents, char *buffer) {
    draft d = {0};
    kiln_error *error = lay_out(&d, contents, true);
    for (size_t i = 0; !error && i < d.parts.count; i++) {
        buffer = mempcpy(buffer, d.parts.at[i].data, d.parts.at[i].size);
    }
    free_draft(&d);
    return error;
}
