#include "quant/cache.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* TensorRT takes a cache only from the kind of calibrator that asks for it, and its usual one is
 * the entropy calibrator. */
void kiln_cache_write_heading(kiln_text *out, kiln_calibration_method method) {
    kiln_text_printf(out, "TRT-8XXX-%s\n",
                     method == KILN_CALIBRATE_MINMAX ? "MinMaxCalibration" : "EntropyCalibration2");
}

void kiln_cache_write_number(kiln_text *out, double number) {
    float narrowed = (float)number;
    uint32_t bits;
    memcpy(&bits, &narrowed, sizeof bits);
    kiln_text_printf(out, ": %08" PRIx32 "\n", bits);
}

static kiln_error *read_line(kiln_arena *arena, const char *line, size_t length, kiln_map *out) {
    const char *colon = memrchr(line, ':', length);
    const char *digits = colon ? colon + 1 + strspn(colon + 1, " \t") : line;
    size_t count = strspn(digits, "0123456789abcdefABCDEF");
    if (!colon || !count || count > 8 ||
        digits + count + strspn(digits + count, " \t") != line + length) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "expected a line such as 'input: 3c008912'");
    }
    uint32_t bits = (uint32_t)strtoul(digits, NULL, 16);
    float *number = kiln_arena_copy(arena, &bits, sizeof bits);
    if (!number) return kiln_out_of_memory();
    if (!isfinite(*number)) return NULL;
    if (*number < 0 && !memchr(line, '#', length)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "a scale cannot be negative");
    }
    return kiln_map_put(arena, out, line, (size_t)(colon - line), number);
}

kiln_error *kiln_cache_read(kiln_arena *arena, const char *text, kiln_map *out) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (!strncmp(text, byte_order_mark, strlen(byte_order_mark))) text += strlen(byte_order_mark);
    if (strncmp(text, "TRT-", 4) != 0) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "it must be UTF-8 text whose first line starts with 'TRT-'; calibrate "
                           "again to get a new one");
    }
    for (size_t number = 1; *text; number++) {
        size_t length = strcspn(text, "\r\n");
        if (number > 1 && strspn(text, " \t") < length) {
            KILN_TRY_NOTE(read_line(arena, text, length, out), "line %zu", number);
        }
        text += length;
        text += *text == '\r';
        text += *text == '\n';
    }
    return NULL;
}
