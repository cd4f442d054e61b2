/* The syntax of trtexec's values. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "trtexec/arguments.h"

kiln_error *trt_split(kiln_arena *arena, const char *text, cli_words *out) {
    while (*text) {
        size_t length = strcspn(text, ",");
        const char *part = kiln_arena_string(arena, text, length);
        if (!part) return kiln_out_of_memory();
        KILN_TRY_PUSH(arena, out, part);
        text += length + (text[length] == ',');
    }
    return NULL;
}

static kiln_error *parse_entry(kiln_arena *arena, const char *text, trt_entry *out) {
    bool is_quoted = *text == '\'' || *text == '"';
    const char *end = is_quoted ? strchr(text + 1, *text) : strrchr(text, ':');
    if (!end || end[is_quoted] != ':' || end == text + is_quoted) {
        return CLI_MISTAKE("%s is not NAME:VALUE or 'NAME':VALUE", text);
    }
    out->name = kiln_arena_string(arena, text + is_quoted, (size_t)(end - text - is_quoted));
    out->value = end + is_quoted + 1;
    return out->name ? NULL : kiln_out_of_memory();
}

kiln_error *trt_parse_entries(kiln_arena *arena, const char *text, trt_entries *out) {
    cli_words parts = {0};
    KILN_TRY(trt_split(arena, text, &parts));
    for (size_t i = 0; i < parts.count; i++) {
        trt_entry entry = {0};
        KILN_TRY(parse_entry(arena, parts.at[i], &entry));
        KILN_TRY_PUSH(arena, out, entry);
    }
    return NULL;
}

kiln_error *trt_entries_of(trt_arguments *arguments, const char *flag, trt_entries *out) {
    for (size_t i = 0; i < arguments->given.count; i++) {
        const trt_argument *given = &arguments->given.at[i];
        if (strcmp(given->name, flag) != 0) continue;
        KILN_TRY_NOTE(trt_parse_entries(&arguments->arena, given->value, out), "--%s", flag);
    }
    return NULL;
}

kiln_error *trt_parse_dims(const char *text, kiln_shape *out) {
    *out = (kiln_shape){0};
    if (!*text || !strcmp(text, "scalar")) return NULL;
    char *end = NULL;
    for (const char *at = text; out->rank < KILN_MAX_RANK; at = end + 1) {
        errno = 0;
        out->dims[out->rank++] = strtoll(at, &end, 10);
        if (errno || end == at || (*end && *end != 'x')) break;
        if (!*end) return NULL;
    }
    return CLI_MISTAKE("'%s' is no shape, such as 8x3x224x224 or scalar", text);
}

kiln_label trt_dims_label(const kiln_shape *shape) {
    kiln_label label = {""};
    for (int axis = 0; axis < shape->rank; axis++) {
        kiln_label_printf(&label, "%s%" PRId64, axis ? "x" : "", shape->dims[axis]);
    }
    return shape->rank ? label : (kiln_label){"scalar"};
}

/* "4096MiB" is in MiB, as its writer meant, although trtexec 10 reads only the "B". */
kiln_error *trt_parse_size(const char *text, uint64_t *out_bytes) {
    static const char units[] = "BKMG";
    char *unit;
    double number = strtod(text, &unit);
    const char *found = strchr(units, *unit ? toupper((unsigned char)*unit) : 'M');
    const char *rest = unit + (*unit != 0);
    double bytes = found ? ldexp(number, 10 * (int)(found - units)) : -1;
    bool ends_well = !*rest || !strcasecmp(rest, "B") || !strcasecmp(rest, "iB");
    if (unit == text || !ends_well || !(bytes >= 0 && bytes < 0x1p62)) {
        return CLI_MISTAKE("'%s' is no size, such as 512 (MiB) or 1.5G", text);
    }
    *out_bytes = (uint64_t)bytes;
    return NULL;
}

bool trt_name_matches(const char *pattern, const char *name) {
    size_t head = strcspn(pattern, "*"), length = strlen(name);
    if (strncmp(pattern, name, head) != 0) return false;
    if (!pattern[head]) return !name[head] || !strcmp(name + head, ":0");
    const char *tail = pattern + head + 1;
    return length - head >= strlen(tail) && !strcmp(name + length - strlen(tail), tail);
}
