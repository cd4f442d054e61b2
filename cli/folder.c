#include "folder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"

kiln_error *cli_make_folder(const char *path) {
    char *partial = strdup(path);
    if (!partial) return kiln_out_of_memory();
    for (char *slash = strchr(partial, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(partial, 0777); /* Whatever goes wrong here shows below. */
        *slash = '/';
    }
    free(partial);
    struct stat status;
    if (!mkdir(path, 0777)) return NULL;
    if (errno == EEXIST && !stat(path, &status) && S_ISDIR(status.st_mode)) return NULL;
    return kiln_file_error("make the folder", path);
}

char *cli_path_for(kiln_arena *arena, const char *folder, const char *name, const char *ending) {
    static const char kept[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-";
    char *path = kiln_arena_printf(arena, "%s/%s%s", folder, name, ending);
    if (!path) return NULL;
    char *to = path + strlen(folder) + 1;
    unsigned char previous = 0;
    for (const char *from = to; *from; from++) {
        bool continues_character = previous >= 0x80 && (*from & 0xc0) == 0x80;
        previous = (unsigned char)*from;
        if (!continues_character) *to++ = strchr(kept, *from) ? *from : '_';
    }
    *to = 0;
    return path;
}
