#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Makes room for `extra` more bytes and the terminator. */
static bool reserve(kiln_text *text, size_t extra) {
    if (text->failed) return false;
    if (extra < text->capacity - text->size) return true;
    size_t capacity = 2 * text->size + extra + 64;
    char *data = extra < SIZE_MAX / 4 ? realloc(text->data, capacity) : NULL;
    if (!data) {
        text->failed = true;
        return false;
    }
    text->data = data;
    text->capacity = capacity;
    return true;
}

void kiln_text_append(kiln_text *text, const void *data, size_t size) {
    if (!reserve(text, size)) return;
    if (size) memcpy(text->data + text->size, data, size);
    text->size += size;
    text->data[text->size] = 0;
}

void kiln_text_puts(kiln_text *text, const char *string) {
    kiln_text_append(text, string, strlen(string));
}

void kiln_text_vprintf(kiln_text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (length < 0) text->failed = true;
    if (!reserve(text, (size_t)length)) return;
    text->size += (size_t)vsnprintf(text->data + text->size, (size_t)length + 1, format, arguments);
}

void kiln_text_printf(kiln_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(text, format, arguments);
    va_end(arguments);
}

/* The length of the well-formed UTF-8 sequence at `s`, or 0. */
static size_t utf8_length(const unsigned char *s) {
    if (s[0] < 0x80) return 1;
    if (s[0] < 0xc2 || s[0] > 0xf4) return 0;
    size_t length = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;
    unsigned low = s[0] == 0xe0 ? 0xa0 : s[0] == 0xf0 ? 0x90 : 0x80;
    unsigned high = s[0] == 0xed ? 0x9f : s[0] == 0xf4 ? 0x8f : 0xbf;
    if (s[1] < low || s[1] > high) return 0;
    for (size_t i = 2; i < length; i++) {
        if ((s[i] & 0xc0) != 0x80) return 0;
    }
    return length;
}

void kiln_text_json_string(kiln_text *text, const char *string) {
    kiln_text_puts(text, "\"");
    for (const unsigned char *s = (const unsigned char *)string; *s;) {
        size_t length = utf8_length(s);
        if (!length) {
            kiln_text_puts(text, "\\ufffd");
        } else if (*s == '"' || *s == '\\') {
            kiln_text_printf(text, "\\%c", *s);
        } else if (*s < 0x20) {
            kiln_text_printf(text, "\\u%04x", *s);
        } else {
            kiln_text_append(text, s, length);
        }
        s += length ? length : 1;
    }
    kiln_text_puts(text, "\"");
}

const char *kiln_text_string(const kiln_text *text) {
    return text->data ? text->data : "";
}

void kiln_text_free(kiln_text *text) {
    free(text->data);
    *text = (kiln_text){0};
}

void kiln_label_printf(kiln_label *label, const char *format, ...) {
    size_t used = strlen(label->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label->text + used, sizeof label->text - used, format, arguments);
    va_end(arguments);
}

kiln_label kiln_size_label(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < KILN_COUNT_OF(units); unit++) size /= 1024;
    kiln_label label;
    snprintf(label.text, sizeof label.text, "%.*f %s", unit > 0, size, units[unit]);
    return label;
}
