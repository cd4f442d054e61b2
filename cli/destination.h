/* A file that a command is going to write. */
#ifndef KILN_CLI_DESTINATION_H
#define KILN_CLI_DESTINATION_H

#include "options.h"

/* Finds out before the work, which may take a while, that its result would have nowhere to go, or
 * would replace `model`, which may be NULL. */
KILN_MUST_USE kiln_error *cli_check_destination(const char *path, const char *model);

#endif
