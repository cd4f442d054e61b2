/* Building text and byte strings. */
#ifndef KILN_BASE_TEXT_H
#define KILN_BASE_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Bytes that somebody else owns. */
typedef struct kiln_bytes {
    const uint8_t *data;
    size_t size;
} kiln_bytes;

/* A growing, always terminated buffer. Zero is empty. After memory runs out, appends do nothing
 * and `failed` stays set, so a writer checks once, at the end. */
typedef struct kiln_text {
    char *data;
    size_t size, capacity;
    bool failed;
} kiln_text;

void kiln_text_append(kiln_text *text, const void *data, size_t size);
void kiln_text_puts(kiln_text *text, const char *string);
KILN_PRINTF(2, 3) void kiln_text_printf(kiln_text *text, const char *format, ...);
KILN_PRINTF(2, 0) void kiln_text_vprintf(kiln_text *text, const char *format, va_list arguments);
/* Appends a quoted JSON string. Bytes that are not UTF-8 become U+FFFD. */
void kiln_text_json_string(kiln_text *text, const char *string);
/* Never NULL. */
const char *kiln_text_string(const kiln_text *text);
void kiln_text_free(kiln_text *text);
/* Frees `text` and returns an error with its contents. */
KILN_MUST_USE KILN_NEVER_NULL kiln_error *kiln_text_to_error(kiln_text *text, kiln_status status);

/* A short text returned by value, for use as an argument: printf("%s", f(x).text). */
typedef struct kiln_label {
    char text[200];
} kiln_label;

/* Appends as much as fits. */
KILN_PRINTF(2, 3) void kiln_label_printf(kiln_label *label, const char *format, ...);

/* Such as "97.5 MiB". */
kiln_label kiln_size_label(uint64_t bytes);

#endif
