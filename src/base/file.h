/* Mapped input files, and output files that appear whole or not at all. */
#ifndef KILN_BASE_FILE_H
#define KILN_BASE_FILE_H

#include "base/text.h"

/* Maps a regular file for reading. An empty file gives size 0. Errors name the path. */
KILN_MUST_USE kiln_error *kiln_file_map(const char *path, kiln_bytes *out_mapping);
/* The same, but read into memory that later changes of the file do not reach. Not for evicting. */
KILN_MUST_USE kiln_error *kiln_file_read(const char *path, kiln_bytes *out_mapping);
/* Accepts a zeroed mapping. */
void kiln_file_unmap(kiln_bytes mapping);
/* Takes the whole pages inside `part` of a mapped file out of the process's resident memory.
 * They stay readable. Only for memory that came from kiln_file_map(). */
void kiln_file_evict(kiln_bytes part);

/* Writes the parts one after another under a temporary name, syncs, and renames to `path`, or to
 * the file that it links to. */
KILN_MUST_USE kiln_error *kiln_file_write(const char *path, const kiln_bytes *parts, size_t count);

/* "cannot <action> '<path>': <errno's text>". */
KILN_MUST_USE KILN_NEVER_NULL kiln_error *kiln_file_error(const char *action, const char *path);

#endif
