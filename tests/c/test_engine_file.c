/* Engine files: they read back whole, and no damage gets past them. */
#include <unistd.h>

#include "base/crc32c.h"
#include "base/file.h"
#include "engine/layout.h"
#include "engines.h"

static const kiln_engine_options on_cpu = {sizeof on_cpu, "cpu", .threads = 1};

static kiln_engine *make_engine(void) {
    kiln_builder b = start_graph();
    float table[200];
    for (int i = 0; i < 200; i++) table[i] = (float)(i * i);
    b.name = "block/\"one\"";
    kiln_value *x = add_input(&b, "x", KILN_F32, (kiln_shape){1, {-1}});
    kiln_value *sums = kiln_emit_cast(&b, emit_running_sums(&b, emit_positives(&b, x)), KILN_I32);
    b.name = "block/two";
    kiln_value *squares =
        kiln_emit_constant(&b, &(kiln_view){KILN_F32, {1, {200}}, table}, KILN_COPY);
    kiln_value *y = kiln_emit_gather(&b, squares, sums, 0);
    CHECK_OK(kiln_graph_add_alias(b.graph, &b.graph->inputs.at[0], "x:0"));
    CHECK_OK(kiln_graph_add_metadata(b.graph, "labels", "cat,dog"));
    return finish_engine(&b, &y, 1);
}

/* Opens and runs the file. `out_is_right` tells whether it gave the original's result. */
/* Only a malformed graph can loop for ever. */
static double time_limit;

static kiln_error *try_file(const uint8_t *data, size_t size, bool *out_is_right) {
    kiln_engine *engine;
    KILN_TRY(kiln_engine_open_memory(data, size, &on_cpu, &engine));
    kiln_context *context = context_of(engine);
    kiln_tensor input = float_vector((float[]){2, -1, 3}, (int64_t[]){3});
    input.name = "x:0";
    kiln_run_options options = {sizeof options, .time_limit = time_limit};
    kiln_error *error = kiln_context_run(context, &options, &input, 1);
    *out_is_right = !error && output_is(context, 0, (float[]){4, 25}, 2);
    kiln_context_destroy(context);
    return error;
}

static void seal(uint8_t *data) {
    kiln_file_prefix *prefix = (kiln_file_prefix *)data;
    kiln_section_entry *entries = (kiln_section_entry *)(prefix + 1);
    for (int i = 0; i < KILN_SECTION_COUNT; i++) {
        entries[i].crc = kiln_crc32c(0, data + entries[i].offset, entries[i].size);
    }
    prefix->crc = 0;
    prefix->crc = kiln_crc32c(0, data, sizeof *prefix + KILN_SECTION_COUNT * sizeof *entries);
}

static void test_accidents_are_noticed(uint8_t *data, size_t size) {
    bool is_right;
    for (size_t at = 0; at < size; at++) {
        data[at] ^= 0x10;
        kiln_error *error = try_file(data, size, &is_right);
        CHECK(error ? kiln_error_status(error) == KILN_INVALID_ENGINE : is_right);
        kiln_error_free(error);
        data[at] ^= 0x10;
    }
    for (size_t cut = 5; cut < size; cut += 97)
        CHECK_FAILS(try_file(data, cut, &is_right), "cut short");
    CHECK_FAILS(try_file(data, 0, &is_right), "empty file");
    CHECK_FAILS(try_file(data + 1, size - 1, &is_right), "not a Kiln engine");
}

/* With its checksums made good, a changed graph may run or be refused, but must do no harm. */
static void test_malformed_graphs_are_harmless(uint8_t *data, size_t size) {
    const kiln_section_entry *entries = (kiln_section_entry *)(data + sizeof(kiln_file_prefix));
    const kiln_section_entry *graph = &entries[KILN_SECTION_GRAPH];
    const int changes[] = {1, -1, 2, 16, 128};
    size_t refused = 0;
    time_limit = 0.01;
    for (size_t at = entries[KILN_SECTION_TARGET].offset; at < graph->offset + graph->size; at++) {
        uint8_t original = data[at];
        for (size_t i = 0; i < KILN_COUNT_OF(changes); i++) {
            bool is_right;
            data[at] = (uint8_t)(original + changes[i]);
            seal(data);
            kiln_error *error = try_file(data, size, &is_right);
            refused += error != NULL;
            kiln_error_free(error);
        }
        data[at] = original;
    }
    seal(data);
    time_limit = 0;
    CHECK(refused > graph->size);
}

static void test_later_versions(uint8_t *data, size_t size) {
    kiln_section_entry *entries = (kiln_section_entry *)(data + sizeof(kiln_file_prefix));
    bool is_right = false;
    memcpy(entries[KILN_SECTION_CACHE].tag, "NEXT", 4);
    seal(data);
    CHECK_OK(try_file(data, size, &is_right));
    CHECK(is_right);
    entries[KILN_SECTION_CACHE].flags = KILN_SECTION_REQUIRED;
    seal(data);
    CHECK_FAILS(try_file(data, size, &is_right), "later Kiln");
}

/* Saves, and gives the file's bytes for the caller to free. */
static uint8_t *save(kiln_engine *engine, const char *path, size_t *out_size) {
    kiln_bytes file;
    CHECK_OK(kiln_engine_save(engine, path));
    kiln_engine_release(engine);
    CHECK(kiln_is_engine_file(path));
    CHECK_OK(kiln_file_map(path, &file));
    uint8_t *copy = kiln_aligned_alloc(file.size);
    CHECK(copy);
    memcpy(copy, file.data, file.size);
    *out_size = file.size;
    kiln_file_unmap(file);
    return copy;
}

int main(void) {
    CHECK(kiln_crc32c(0, "123456789", 9) == 0xe3069283);
    char path[] = "/tmp/kiln-test-XXXXXX";
    CHECK(!close(mkstemp(path)));
    size_t size, second_size;
    uint8_t *data = save(make_engine(), path, &size);

    kiln_engine *engine;
    CHECK_OK(kiln_engine_open(path, &on_cpu, &engine));
    CHECK(!strcmp(engine->contents.graph->metadata.at[0].value, "cat,dog"));
    CHECK(!strcmp(engine->contents.graph->main->last->previous->name, "block/two"));
    CHECK_FAILS(kiln_engine_save(engine, "/no/such/folder/x.engine"), "/no/such/folder/x.engine");
    uint8_t *second = save(engine, path, &second_size);
    CHECK(second_size == size && !memcmp(data, second, size));
    free(second);
    unlink(path);

    test_accidents_are_noticed(data, size);
    test_malformed_graphs_are_harmless(data, size);
    test_later_versions(data, size);
    free(data);
    return 0;
}
