/* Folders of tensors. */
#ifndef KILN_CLI_FOLDER_H
#define KILN_CLI_FOLDER_H

#include "base/arena.h"

/* Makes the folder and those above it, unless they exist. */
KILN_MUST_USE kiln_error *cli_make_folder(const char *path);
/* The place of a tensor in `folder`, with _ for each character of its name that is not plain. NULL
 * if memory ran out. */
char *cli_path_for(kiln_arena *arena, const char *folder, const char *name, const char *ending);

#endif
