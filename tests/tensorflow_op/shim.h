/* As much of TensorFlow as KilnEngineOp sees. */
#ifndef KILN_TESTS_TENSORFLOW_OP_SHIM_H
#define KILN_TESTS_TENSORFLOW_OP_SHIM_H

#include "tf_api.h"

enum { SHIM_FLOAT = 1, SHIM_UINT8 = 4, SHIM_INT64 = 9, SHIM_MOST_PORTS = 2 };

struct tf_status {
    int code;
    char message[512];
};

struct tf_string {
    const char *data;
    size_t size;
};

struct tf_tensor {
    int data_type, rank;
    int64_t dims[2];
    void *data;
};

/* A node's attributes. Every node has one input. */
struct tf_construction {
    const char *engine_id;
    const char *input_name, *output_names[SHIM_MOST_PORTS];
    int output_types[SHIM_MOST_PORTS], output_count;
};

/* The caller frees the outputs' data. */
struct tf_call {
    const tf_construction *node;
    tf_tensor input, outputs[SHIM_MOST_PORTS];
    int open_handles;
    tf_status failure;
};

/* What the op registered. */
extern struct tf_kernel_builder {
    tf_create_fn *create;
    tf_compute_fn *compute;
    tf_destroy_fn *destroy;
} shim_opener, shim_runner;

#endif
