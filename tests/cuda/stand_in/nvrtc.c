/* A stand-in for NVRTC, which only expands #include lines. See image.h. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "image.h"

typedef struct program {
    const char *source;
    int header_count;
    const char *const *texts, *const *names;
    char *image;
    size_t size;
} program;

static const int architectures[] = {53, 61, 75, 80, 86, 87, 89, 90};
static const char elf_mark[] = "\177ELF";

int nvrtcVersion(int *major, int *minor) {
    *major = 13;
    *minor = 99;
    return 0;
}

int nvrtcGetNumSupportedArchs(int *out) {
    *out = sizeof architectures / sizeof *architectures;
    return 0;
}

int nvrtcGetSupportedArchs(int *out) {
    memcpy(out, architectures, sizeof architectures);
    return 0;
}

const char *nvrtcGetErrorString(int result) {
    return result ? "NVRTC_ERROR_COMPILATION" : "NVRTC_SUCCESS";
}

int nvrtcCreateProgram(program **out, const char *source, const char *name, int header_count,
                       const char *const *texts, const char *const *names) {
    (void)name;
    *out = malloc(sizeof(program));
    if (*out) **out = (program){source, header_count, texts, names};
    return !*out;
}

int nvrtcDestroyProgram(program **p) {
    free((*p)->image);
    free(*p);
    return 0;
}

static bool expand(program *p, const char *text, FILE *out);

/* NAME.hpp in this folder replaces a NAME.cuh that holds only GPU instructions. The caller frees
 * it. */
static char *host_form(const char *name) {
    const char *base = strrchr(name, '/') + 1;
    char path[4096], *text = NULL;
    snprintf(path, sizeof path, "%s/%.*s.hpp", STAND_IN_FOLDER, (int)strcspn(base, "."), base);
    FILE *file = fopen(path, "r");
    if (!file) return NULL;
    if (getdelim(&text, &(size_t){0}, '\0', file) < 0) abort();
    fclose(file);
    return text;
}

static bool include(program *p, const char *name, FILE *out) {
    for (int i = 0; i < p->header_count; i++) {
        size_t length = strlen(p->names[i]);
        if (strncmp(name, p->names[i], length) != 0 || name[length] != '"') continue;
        char *replacement = host_form(p->names[i]);
        const char *text = replacement ? replacement : p->texts[i];
        bool is_guarded = strstr(text, "#pragma once") != NULL;
        unsigned guard = 0;
        for (size_t c = 0; c < length; c++) guard = guard * 31 + (unsigned)name[c];
        if (is_guarded) fprintf(out, "#ifndef FILE_%x\n#define FILE_%x\n", guard, guard);
        bool is_complete = expand(p, text, out);
        if (is_guarded) fputs("#endif\n", out);
        free(replacement);
        return is_complete;
    }
    return false;
}

static bool expand(program *p, const char *text, FILE *out) {
    static const char directive[] = "#include \"", dynamic[] = "extern __shared__";
    while (*text) {
        int length = (int)strcspn(text, "\n");
        const char *code = text + strspn(text, " ");
        if (!strncmp(code, directive, strlen(directive))) {
            if (!include(p, code + strlen(directive), out)) return false;
        } else if (!strncmp(code, dynamic, strlen(dynamic))) {
            code += strlen(dynamic);
            fprintf(out, "extern%.*s __asm__(\"stand_in_shared\");\n", (int)strcspn(code, ";"),
                    code);
        } else {
            fprintf(out, "%.*s\n", length, text);
        }
        text += length + (text[length] == '\n');
    }
    return true;
}

int nvrtcCompileProgram(program *p, int option_count, const char *const *options) {
    FILE *out = option_count ? open_memstream(&p->image, &p->size) : NULL;
    if (!out) return 1;
    fprintf(out, "%s" SOURCE_MARK "%s\n", elf_mark, strrchr(options[0], '_') + 1);
    bool is_complete = expand(p, p->source, out);
    return fclose(out) || !is_complete;
}

int nvrtcGetProgramLogSize(const program *p, size_t *out) {
    (void)p;
    *out = 1;
    return 0;
}

int nvrtcGetProgramLog(const program *p, char *out) {
    (void)p;
    *out = '\0';
    return 0;
}

int nvrtcGetCUBINSize(const program *p, size_t *out) {
    *out = p->size + 1;
    return 0;
}

int nvrtcGetCUBIN(const program *p, char *out) {
    memcpy(out, p->image, p->size + 1);
    return 0;
}

int nvrtcGetPTXSize(const program *p, size_t *out) {
    *out = p->size + 1 - strlen(elf_mark);
    return 0;
}

int nvrtcGetPTX(const program *p, char *out) {
    memcpy(out, p->image + strlen(elf_mark), p->size + 1 - strlen(elf_mark));
    return 0;
}
