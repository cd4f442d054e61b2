/* Custom operators. A plugin library needs this header alone, and does not link to Kiln. */
#ifndef KILN_PLUGIN_H
#define KILN_PLUGIN_H

#include "kiln/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    KILN_PLUGIN_INTERFACE = 1, /* The version of this header's structs. */
    KILN_PLUGIN_MAX_INPUTS = 32,
    KILN_PLUGIN_MAX_OUTPUTS = 4,
    KILN_PLUGIN_MAX_ATTRIBUTES = 32,
    KILN_PLUGIN_MAX_RANK = 12
};

/* Stored in engine files: never renumbered or reused. */
typedef enum kiln_attribute_kind {
    KILN_ATTRIBUTE_INT = 1,     /* One int64_t. */
    KILN_ATTRIBUTE_FLOAT = 2,   /* One float. */
    KILN_ATTRIBUTE_TEXT = 3,    /* `count` chars. Kiln ends the texts that it gives with a NUL. */
    KILN_ATTRIBUTE_INTS = 4,    /* `count` of int64_t. */
    KILN_ATTRIBUTE_FLOATS = 5,  /* `count` floats. */
    KILN_ATTRIBUTE_NETWORK = 6, /* A kiln_network: the body of an If, a Loop or a Scan layer. */
    KILN_ATTRIBUTE_TEXTS = 7    /* `count` pointers to strings. Like the last, not for plugins. */
} kiln_attribute_kind;

/* A named setting of a layer. It owns nothing. */
typedef struct kiln_attribute {
    const char *name;
    kiln_attribute_kind kind;
    const void *values;
    size_t count;
} kiln_attribute;

/* One use of a plugin. All of it is valid during the call only. */
typedef struct kiln_plugin_call {
    void *user;
    const kiln_attribute *attributes;
    size_t attribute_count;
    const kiln_tensor *inputs; /* Read-only. */
    size_t input_count;
    const kiln_tensor *outputs; /* As the shape rule gave them. NULL for the shape rule itself. */
    void *stream;               /* For `launch_cuda`: the CUstream to enqueue on. */
} kiln_plugin_call;

typedef struct kiln_plugin_type {
    kiln_dtype dtype;
    int32_t rank;
    int64_t shape[KILN_PLUGIN_MAX_RANK];
} kiln_plugin_type;

/* Each function returns NULL on success, or a message that stays valid until the thread's next
 * call. Any number of threads may call at once, and equal inputs must give equal outputs. */
typedef struct kiln_plugin {
    int32_t interface_version; /* KILN_PLUGIN_INTERFACE. */
    const char *name;          /* The operator's type in a model, with or without its domain. */
    int32_t version; /* From 1. Stored in engines: raise it when the operator's meaning changes. */
    int32_t output_count;
    void *user;
    /* Checks the inputs, which have no data here, and gives each output's type. A size that is
     * still open is negative: copy it, or give -1 for one that is computed from it. Kiln asks again
     * for each new set of shapes, with numbers. */
    const char *(*infer)(const kiln_plugin_call *call, kiln_plugin_type *out_types);
    const char *(*run_cpu)(const kiln_plugin_call *call);
    /* Optional. The tensors are in CUDA memory, whose context is current. Without it, a GPU engine
     * copies them to the host and back around `run_cpu`. */
    const char *(*launch_cuda)(const kiln_plugin_call *call);
} kiln_plugin;

/* What a plugin library exports as `kiln_plugin_entry`: its plugins by index, then NULL. */
typedef const kiln_plugin *kiln_plugin_entry_fn(size_t index);

/* Makes the operator known to every later build and engine of the process. `plugin` must stay valid
 * until the process ends. Registering it again does nothing. Thread-safe. */
KILN_API KILN_MUST_USE kiln_error *kiln_plugin_register(const kiln_plugin *plugin);
/* Loads a library, which runs its code, and registers its plugins. Thread-safe. */
KILN_API KILN_MUST_USE kiln_error *kiln_plugin_load(const char *path);
/* The registered plugins, in order; NULL past the last. */
KILN_API const kiln_plugin *kiln_plugin_at(size_t index);

#ifdef __cplusplus
}
#endif
#endif
