/* NumPy's .npy files. */
#ifndef KILN_CLI_NPY_H
#define KILN_CLI_NPY_H

#include "base/arena.h"
#include "base/shape.h"

/* Gives the array row-major and in native byte order, in `arena`. Two-byte raw elements, which is
 * how NumPy saves bfloat16, read as that. */
KILN_MUST_USE kiln_error *cli_npy_parse(kiln_arena *arena, kiln_bytes file, kiln_view *out);
/* The same from a file, which errors name. */
KILN_MUST_USE kiln_error *cli_npy_read(kiln_arena *arena, const char *path, kiln_view *out);
KILN_MUST_USE kiln_error *cli_npy_write(const char *path, const kiln_view *array);

#endif
