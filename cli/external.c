#include "external.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

kiln_error *cli_run_external(char **argv) {
    char *name = argv[0];
    char self[PATH_MAX], program[NAME_MAX + 1], neighbour[sizeof self + sizeof program];
    if (strchr(name, '/') || strlen(name) > NAME_MAX - strlen("kiln-")) return NULL;
    snprintf(program, sizeof program, "kiln-%s", name);
    argv[0] = program;
    if (realpath("/proc/self/exe", self)) {
        setenv("KILN_COMMAND", self, true);
        int folder_length = (int)(strrchr(self, '/') - self);
        snprintf(neighbour, sizeof neighbour, "%.*s/%s", folder_length, self, program);
        if (!access(neighbour, F_OK)) argv[0] = neighbour;
    }
    execvp(argv[0], argv);
    /* A folder on the PATH that cannot be searched gives EACCES. */
    bool is_missing = argv[0] == program && (errno == ENOENT || errno == EACCES);
    kiln_error *error = is_missing ? NULL : kiln_file_error("run", argv[0]);
    argv[0] = name;
    return error;
}
