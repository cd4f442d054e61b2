#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/integer.h"

kiln_error *kiln_file_error(const char *action, const char *path) {
    return kiln_errorf(errno == ENOMEM ? KILN_OUT_OF_MEMORY : KILN_IO_ERROR, "cannot %s '%s': %s",
                       action, path, strerror(errno));
}

static kiln_error *read_open_file(int fd, const char *path, uint8_t *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = read(fd, data + done, size - done);
        if (count < 0 && errno != EINTR) return kiln_file_error("read", path);
        if (count == 0) return kiln_errorf(KILN_IO_ERROR, "'%s' shrank while it was read", path);
        if (count > 0) done += (size_t)count;
    }
    return NULL;
}

static kiln_error *map_open_file(int fd, const char *path, bool copies, kiln_bytes *out_mapping) {
    struct stat status;
    if (fstat(fd, &status)) return kiln_file_error("read", path);
    if (!S_ISREG(status.st_mode)) {
        return kiln_errorf(KILN_IO_ERROR, "cannot read '%s': it is %s", path,
                           S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
    }
    if (!status.st_size) return NULL;
    size_t size = (size_t)status.st_size;
    void *data = copies
                     ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                     : mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED) return kiln_file_error("map", path);
    kiln_error *error = copies ? read_open_file(fd, path, data, size) : NULL;
    if (error) munmap(data, size);
    if (!error) *out_mapping = (kiln_bytes){data, size};
    return error;
}

static kiln_error *map_path(const char *path, bool copies, kiln_bytes *out_mapping) {
    *out_mapping = (kiln_bytes){0};
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return kiln_file_error("open", path);
    kiln_error *error = map_open_file(fd, path, copies, out_mapping);
    close(fd);
    return error;
}

kiln_error *kiln_file_map(const char *path, kiln_bytes *out_mapping) {
    return map_path(path, false, out_mapping);
}

kiln_error *kiln_file_read(const char *path, kiln_bytes *out_mapping) {
    return map_path(path, true, out_mapping);
}

void kiln_file_unmap(kiln_bytes mapping) {
    if (mapping.size) munmap((void *)mapping.data, mapping.size);
}

void kiln_file_evict(kiln_bytes part) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t skipped = kiln_round_up((uintptr_t)part.data, page) - (uintptr_t)part.data;
    if (part.size < skipped + page) return;
    madvise((void *)(part.data + skipped), (part.size - skipped) / page * page, MADV_DONTNEED);
}

/* Parts go together, since Linux caches a long write in huge pages, which map and read faster. */
static bool write_parts(int fd, const kiln_bytes *parts, size_t count) {
    for (size_t first = 0, done = 0;;) {
        for (; first < count && done >= parts[first].size; first++) done -= parts[first].size;
        if (first == count) return true;
        struct iovec pieces[256];
        size_t used = 0;
        for (; used < KILN_COUNT_OF(pieces) && first + used < count; used++) {
            const size_t skipped = used ? 0 : done;
            const kiln_bytes part = parts[first + used];
            pieces[used] = (struct iovec){part.size ? (void *)(part.data + skipped) : NULL,
                                          part.size - skipped};
        }
        ssize_t written = writev(fd, pieces, (int)used);
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) done += (size_t)written;
    }
}

/* For a device or a pipe, which a rename would replace with a file, and a file with no name. */
static kiln_error *write_in_place(const char *path, const kiln_bytes *parts, size_t count) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0) return kiln_file_error("write", path);
    kiln_error *error = write_parts(fd, parts, count) ? NULL : kiln_file_error("write", path);
    close(fd);
    return error;
}

/* Makes the rename last. The file is whole either way, so a folder that cannot sync is no error. */
static void sync_folder(const char *folder) {
    int fd = open(folder, O_RDONLY | O_CLOEXEC | O_DIRECTORY);
    if (fd < 0) return;
    fsync(fd);
    close(fd);
}

/* A file that is to take the place of another. */
typedef struct successor {
    const char *folder;
    const struct stat *predecessor; /* NULL if there is none. */
    const kiln_bytes *parts;
    size_t count;
    char name[PATH_MAX + 64];
} successor;

static void choose_name(successor *file) {
    static atomic_uint serial;
    snprintf(file->name, sizeof file->name, "%s/.kiln-%ld-%u.tmp", file->folder, (long)getpid(),
             serial++);
}

static bool fill(int fd, const successor *file) {
    /* Some file systems have no permissions to keep. */
    if (file->predecessor) fchmod(fd, file->predecessor->st_mode & ACCESSPERMS);
    return write_parts(fd, file->parts, file->count) && !fsync(fd);
}

/* Names the file only once it is whole, so that a kill or a power cut leaves nothing behind. */
static bool write_unnamed(successor *file) {
    int fd = open(file->folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, DEFFILEMODE);
    if (fd < 0) return false;
    char handle[32];
    snprintf(handle, sizeof handle, "/proc/self/fd/%d", fd);
    choose_name(file);
    bool is_written =
        fill(fd, file) && !linkat(AT_FDCWD, handle, AT_FDCWD, file->name, AT_SYMLINK_FOLLOW);
    close(fd);
    return is_written;
}

/* For file systems that have no unnamed files, and to learn why a write failed. */
static kiln_error *write_named(successor *file, const char *path) {
    int fd;
    do {
        choose_name(file);
        fd = open(file->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
    } while (fd < 0 && errno == EEXIST);
    if (fd < 0) return kiln_file_error("write", path);
    kiln_error *error = fill(fd, file) ? NULL : kiln_file_error("write", path);
    close(fd);
    if (error) unlink(file->name);
    return error;
}

static kiln_error *replace(const char *path, successor *file) {
    if (!write_unnamed(file)) KILN_TRY(write_named(file, path));
    if (rename(file->name, path)) {
        kiln_error *error = kiln_file_error("write", path);
        unlink(file->name);
        return error;
    }
    sync_folder(file->folder);
    return NULL;
}

kiln_error *kiln_file_write(const char *path, const kiln_bytes *parts, size_t count) {
    struct stat status;
    bool exists = !stat(path, &status);
    if (exists && !S_ISREG(status.st_mode)) return write_in_place(path, parts, count);
    /* A rename would replace a link, even /dev/stdout, and leave the file that it leads to. */
    char target[PATH_MAX];
    struct stat link;
    if (exists && !lstat(path, &link) && S_ISLNK(link.st_mode)) {
        if (!realpath(path, target)) return write_in_place(path, parts, count);
        path = target;
    }
    char *copy = strdup(path);
    if (!copy) return kiln_out_of_memory();
    kiln_error *error =
        replace(path, &(successor){dirname(copy), exists ? &status : NULL, parts, count});
    free(copy);
    return error;
}
