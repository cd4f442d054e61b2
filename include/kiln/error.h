/* Errors and notices. The library never prints, exits or aborts. */
#ifndef KILN_ERROR_H
#define KILN_ERROR_H

#define KILN_API __attribute__((visibility("default")))
#define KILN_MUST_USE __attribute__((warn_unused_result))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kiln_status {
    KILN_OK = 0,
    KILN_INVALID_ARGUMENT = 1, /* An option or an input tensor is wrong. */
    KILN_INVALID_MODEL = 2,    /* The model is damaged or contradicts itself. */
    KILN_UNSUPPORTED = 3,      /* The model is valid, but Kiln cannot run it. */
    KILN_INVALID_ENGINE = 4,   /* The engine file is damaged or is no Kiln engine. */
    KILN_IO_ERROR = 5,
    KILN_OUT_OF_MEMORY = 6,
    KILN_DEVICE_ERROR = 7, /* The GPU, its driver or NVRTC is missing or failed. */
    KILN_LIMIT_EXCEEDED = 8,
    KILN_CANCELLED = 9, /* A run was cancelled, or passed its time limit. */
    KILN_INTERNAL_ERROR = 10
} kiln_status;

/* Functions that can fail return NULL on success, or an error that the caller frees. */
typedef struct kiln_error kiln_error;

/* KILN_OK for NULL. */
KILN_API kiln_status kiln_error_status(const kiln_error *error);
/* What is wrong, where, and the way out. Valid until the error is freed. "" for NULL. */
KILN_API const char *kiln_error_message(const kiln_error *error);
/* Accepts NULL. */
KILN_API void kiln_error_free(kiln_error *error);

typedef enum kiln_log_level {
    KILN_LOG_NOTICE = 0,  /* Something the user should know, such as an option with no effect. */
    KILN_LOG_INFO = 1,    /* A choice that Kiln made, such as the device that "auto" took. */
    KILN_LOG_PROGRESS = 2 /* The current stage of a build; each replaces the one before. */
} kiln_log_level;

/* Called on the thread that called Kiln. `message` is valid during the call only. */
typedef void kiln_log_fn(void *user, kiln_log_level level, const char *message);

#ifdef __cplusplus
}
#endif
#endif
