/* The one engine that all KilnEngineOp nodes of a converted graph run parts of. Every session in
 * the process shares it. All functions are thread-safe. */
#ifndef KILN_TENSORFLOW_OP_SHARED_ENGINE_H
#define KILN_TENSORFLOW_OP_SHARED_ENGINE_H

#include "kiln/context.h"

typedef struct kiln_shared_engine kiln_shared_engine;

/* An engine file's bytes, or its path with a NUL behind it. */
typedef struct kiln_engine_source {
    const char *data;
    size_t size;
    bool is_path;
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

/* Opens the engine from `source` unless it is open. With no error, *out_lease is NULL only if
 * memory ran out. */
KILN_MUST_USE kiln_error *kiln_shared_engine_lease(kiln_shared_engine *shared,
                                                   kiln_engine_source source,
                                                   kiln_lease **out_lease);
void kiln_shared_engine_give_back(kiln_shared_engine *shared, kiln_lease *lease);

#endif
