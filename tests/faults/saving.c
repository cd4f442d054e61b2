/* faults_saving MODEL: a save that fails or is killed at any system call leaves the old engine. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "trial.h"
#include "wrap.h"

static int calls_left = -1; /* Until the disk is full. Negative: it never is. */
static bool kills, has_unnamed_files = true;

static bool is_disk_full(void) {
    if (calls_left > 0) {
        calls_left--;
        return false;
    }
    if (calls_left == 0 && kills) raise(SIGKILL);
    errno = ENOSPC;
    return calls_left == 0;
}

/* Writes little at a time, as a system may. */
WRAP(ssize_t, writev, (int fd, const struct iovec *pieces, int count)) {
    enum { MOST_BYTES = 5000 };
    CHECK(count > 0);
    struct iovec first = {pieces->iov_base,
                          pieces->iov_len < MOST_BYTES ? pieces->iov_len : MOST_BYTES};
    return is_disk_full() ? -1 : REAL(writev)(fd, &first, 1);
}

WRAP(int, fsync, (int fd)) {
    (void)fd;
    return is_disk_full() ? -1 : 0;
}

WRAP(int, linkat, (int from_folder, const char *from, int to_folder, const char *to, int flags)) {
    if (is_disk_full() || !has_unnamed_files) return -1;
    return REAL(linkat)(from_folder, from, to_folder, to, flags);
}

WRAP(int, rename, (const char *from, const char *to)) {
    return is_disk_full() ? -1 : REAL(rename)(from, to);
}

static const char path[] = "net.engine";
static kiln_engine *old_engine, *new_engine;

static bool file_holds(const kiln_engine *engine) {
    size_t size;
    CHECK_OK(kiln_engine_serialize(engine, NULL, 0, &size));
    char *bytes = malloc(size);
    CHECK(bytes);
    CHECK_OK(kiln_engine_serialize(engine, bytes, size, &size));
    kiln_bytes file;
    CHECK_OK(kiln_file_map(path, &file));
    bool is_equal = file.size == size && !memcmp(file.data, bytes, size);
    kiln_file_unmap(file);
    free(bytes);
    return is_equal;
}

static int remove_leftovers(void) {
    DIR *listing = opendir(".");
    CHECK(listing);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        count += strcmp(entry->d_name, path) != 0 && !unlink(entry->d_name);
    }
    closedir(listing);
    return count;
}

static void test_a_full_disk(void) {
    CHECK_OK(kiln_engine_save(old_engine, path));
    for (int position = 0;; position++) {
        calls_left = position;
        kiln_error *error = kiln_engine_save(new_engine, path);
        calls_left = -1;
        CHECK(!remove_leftovers() && file_holds(error ? old_engine : new_engine));
        if (!error) {
            CHECK(position > 5);
            return;
        }
        CHECK(kiln_error_status(error) == KILN_IO_ERROR);
        CHECK_FAILS(error, "cannot write 'net.engine': No space left on device");
    }
}

static bool is_killed_at(int position) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (!child) {
        kills = true;
        calls_left = position;
        _exit(kiln_engine_save(new_engine, path) != NULL);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK(!status || WTERMSIG(status) == SIGKILL);
    return status;
}

/* Gives how many of the kills left a temporary file. */
static int test_a_kill(void) {
    int kept_old = 0, leftovers = 0;
    CHECK_OK(kiln_engine_save(old_engine, path));
    for (int position = 0; is_killed_at(position); position++) {
        kept_old += file_holds(old_engine);
        CHECK(file_holds(old_engine) || file_holds(new_engine));
        leftovers += remove_leftovers();
    }
    CHECK(kept_old > 5 && file_holds(new_engine));
    return leftovers;
}

static void test_permissions_stay(void) {
    struct stat status;
    CHECK(!chmod(path, S_IRUSR | S_IWUSR));
    CHECK_OK(kiln_engine_save(old_engine, path));
    CHECK(!stat(path, &status) && (status.st_mode & ACCESSPERMS) == (S_IRUSR | S_IWUSR));
}

/* Neither every file system nor a root without /proc has them. */
static bool can_name_unnamed_files(void) {
    int fd = open(".", O_WRONLY | O_TMPFILE, S_IRUSR);
    return fd >= 0 && !close(fd) && !access("/proc/self/fd", F_OK);
}

int main(int count, char **words) {
    CHECK(count == 2);
    kiln_build_options halved = {sizeof halved, "cpu", .precision = KILN_PRECISION_FP16};
    CHECK_OK(open_or_build(words[1], "cpu", 1, &old_engine));
    CHECK_OK(kiln_build(words[1], &halved, &new_engine));
    char folder[] = "/tmp/kiln-test-XXXXXX";
    CHECK(mkdtemp(folder) && !chdir(folder));

    test_a_full_disk();
    int leftovers = test_a_kill();
    /* Only between naming the whole file and renaming it. */
    CHECK(leftovers == 1 || !can_name_unnamed_files());
    test_permissions_stay();
    has_unnamed_files = false;
    test_a_full_disk();
    test_a_kill();
    test_permissions_stay();

    CHECK(!unlink(path) && !rmdir(folder));
    kiln_engine_release(old_engine);
    kiln_engine_release(new_engine);
    return 0;
}
