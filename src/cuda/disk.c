#include "cuda/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/crc32c.h"
#include "base/file.h"

/* False if there is no cache. */
static bool entry_path(const char *kind, uint64_t key, kiln_text *out) {
    const char *own = secure_getenv("KILN_CACHE_DIR");
    const char *shared = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    if (own) {
        kiln_text_puts(out, own);
    } else if (shared && *shared) {
        kiln_text_printf(out, "%s/kiln", shared);
    } else if (home && *home) {
        kiln_text_printf(out, "%s/.cache/kiln", home);
    }
    if (!out->size) return false;
    kiln_text_printf(out, "/%016" PRIx64 ".%s", key, kind);
    return !out->failed;
}

/* An entry is a CRC-32C and then the contents. */
static bool append_entry(kiln_bytes entry, kiln_text *out) {
    uint32_t crc;
    if (entry.size <= sizeof crc) return false;
    memcpy(&crc, entry.data, sizeof crc);
    if (crc != kiln_crc32c(0, entry.data + sizeof crc, entry.size - sizeof crc)) return false;
    kiln_text_append(out, entry.data + sizeof crc, entry.size - sizeof crc);
    return !out->failed;
}

bool kiln_cuda_disk_read(const char *kind, uint64_t key, kiln_text *out) {
    kiln_text path = {0};
    kiln_bytes mapping = {0};
    if (entry_path(kind, key, &path)) kiln_error_free(kiln_file_map(path.data, &mapping));
    bool found = append_entry(mapping, out);
    kiln_file_unmap(mapping);
    kiln_text_free(&path);
    return found;
}

static void make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

void kiln_cuda_disk_write(const char *kind, uint64_t key, const kiln_text *contents) {
    kiln_text path = {0};
    struct stat old;
    /* Writing to a pipe would wait for ever, and a link leads to what is not the cache's. */
    if (!contents->failed && entry_path(kind, key, &path) &&
        (lstat(path.data, &old) || S_ISREG(old.st_mode))) {
        make_parents(path.data);
        uint32_t crc = kiln_crc32c(0, contents->data, contents->size);
        kiln_bytes parts[] = {{(const uint8_t *)&crc, sizeof crc},
                              {(const uint8_t *)contents->data, contents->size}};
        kiln_error_free(kiln_file_write(path.data, parts, KILN_COUNT_OF(parts)));
    }
    kiln_text_free(&path);
}

/* Each key is one byte of an empty file. */
static int set_lock(int file, short type, off_t start, off_t length) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return fcntl(file, F_OFD_SETLKW, &range);
}

int kiln_cuda_disk_lock(uint64_t key) {
    kiln_text path = {0};
    int file = -1;
    if (entry_path("lock", 0, &path)) {
        make_parents(path.data);
        file = open(path.data, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    }
    kiln_text_free(&path);
    while (file >= 0 && set_lock(file, F_WRLCK, (off_t)(key >> 33), 1) && errno == EINTR) continue;
    return file;
}

void kiln_cuda_disk_unlock(int lock) {
    if (lock < 0) return;
    set_lock(lock, F_UNLCK, 0, 0); /* Closing is not enough: a forked child may share the file. */
    close(lock);
}
