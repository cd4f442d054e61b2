/* The engine file. docs/engine-format.md gives its layout. */
#ifndef KILN_ENGINE_FILE_H
#define KILN_ENGINE_FILE_H

#include "ir/graph.h"
#include "kiln/builder.h"

/* What a file holds. */
typedef struct kiln_engine_contents {
    kiln_graph *graph;
    const char *backend; /* The name of the back end that it was built for. */
    kiln_precision precision;
    uint64_t workspace;
    kiln_bytes cache;  /* That back end's tactics and code. */
    kiln_bytes recipe; /* What a refit needs, with a checksum of its own; or nothing. */
    /* Set by reading. */
    kiln_bytes weights;
    uint32_t weights_crc;
} kiln_engine_contents;

bool kiln_engine_file_has_magic(kiln_bytes file);
/* Fails, with the way out, if the file is one of NVIDIA's engines. */
KILN_MUST_USE kiln_error *kiln_refuse_tensorrt_engine(kiln_bytes file);

/* Checks everything but the large weights, which it does not touch. `file` is aligned to
 * KILN_ALIGNMENT and outlives the contents; the caller destroys the graph, on failure too. */
KILN_MUST_USE kiln_error *kiln_engine_file_read(kiln_bytes file, kiln_engine_contents *out);
KILN_MUST_USE kiln_error *kiln_engine_file_check_weights(const kiln_engine_contents *contents);

/* With a NULL `path` it only measures. `out_size` may be NULL. */
KILN_MUST_USE kiln_error *kiln_engine_file_write(const kiln_engine_contents *contents,
                                                 const char *path, uint64_t *out_size);
/* `buffer` has the size that was measured. */
KILN_MUST_USE kiln_error *kiln_engine_file_copy(const kiln_engine_contents *contents, char *buffer);

/* In lower case, such as "fp16". */
static inline const char *kiln_precision_name(kiln_precision precision) {
    static const char *const names[] = {"fp32", "fp16", "bf16", "int8"};
    return names[precision];
}

#endif
