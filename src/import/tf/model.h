/* The containers that a TensorFlow graph comes in, and the signature that a user picks from one. */
#ifndef KILN_IMPORT_TF_MODEL_H
#define KILN_IMPORT_TF_MODEL_H

#include "import/request.h"

/* One input or output of a signature. */
typedef struct kiln_tf_port {
    const char *key, *tensor;
    int64_t data_type;
    kiln_bytes shape;
} kiln_tf_port;

typedef KILN_VEC(kiln_tf_port) kiln_tf_ports;

typedef struct kiln_tf_model {
    kiln_text converted; /* The wire form of a text file. The caller frees it, on failure too. */
    kiln_bytes graph_def;
    const char *bundle_prefix;     /* Where the variables would be, or NULL. */
    const char *signature;         /* The chosen one's key, or NULL. */
    kiln_tf_ports inputs, outputs; /* Its ports, sorted by key. */
} kiln_tf_model;

/* Fills a zeroed model from the request's bytes, tags and signature, and sets its format. */
KILN_MUST_USE kiln_error *kiln_tf_model_open(kiln_import_request *request, kiln_tf_model *model);

#endif
