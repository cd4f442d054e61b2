/* A checkpoint's tensors: a sorted table in PREFIX.index that points into PREFIX.data-* shards. */
#ifndef KILN_IMPORT_TF_BUNDLE_H
#define KILN_IMPORT_TF_BUNDLE_H

#include "import/data_file.h"
#include "ir/builder.h"

typedef struct kiln_tf_bundle {
    kiln_arena *arena;
    kiln_graph *graph; /* Keeps the files mapped. */
    const char *prefix;
    kiln_map entries; /* kiln_bytes of BundleEntryProtos. */
    kiln_data_file *shards;
    uint64_t shard_count;
} kiln_tf_bundle;

KILN_MUST_USE kiln_error *kiln_tf_bundle_open(kiln_arena *arena, kiln_graph *graph,
                                              const char *prefix, kiln_tf_bundle *out);

/* The tensor under `key`, checked against its checksum. `slice` is empty, or a RestoreV2 node's
 * description of one part of it, such as "100 8 0,50:-". */
kiln_value *kiln_tf_bundle_read(kiln_tf_bundle *bundle, kiln_builder *b, const char *key,
                                const char *slice);

#endif
