#include "destination.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

kiln_error *cli_check_destination(const char *path, const char *model) {
    struct stat file, source;
    bool exists = !stat(path, &file);
    if (path[strlen(path) - 1] == '/' || (exists && S_ISDIR(file.st_mode))) {
        return CLI_MISTAKE("'%s' is a folder; name a file", path);
    }
    if (exists && model && !stat(model, &source) && file.st_dev == source.st_dev &&
        file.st_ino == source.st_ino) {
        return CLI_MISTAKE("'%s' is the model itself; name another file", path);
    }
    if (exists && !S_ISREG(file.st_mode)) return NULL;
    char *copy = strdup(path);
    if (!copy) return kiln_out_of_memory();
    kiln_error *error = access(dirname(copy), W_OK) ? kiln_file_error("write", path) : NULL;
    free(copy);
    return error;
}
