/* An engine file, through opening, description, refit and run. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "../c/check.h"
#include "base/integer.h"
#include "case.h"
#include "engine/layout.h"

/* Fields 1 to KILN_SECTION_COUNT are the sections. HEAD_CHANGE flips bits of the file's start. */
enum { SEED = KILN_SECTION_COUNT + 1, MODE, HEAD_CHANGE };
/* The lowest two bits of MODE are the kiln_description. */
enum { DESCRIBES = 4, REFITS = 8, ON_GPU = 16, OTHER_KERNELS = 32 };

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    setenv("KILN_CACHE_DIR", "", 1);
    setenv("KILN_NVRTC", STAND_IN_BUILD "/nvrtc/libnvrtc.so.13", 1);
    CHECK(dlopen(STAND_IN_BUILD "/driver/libcuda.so.1", RTLD_NOW));
    return 0;
}

static kiln_bytes assemble(fuzz_case *c) {
    struct {
        kiln_file_prefix prefix;
        kiln_section_entry entries[KILN_SECTION_COUNT];
    } head = {{KILN_FILE_MAGIC, KILN_FILE_VERSION, KILN_SECTION_COUNT, sizeof head}};
    for (kiln_section section = 0; section < KILN_SECTION_COUNT; section++) {
        kiln_section_entry *entry = &head.entries[section];
        *entry =
            (kiln_section_entry){.version = KILN_SECTION_VERSION,
                                 .offset = kiln_round_up(head.prefix.file_size, KILN_ALIGNMENT),
                                 .size = case_field(c, section + 1).bytes.size};
        memcpy(entry->tag, kiln_section_tag(section), sizeof entry->tag);
        head.prefix.file_size = entry->offset + entry->size;
    }
    uint8_t *file = kiln_arena_array(&c->arena, head.prefix.file_size, 1);
    CHECK(file);
    memcpy(file, &head, sizeof head);
    for (kiln_section section = 0; section < KILN_SECTION_COUNT; section++) {
        kiln_bytes bytes = case_field(c, section + 1).bytes;
        if (bytes.size) memcpy(file + head.entries[section].offset, bytes.data, bytes.size);
    }
    kiln_bytes change = case_field(c, HEAD_CHANGE).bytes;
    for (size_t i = 0; i < change.size && i < sizeof head; i++) file[i] ^= change.data[i];
    return (kiln_bytes){file, head.prefix.file_size};
}

static void use(kiln_engine *engine, uint64_t mode, uint64_t seed) {
    char *text = NULL;
    if (mode & DESCRIBES) succeeds(kiln_engine_describe(engine, mode & 3, &text));
    kiln_description_free(text);
    /* GPU code is trusted like a program, so that only its container is tried. */
    if (mode & ON_GPU) return;
    kiln_engine *refitted = NULL;
    if (mode & REFITS) succeeds(kiln_engine_refit(engine, NULL, 0, &refitted));
    run_engine(refitted ? refitted : engine, seed);
    kiln_engine_release(refitted);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_case c = {{data, size}};
    kiln_bytes file = assemble(&c);
    uint64_t mode = case_field(&c, MODE).bits;
    /* Any other engine would be compiled for the stand-in GPU, which takes seconds. */
    kiln_bytes target = case_field(&c, KILN_SECTION_TARGET + 1).bytes;
    if (!target.size || !memmem(target.data, target.size, "\4cuda", 5)) mode &= ~(uint64_t)ON_GPU;
    kiln_engine_options options = {sizeof options, mode & ON_GPU ? "cuda" : "cpu", .threads = 1};
    if (mode & OTHER_KERNELS) options.kernels = mode & ON_GPU ? "generic" : "scalar";
    kiln_engine *engine;
    if (succeeds(kiln_engine_open_memory(file.data, file.size, &options, &engine)))
        use(engine, mode, case_field(&c, SEED).bits);
    kiln_engine_release(engine);
    kiln_arena_free(&c.arena);
    return 0;
}
