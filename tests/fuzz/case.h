/* What the fuzz targets share. Each input, a case, is a protobuf message whose fields are the files
 * and options of one use of Kiln. seeds.py writes the same field numbers. */
#ifndef KILN_TESTS_FUZZ_CASE_H
#define KILN_TESTS_FUZZ_CASE_H

#include "base/arena.h"
#include "base/protobuf.h"
#include "kiln/kiln.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct fuzz_case {
    kiln_bytes message;
    kiln_arena arena;
} fuzz_case;

/* The last field with that number. Its bytes have no `data` if there is none. */
kiln_pb_field case_field(const fuzz_case *c, uint32_t number);
/* Every field with that number. */
kiln_strings case_strings(fuzz_case *c, uint32_t number);
/* NULL if there is none. */
const char *case_string(fuzz_case *c, uint32_t number);

/* A folder of this process's own in TMPDIR, which scripts/fuzz removes. */
const char *case_folder(void);
/* Writes a file there, or removes it if `contents` has no data. Gives its path. */
const char *case_file(fuzz_case *c, const char *name, kiln_bytes contents);

/* Frees the error and tells whether there was none. An internal error is a finding. */
bool succeeds(kiln_error *error);
/* Any error is a finding. */
void must_succeed(kiln_error *error);

/* Limits that keep a case quick, so that what gets past them is a finding. */
kiln_build_options small_build_options(void);
/* Runs twice on inputs that `seed` makes up, and reads all of the outputs. */
void run_engine(kiln_engine *engine, uint64_t seed);

#endif
