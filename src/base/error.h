/* Making errors and notices. An error states what is wrong; each caller adds where. */
#ifndef KILN_BASE_ERROR_H
#define KILN_BASE_ERROR_H

#include <stddef.h>

#include "kiln/error.h"

#define KILN_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define KILN_NEVER_NULL __attribute__((returns_nonnull))
#define KILN_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

KILN_MUST_USE KILN_NEVER_NULL KILN_PRINTF(2, 3) kiln_error *kiln_errorf(kiln_status status,
                                                                        const char *format, ...);
/* Allocates nothing. */
KILN_MUST_USE KILN_NEVER_NULL kiln_error *kiln_out_of_memory(void);
/* Takes `error` and returns it with "<note>: " in front. NULL passes through. */
KILN_MUST_USE KILN_PRINTF(2, 3) kiln_error *kiln_error_note(kiln_error *error, const char *format,
                                                            ...);
/* Takes `error` and returns it with `status`, unless it is NULL or out-of-memory. */
KILN_MUST_USE kiln_error *kiln_error_reclassify(kiln_error *error, kiln_status status);
/* Takes both and returns one that has the second's message on a new line. Either may be NULL. */
KILN_MUST_USE kiln_error *kiln_error_join(kiln_error *first, kiln_error *second);

#define KILN_TRY(call)                                                                             \
    do {                                                                                           \
        kiln_error *try_error_ = (call);                                                           \
        if (try_error_) return try_error_;                                                         \
    } while (0)

#define KILN_TRY_NOTE(call, ...)                                                                   \
    do {                                                                                           \
        kiln_error *try_error_ = (call);                                                           \
        if (try_error_) return kiln_error_note(try_error_, __VA_ARGS__);                           \
    } while (0)

/* Where notices go. With no function they are dropped. */
typedef struct kiln_log {
    kiln_log_fn *write;
    void *user;
} kiln_log;

KILN_PRINTF(3, 4)
void kiln_logf(const kiln_log *log, kiln_log_level level, const char *format, ...);

/* clang's analyzer overlooks KILN_NEVER_NULL, and would follow failures as if they succeeded. */
#ifdef __clang_analyzer__
static inline kiln_error *kiln_certain_error(kiln_error *error) {
    if (!error) __builtin_unreachable();
    return error;
}
#define kiln_errorf(...) kiln_certain_error(kiln_errorf(__VA_ARGS__))
#define kiln_out_of_memory() kiln_certain_error(kiln_out_of_memory())
#endif

#endif
