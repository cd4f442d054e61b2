/* `kiln NAME` runs the program `kiln-NAME`, as git does. */
#ifndef KILN_CLI_EXTERNAL_H
#define KILN_CLI_EXTERNAL_H

#include "base/error.h"

/* Replaces the process with kiln-`argv[0]`, taken from beside this program or else from the PATH.
 * KILN_COMMAND tells it where this program is. Returns NULL if there is no such program. */
KILN_MUST_USE kiln_error *cli_run_external(char **argv);

#endif
