/* The MODEL or ENGINE that a command works on: its first file. */
#ifndef KILN_CLI_SOURCE_H
#define KILN_CLI_SOURCE_H

#include "options.h"

kiln_build_options cli_build_options(const cli_options *options);
kiln_run_options cli_run_options(const cli_options *options);

/* A checkpoint counts under the prefix that its files share. */
KILN_MUST_USE kiln_error *cli_check_exists(const char *path);
/* The mistakes in --shape and --const that show without reading a model. */
KILN_MUST_USE kiln_error *cli_check_import_flags(const cli_options *options);
/* Those, and the flags that do not apply to this kind of file. `engine_flags` names the flags for
 * reading a model that the command honours for an engine too. */
KILN_MUST_USE kiln_error *cli_check_source(const cli_options *options, const char *engine_flags);

/* Opens an engine file, or builds a model in memory. */
KILN_MUST_USE kiln_error *cli_open_source(const cli_options *options, kiln_engine **out_engine);

#endif
