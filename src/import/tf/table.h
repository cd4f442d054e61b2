/* LevelDB's tables, in which a checkpoint keeps its index. */
#ifndef KILN_IMPORT_TF_TABLE_H
#define KILN_IMPORT_TF_TABLE_H

#include "base/map.h"
#include "base/text.h"

/* Maps each key to the kiln_bytes of its value, which lies in `file`. */
KILN_MUST_USE kiln_error *kiln_tf_table_read(kiln_arena *arena, kiln_bytes file, kiln_map *out);
/* Checksums are stored rotated and offset, in tables and for a checkpoint's tensors alike. */
bool kiln_tf_checksum_matches(kiln_bytes bytes, uint32_t stored);

#endif
