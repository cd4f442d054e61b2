#include "cuda/nvrtc.h"

#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

typedef struct nvrtc_search {
    int architecture, newest_major;
    kiln_nvrtc *out;
    bool found;
    kiln_label rejection; /* Why the last NVRTC that was seen does not serve. */
} nvrtc_search;

/* Newest first. */
static const char *const releases[] = {"libnvrtc.so.14",   "libnvrtc.so.13",   "libnvrtc.so.12",
                                       "libnvrtc.so.11.2", "libnvrtc.so.11.1", "libnvrtc.so.11.0",
                                       "libnvrtc.so.10.2"};

static bool bind_symbol(void *library, const char *name, void *out_function) {
    void *address = dlsym(library, name);
    memcpy(out_function, &address, sizeof address);
    return address != NULL;
}
#define BIND(name) bind_symbol(library, #name, &nvrtc->name)

static void list_architectures(void *library, kiln_nvrtc *nvrtc) {
    int (*get_count)(int *), (*get_list)(int *);
    int count = 0;
    if (bind_symbol(library, "nvrtcGetNumSupportedArchs", &get_count) &&
        bind_symbol(library, "nvrtcGetSupportedArchs", &get_list) && !get_count(&count) &&
        count > 0 && count <= (int)KILN_COUNT_OF(nvrtc->architectures) &&
        !get_list(nvrtc->architectures)) {
        nvrtc->architecture_count = count;
        return;
    }
    /* Releases before 11.2 cannot be asked, and all of them have these. */
    static const int common[] = {50, 52, 53, 60, 61, 62, 70, 72, 75};
    memcpy(nvrtc->architectures, common, sizeof common);
    nvrtc->architecture_count = KILN_COUNT_OF(common);
}

static bool bind_library(void *library, kiln_nvrtc *nvrtc) {
    int major = 0, minor = 0;
    if (!BIND(nvrtcVersion) || !BIND(nvrtcGetErrorString) || !BIND(nvrtcCreateProgram) ||
        !BIND(nvrtcDestroyProgram) || !BIND(nvrtcCompileProgram) || !BIND(nvrtcGetProgramLogSize) ||
        !BIND(nvrtcGetProgramLog) || !BIND(nvrtcGetPTXSize) || !BIND(nvrtcGetPTX) ||
        nvrtc->nvrtcVersion(&major, &minor)) {
        return false;
    }
    if (!BIND(nvrtcGetCUBINSize) || !BIND(nvrtcGetCUBIN)) nvrtc->nvrtcGetCUBIN = NULL;
    nvrtc->version = major * 1000 + minor * 10;
    list_architectures(library, nvrtc);
    return true;
}

/* Libraries stay open for good: NVRTC registers exit handlers. */
static void try_library(nvrtc_search *search, const char *path) {
    if (search->found) return;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library || !bind_library(library, search->out)) return;
    int major = search->out->version / 1000;
    search->found =
        major <= search->newest_major && search->out->architectures[0] <= search->architecture;
    search->rejection = (kiln_label){{0}};
    if (major > search->newest_major) {
        kiln_label_printf(&search->rejection, " (NVRTC %d is newer than the driver)", major);
    } else {
        kiln_label_printf(&search->rejection, " (NVRTC %d does not compile for sm_%d)", major,
                          search->architecture);
    }
}

static void append_literal(kiln_text *pattern, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        if (strchr("*?[\\", text[i])) kiln_text_puts(pattern, "\\");
        kiln_text_append(pattern, &text[i], 1);
    }
}

/* NVRTC opens its helper library by bare name, which finds it only if it is loaded already. */
static void load_builtins_beside(const char *path, int version) {
    kiln_text helper = {0};
    kiln_text_printf(&helper, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(strrchr(path, '/') - path),
                     path, version / 1000, version % 1000 / 10);
    if (!helper.failed) dlopen(helper.data, RTLD_NOW | RTLD_LOCAL);
    kiln_text_free(&helper);
}

static void try_file(nvrtc_search *search, const char *path) {
    try_library(search, path);
    if (search->found && strchr(path, '/')) load_builtins_beside(path, search->out->version);
}

/* Looks in the folders that the pattern `below` matches under the first `length` bytes of `root`.
 */
static void try_folders(nvrtc_search *search, const char *root, size_t length, const char *below) {
    for (size_t r = 0; r < KILN_COUNT_OF(releases) && !search->found; r++) {
        kiln_text pattern = {0};
        append_literal(&pattern, root, length);
        kiln_text_printf(&pattern, "/%s/%s", below, releases[r]);
        glob_t matches = {0};
        if (!pattern.failed && !glob(pattern.data, 0, NULL, &matches)) {
            for (size_t i = 0; i < matches.gl_pathc && !search->found; i++) {
                try_file(search, matches.gl_pathv[i]);
            }
        }
        globfree(&matches);
        kiln_text_free(&pattern);
    }
}

/* A toolkit, a virtual environment or a conda environment. */
static void try_prefix(nvrtc_search *search, const char *prefix, size_t length) {
    try_folders(search, prefix, length, "lib/python3*/*-packages/nvidia/cu*/lib");
    try_folders(search, prefix, length, "lib64");
    try_folders(search, prefix, length, "lib");
}

/* The length of the folder part of path[0..length). */
static size_t parent_length(const char *path, size_t length) {
    const char *slash = memrchr(path, '/', length);
    return slash ? (size_t)(slash - path) : 0;
}

/* pip's nvidia packages, seen from the Python package, the command, or a checkout's build. */
static void try_own_installation(nvrtc_search *search) {
    Dl_info own;
    if (!dladdr(releases, &own) || !own.dli_fname) return;
    char *path = realpath(own.dli_fname, NULL);
    if (!path) path = realpath("/proc/self/exe", NULL);
    if (!path) return;
    size_t length = strlen(path);
    for (int up = 0; up < 3 && (length = parent_length(path, length)) > 0; up++) {
        try_folders(search, path, length, "nvidia/cu*/lib");
        try_folders(search, path, length, "lib/python3*/*-packages/nvidia/cu*/lib");
        try_folders(search, path, length, ".venv/lib/python3*/*-packages/nvidia/cu*/lib");
    }
    free(path);
}

static void try_everywhere(nvrtc_search *search) {
    try_own_installation(search);
    for (size_t r = 0; r < KILN_COUNT_OF(releases); r++) {
        try_library(search, releases[r]);
    }
    static const char *const variables[] = {"CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV",
                                            "CONDA_PREFIX"};
    for (size_t i = 0; i < KILN_COUNT_OF(variables); i++) {
        const char *prefix = secure_getenv(variables[i]);
        if (prefix && *prefix) try_prefix(search, prefix, strlen(prefix));
    }
    /* PREFIX/bin/python, of an environment that is not activated. */
    const char *program = program_invocation_name;
    size_t length = parent_length(program, parent_length(program, strlen(program)));
    if (length) try_prefix(search, program, length);
    try_folders(search, "", 0, "usr/local/cuda*/lib64");
    try_folders(search, "", 0, "opt/cuda*/lib64");
}

kiln_error *kiln_nvrtc_open(int architecture, int driver_version, kiln_nvrtc *out) {
    nvrtc_search search = {.architecture = architecture,
                           .newest_major = driver_version ? driver_version / 1000 : INT32_MAX,
                           .out = out};
    const char *chosen = secure_getenv("KILN_NVRTC");
    if (chosen && *chosen) {
        try_file(&search, chosen);
        if (search.found) return NULL;
        return kiln_errorf(
            KILN_DEVICE_ERROR,
            "KILN_NVRTC is '%s', which is no usable NVRTC library%s; correct it or unset it",
            chosen, search.rejection.text);
    }
    try_everywhere(&search);
    if (search.found) return NULL;
    int wanted = architecture < 75 ? 12 : 13;
    if (wanted > search.newest_major) wanted = search.newest_major;
    const char *package = wanted == 13   ? "'tensorkiln[cuda]'"
                          : wanted == 12 ? "nvidia-cuda-nvrtc-cu12"
                                         : "nvidia-cuda-nvrtc-cu11";
    return kiln_errorf(KILN_DEVICE_ERROR,
                       "compiling GPU kernels needs NVRTC, and no usable one was found%s; run `pip "
                       "install %s`, or set CUDA_HOME to a CUDA %d toolkit",
                       search.rejection.text, package, wanted);
}
