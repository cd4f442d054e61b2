/* Modules and functions. Source text from the stand-in for NVRTC is compiled for the host. */
#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "image.h"
#include "internal.h"

static const char host_header[] = STAND_IN_FOLDER "/host_kernel.hpp";

typedef struct module {
    object_kind kind;
    char *source; /* NULL for real GPU code. */
    function *functions;
} module;

int cuModuleLoadData(module **out, const char *image) {
    ORDINARY_CALL();
    bool is_cubin = !strncmp(image, "\177ELF", 4);
    REQUIRE((uintptr_t)image % 8 == 0 && (is_cubin || !strncmp(image, "//", 2)),
            "the image is misaligned, or neither a cubin nor PTX");
    const char *mark = is_cubin ? image + 4 : image;
    bool is_source = !strncmp(mark, SOURCE_MARK, strlen(SOURCE_MARK));
    if (is_source) {
        long target = strtol(mark + strlen(SOURCE_MARK), NULL, 10);
        REQUIRE(is_cubin ? target == architecture() : target <= architecture(),
                "the code is for sm_%ld", target);
    }
    *out = new_object(MODULE, sizeof(module));
    (*out)->source = is_source ? strdup(mark) : NULL;
    return SUCCESS;
}

int cuModuleUnload(module *m) {
    CALL(NEEDS_CONTEXT);
    destroy_object(m, MODULE);
    for (function *f = m->functions; f; f = f->next) destroy_object(f, FUNCTION);
    free(m->source);
    return SUCCESS;
}

static uint64_t hash_text(const char *text, uint64_t hash) {
    for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    return hash;
}

/* The address sanitizer's kernel form calls threads.c on every load and store. */
static void compile(const char *source, const char *entry, const char *library) {
    char input[4200], output[4200];
    snprintf(input, sizeof input, "%s.%d.cc", library, (int)getpid());
    snprintf(output, sizeof output, "%s.%d", library, (int)getpid());
    FILE *file = fopen(input, "w");
    REQUIRE(file, "cannot write %s", input);
    fprintf(file, "%s\nEXPORT_KERNEL(%s)\n", source, entry);
    fclose(file);
    /* clang-format off */
    const char *words[] = {
        "g++", "-std=c++17", "-w", "-Wno-psabi", "-Og", "-pipe", "-shared", "-fPIC", "-nostdlib", "-fwrapv",
        "-fno-strict-aliasing", "-fno-exceptions", "-fvisibility=hidden", "-ffp-contract=off",
        "-fsanitize=kernel-address,alignment,bounds", "-fsanitize-undefined-trap-on-error",
        "--param=asan-instrumentation-with-call-threshold=0", "-include", host_header,
        input, "-o", output, NULL};
    /* clang-format on */
    pid_t child = 0;
    int status = 1;
    if (!posix_spawnp(&child, words[0], NULL, NULL, (char *const *)words, environ)) {
        waitpid(child, &status, 0);
    }
    REQUIRE(!status && !rename(output, library), "g++ cannot compile %s", input);
    unlink(input);
}

static void load_for_host(function *f) {
    Dl_info own;
    struct stat header;
    REQUIRE(dladdr(&live_objects, &own) && !stat(host_header, &header),
            "the stand-in's sources are gone");
    dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL); /* Kernels call back into it. */
    uint64_t hash = hash_text(f->name, hash_text(f->module->source, (uint64_t)header.st_size));
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-%016llx.so", STAND_IN_KERNELS, f->name,
             (unsigned long long)hash);
    if (access(path, R_OK)) compile(f->module->source, f->name, path);
    void *library = dlopen(path, RTLD_NOW);
    REQUIRE(library, "%s", dlerror());
    *(void **)&f->run = dlsym(library, "stand_in_run");
    const size_t *(*sizes)(void);
    *(void **)&sizes = dlsym(library, "stand_in_parameter_sizes");
    f->parameter_sizes = sizes();
}

int cuModuleGetFunction(function **out, module *m, const char *name) {
    ORDINARY_CALL();
    check_object(m, MODULE);
    for (*out = m->functions; *out; *out = (*out)->next) {
        if (!strcmp((*out)->name, name)) return SUCCESS;
    }
    function *f = new_object(FUNCTION, sizeof(function));
    *f = (function){FUNCTION, m, m->functions};
    f->shared_limit = device_attribute(KILN_CU_DEVICE_SHARED_PER_BLOCK);
    snprintf(f->name, sizeof f->name, "%s", name);
    if (m->source) load_for_host(f);
    *out = m->functions = f;
    return SUCCESS;
}

int cuFuncSetAttribute(function *f, int id, int value) {
    ORDINARY_CALL();
    check_object(f, FUNCTION);
    if (id != KILN_CU_FUNCTION_MAX_DYNAMIC_SHARED) return SUCCESS;
    REQUIRE(value <= device_attribute(KILN_CU_DEVICE_RAISED_SHARED_PER_BLOCK),
            "%d bytes of shared memory are too many", value);
    f->shared_limit = value;
    return SUCCESS;
}
