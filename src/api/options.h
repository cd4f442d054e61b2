/* Size-prefixed option structs, and the choice of a device. */
#ifndef KILN_API_OPTIONS_H
#define KILN_API_OPTIONS_H

#include "runtime/backend.h"

/* Copies the caller's struct, which may be NULL or from another version of the header, into `out`.
 * Fields that it lacks are zero; one that this library lacks is an error unless it is zero. */
KILN_MUST_USE kiln_error *kiln_read_options(const void *given, const char *type_name, void *out,
                                            size_t size);

typedef struct kiln_device_choice {
    const kiln_backend *backend;
    int ordinal;
    bool is_absent; /* A GPU that is not there, whose ordinal is its architecture. */
} kiln_device_choice;

bool kiln_is_automatic(const char *device_name);

/* `built_for` names the back end of the engine being opened, and is NULL for a build. With
 * `drops_code`, that engine's kernels have to be compiled again. */
KILN_MUST_USE kiln_error *kiln_choose_device(const char *name, const char *built_for,
                                             bool drops_code, const kiln_log *log,
                                             kiln_device_choice *out);

#endif
