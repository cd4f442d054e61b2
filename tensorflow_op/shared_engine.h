/* The one engine that all KilnEngineOp nodes of a converted graph run parts of. Every session in
 * the process shares it. All functions are thread-safe. */
#ifndef KILN_TENSORFLOW_OP_SHARED_ENGINE_H
#define KILN_TENSORFLOW_OP_SHARED_ENGINE_H

#include "kiln/context.h"

typedef struct kiln_shared_engine kiln_shared_engine;

/* An engine file's path, or else its bytes. */
typedef struct kiln_engine_source {
    const char *path;
    const void *data;
    size_t size;
} kiln_engine_source;

/* A context that serves one caller until it is given back. */
typedef struct kiln_lease {
    kiln_engine *engine;
    kiln_context *context;
    struct kiln_lease *next_idle;
} kiln_lease;

/* Equal ids give the same object, which need not be open yet. NULL if memory ran out. */
kiln_shared_engine *kiln_shared_engine_retain(const char *id);
/* Accepts NULL. */
void kiln_shared_engine_release(kiln_shared_engine *shared);

/* Does nothing if it is open. */
KILN_MUST_USE kiln_error *kiln_shared_engine_open(kiln_shared_engine *shared,
                                                  kiln_engine_source source);
bool kiln_shared_engine_is_open(kiln_shared_engine *shared);

/* For an open engine. With no error, *out_lease is NULL only if memory ran out. */
KILN_MUST_USE kiln_error *kiln_shared_engine_lease(kiln_shared_engine *shared,
                                                   kiln_lease **out_lease);
void kiln_shared_engine_give_back(kiln_shared_engine *shared, kiln_lease *lease);

#endif
