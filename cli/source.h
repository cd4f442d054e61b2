/* The MODEL or ENGINE that a command works on: its first file. */
#ifndef KILN_CLI_SOURCE_H
#define KILN_CLI_SOURCE_H

#include "options.h"

kiln_build_options cli_build_options(const cli_options *options);

/* The mistakes in --shape and --const that show without reading a model. */
KILN_MUST_USE kiln_error *cli_check_import_flags(const cli_options *options);
/* Those, and the flags that do not apply to this kind of file. `engine_flag` is one of the flags
 * for reading a model that the command honours for an engine too, or NULL. */
KILN_MUST_USE kiln_error *cli_check_source(const cli_options *options, const char *engine_flag);

/* Opens an engine file, or builds a model in memory. */
KILN_MUST_USE kiln_error *cli_open_source(const cli_options *options, kiln_engine **out_engine);

#endif
