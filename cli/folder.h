/* Folders that results are saved in. */
#ifndef KILN_CLI_FOLDER_H
#define KILN_CLI_FOLDER_H

#include "base/error.h"

/* Makes the folder and those above it, unless they exist. */
KILN_MUST_USE kiln_error *cli_make_folder(const char *path);

#endif
