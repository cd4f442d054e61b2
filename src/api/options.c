#include "api/options.h"

#include <stdlib.h>
#include <string.h>

#include "cpu/cpu.h"
#include "cuda/cuda.h"

kiln_error *kiln_read_options(const void *given, const char *type_name, void *out, size_t size) {
    enum { LARGEST_PLAUSIBLE = 4096 };
    memset(out, 0, size);
    if (!given) return NULL;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof(size_t) || given_size > LARGEST_PLAUSIBLE) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "set struct_size to sizeof(%s)", type_name);
    }
    for (size_t i = size; i < given_size; i++) {
        if (!((const char *)given)[i]) continue;
        return kiln_errorf(KILN_UNSUPPORTED, "%s sets a field of a later Kiln; upgrade the library",
                           type_name);
    }
    memcpy(out, given, given_size < size ? given_size : size);
    return NULL;
}

static bool parse_numbered(const char *name, const char *prefix, int *out_number) {
    if (strncmp(name, prefix, strlen(prefix)) != 0) return false;
    const char *number = name + strlen(prefix);
    size_t digits = strspn(number, "0123456789");
    *out_number = (int)strtol(number, NULL, 10);
    return digits && digits <= 4 && !number[digits];
}

static void choose_automatically(const char *built_for, bool compiles, const kiln_log *log,
                                 kiln_device_choice *out) {
    if (built_for && strcmp(built_for, kiln_cuda_backend.name) != 0) {
        kiln_logf(log, KILN_LOG_INFO, "device: cpu");
        return;
    }
    kiln_error *no_gpu = kiln_cuda_backend.probe(0, false);
    kiln_error *no_compiler = !no_gpu && compiles ? kiln_cuda_backend.probe(0, true) : NULL;
    if (!no_gpu && !no_compiler) {
        out->backend = &kiln_cuda_backend;
        kiln_logf(log, KILN_LOG_INFO, "device: cuda:0");
    } else if (no_compiler || built_for) {
        kiln_logf(log, KILN_LOG_NOTICE, "using the CPU, because %s",
                  kiln_error_message(no_gpu ? no_gpu : no_compiler));
    } else {
        kiln_logf(log, KILN_LOG_INFO, "device: cpu (no usable GPU)");
    }
    kiln_error_free(no_gpu);
    kiln_error_free(no_compiler);
}

bool kiln_is_automatic(const char *device_name) {
    return !device_name || !strcmp(device_name, "auto");
}

kiln_error *kiln_choose_device(const char *name, const char *built_for, bool drops_code,
                               const kiln_log *log, kiln_device_choice *out) {
    *out = (kiln_device_choice){&kiln_cpu_backend};
    bool compiles = drops_code || !built_for || strcmp(built_for, kiln_cuda_backend.name) != 0;
    if (kiln_is_automatic(name)) {
        choose_automatically(built_for, compiles, log, out);
        return NULL;
    }
    if (!strcmp(name, "cpu")) return NULL;
    out->is_absent = parse_numbered(name, "cuda:sm_", &out->ordinal);
    if (out->is_absent && built_for) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "the device %s only builds engines; open this one on cuda", name);
    }
    if (!out->is_absent && strcmp(name, "cuda") != 0 &&
        !parse_numbered(name, "cuda:", &out->ordinal)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "'%s' is no device; use auto, cpu, cuda or cuda:N", name);
    }
    out->backend = out->is_absent ? &kiln_cuda_absent_backend : &kiln_cuda_backend;
    return out->backend->probe(out->ordinal, compiles);
}
