#include "cuda/cache.h"

#include <stdlib.h>
#include <string.h>

#include "base/serial.h"
#include "cuda/cover.h"
#include "cuda/embedded.h"
#include "kiln/kiln.h"

typedef struct cache_header {
    uint64_t architecture, family, nvrtc_version;
} cache_header;

static int compare_hashes(const void *a, const void *b) {
    uint64_t x = (*(kiln_cuda_kernel *const *)a)->hash, y = (*(kiln_cuda_kernel *const *)b)->hash;
    return (x > y) - (x < y);
}

static bool is_stored(const kiln_cuda_kernel *kernel) {
    return kernel->is_kept && !kernel->is_broken;
}

/* By hash, so that the bytes do not depend on which losing kernels were compiled. */
static void write_kernels(kiln_cuda_library *library, kiln_text *out) {
    kiln_cuda_kernel **kernels = library->kernels.at;
    if (kernels) qsort(kernels, library->kernels.count, sizeof(void *), compare_hashes);
    size_t count = 0;
    for (size_t i = 0; kernels && i < library->kernels.count; i++) count += is_stored(kernels[i]);
    kiln_write_varint(out, count);
    for (size_t i = 0; kernels && i < library->kernels.count; i++) {
        if (!is_stored(kernels[i])) continue;
        kiln_write_varint(out, kernels[i]->hash);
        for (int form = 0; form < KILN_CUDA_FORM_COUNT; form++) {
            kiln_write_bytes(out, kernels[i]->code[form].data, kernels[i]->code[form].size);
        }
    }
}

static void write_records(const kiln_cuda_tactics *tactics, kiln_text *out) {
    for (size_t position = 0; position < tactics->nodes.count; position++) {
        const kiln_cuda_node_tactics *known = &tactics->nodes.at[position];
        for (size_t i = 0; i < known->records.count; i++) {
            const kiln_cuda_record *record = &known->records.at[i];
            kiln_write_varint(out, position);
            kiln_write_varint(out, record->size);
            kiln_write_varint(out, (uint64_t)record->count);
            for (int t = 0; t < record->count; t++) kiln_write_varint(out, record->tactics[t]);
        }
    }
}

static kiln_error *save_locked(kiln_device *device, kiln_text *out) {
    if (device->may_compile) KILN_TRY(kiln_cuda_cover_nodes(device));
    device->may_compile = false;
    kiln_write_string(out, kiln_cuda_files_digest);
    kiln_write_string(out, KILN_VERSION);
    kiln_write_varint(out, (uint64_t)device->target.architecture);
    kiln_write_varint(out, device->target.family);
    kiln_write_varint(out, (uint64_t)device->library.nvrtc.version);
    write_kernels(&device->library, out);
    write_records(&device->tactics, out);
    return out->failed ? kiln_out_of_memory() : NULL;
}

kiln_error *kiln_cuda_save_cache(kiln_device *device, kiln_text *out) {
    pthread_mutex_lock(&device->lock);
    kiln_error *error = save_locked(device, out);
    pthread_mutex_unlock(&device->lock);
    return error;
}

static kiln_error *damaged(void) {
    return kiln_errorf(KILN_INVALID_ENGINE,
                       "the engine's GPU code is damaged; build it again, or open it with the "
                       "option that drops GPU code");
}

static bool read_expected(kiln_bytes *in, const char *expected) {
    kiln_bytes text;
    return kiln_read_bytes(in, &text) && text.size == strlen(expected) &&
           !memcmp(text.data, expected, text.size);
}

/* A version with the same kernel sources may still specialise or number them in another way. */
static bool read_header(kiln_bytes *in, cache_header *out) {
    return read_expected(in, kiln_cuda_files_digest) && read_expected(in, KILN_VERSION) &&
           kiln_read_varint(in, &out->architecture) && kiln_read_varint(in, &out->family) &&
           kiln_read_varint(in, &out->nvrtc_version);
}

static kiln_error *read_kernels(kiln_cuda_library *library, kiln_bytes *in, bool takes_native) {
    uint64_t count = 0;
    if (!kiln_read_varint(in, &count)) return damaged();
    for (uint64_t i = 0; i < count; i++) {
        uint64_t hash = 0;
        kiln_bytes native, portable;
        if (!kiln_read_varint(in, &hash) || !kiln_read_bytes(in, &native) ||
            !kiln_read_bytes(in, &portable)) {
            return damaged();
        }
        kiln_cuda_kernel *kernel = kiln_cuda_library_entry(library, hash);
        if (!kernel) return kiln_out_of_memory();
        if (takes_native) kernel->code[KILN_CUDA_NATIVE] = native;
        kernel->code[KILN_CUDA_PORTABLE] = portable;
        kernel->is_kept = true;
    }
    return NULL;
}

static kiln_error *read_records(kiln_cuda_tactics *tactics, kiln_bytes *in) {
    while (in->size) {
        uint64_t position = 0, count = 0;
        kiln_cuda_record record = {0};
        if (!kiln_read_varint(in, &position) || !kiln_read_varint(in, &record.size) ||
            !kiln_read_varint(in, &count) || position >= tactics->nodes.count || !record.size ||
            count > KILN_COUNT_OF(record.tactics)) {
            return damaged();
        }
        for (; record.count < (int)count; record.count++) {
            if (!kiln_read_varint(in, &record.tactics[record.count])) return damaged();
        }
        KILN_TRY(kiln_cuda_tactics_add(tactics, tactics->nodes.at[position].node, &record));
    }
    return NULL;
}

static kiln_error *compile_afresh(kiln_device *device, const char *reason) {
    KILN_TRY_NOTE(kiln_cuda_library_find_compiler(&device->library), "%s", reason);
    device->may_compile = true;
    kiln_logf(&device->setup.log, KILN_LOG_NOTICE,
              "%s, so untuned kernels are compiled; build the engine on this GPU for full speed",
              reason);
    return NULL;
}

/* The engine's PTX serves any later card, but only NVRTC makes it fast. */
static kiln_error *move_to_other_card(kiln_device *device, kiln_bytes *in, uint64_t built_for) {
    kiln_label reason = {{0}};
    kiln_label_printf(&reason, "the engine was built for sm_%d and this GPU is sm_%d",
                      (int)built_for, device->target.architecture);
    kiln_error *error = compile_afresh(device, reason.text);
    if (!error) return NULL;
    kiln_logf(&device->setup.log, KILN_LOG_NOTICE, "running slow, generic kernels: %s",
              kiln_error_message(error));
    kiln_error_free(error);
    device->target.family = KILN_CUDA_GENERIC;
    return read_kernels(&device->library, in, false);
}

kiln_error *kiln_cuda_load_cache(kiln_device *device) {
    kiln_bytes in = device->setup.cache;
    cache_header header;
    if (!in.size) return compile_afresh(device, "the engine has no GPU code");
    if (!read_header(&in, &header)) {
        return compile_afresh(device, "the engine's GPU code is from another version of Kiln");
    }
    if (header.nvrtc_version / 1000 > (uint64_t)kiln_cu.version / 1000) {
        kiln_label reason = {{0}};
        kiln_label_printf(&reason, "the engine's GPU code needs a driver for CUDA %d, not %d",
                          (int)(header.nvrtc_version / 1000), kiln_cu.version / 1000);
        return compile_afresh(device, reason.text);
    }
    if (header.architecture != (uint64_t)device->target.architecture) {
        return move_to_other_card(device, &in, header.architecture);
    }
    KILN_TRY(read_kernels(&device->library, &in, true));
    kiln_cuda_target *target = &device->target;
    if (!device->setup.kernels && header.family < target->family) {
        target->family = (kiln_cuda_family)header.family;
    }
    if (header.family == target->family) return read_records(&device->tactics, &in);
    if (target->family == KILN_CUDA_GENERIC) return NULL;
    return compile_afresh(device, "the engine holds another family of GPU kernels");
}
