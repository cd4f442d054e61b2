#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

struct kiln_error {
    kiln_status status;
    kiln_text message;
};

static kiln_error out_of_memory = {KILN_OUT_OF_MEMORY, {"out of memory"}};

kiln_error *(kiln_out_of_memory)(void) {
    return &out_of_memory;
}

kiln_error *kiln_text_to_error(kiln_text *text, kiln_status status) {
    kiln_text_puts(text, "");
    kiln_error *error = text->failed ? NULL : malloc(sizeof *error);
    if (!error) {
        kiln_text_free(text);
        return &out_of_memory;
    }
    *error = (kiln_error){status, *text};
    *text = (kiln_text){0};
    return error;
}

kiln_error *(kiln_errorf)(kiln_status status, const char *format, ...) {
    kiln_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&text, format, arguments);
    va_end(arguments);
    return kiln_text_to_error(&text, status);
}

kiln_error *kiln_error_note(kiln_error *error, const char *format, ...) {
    if (!error) return NULL;
    kiln_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&text, format, arguments);
    va_end(arguments);
    kiln_text_printf(&text, ": %s", error->message.data);
    kiln_error *noted = kiln_text_to_error(&text, error->status);
    kiln_error_free(error);
    return noted;
}

kiln_error *kiln_error_reclassify(kiln_error *error, kiln_status status) {
    if (error && error->status != KILN_OUT_OF_MEMORY) error->status = status;
    return error;
}

kiln_error *kiln_error_join(kiln_error *first, kiln_error *second) {
    if (!first || !second) return first ? first : second;
    if (first != &out_of_memory) kiln_text_printf(&first->message, "\n%s", second->message.data);
    kiln_error_free(second);
    if (!first->message.failed) return first;
    kiln_error_free(first);
    return &out_of_memory;
}

kiln_status kiln_error_status(const kiln_error *error) {
    return error ? error->status : KILN_OK;
}

const char *kiln_error_message(const kiln_error *error) {
    return error ? error->message.data : "";
}

void kiln_error_free(kiln_error *error) {
    if (!error || error == &out_of_memory) return;
    kiln_text_free(&error->message);
    free(error);
}

void kiln_logf(const kiln_log *log, kiln_log_level level, const char *format, ...) {
    if (!log || !log->write) return;
    kiln_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&text, format, arguments);
    va_end(arguments);
    if (!text.failed) log->write(log->user, level, kiln_text_string(&text));
    kiln_text_free(&text);
}
