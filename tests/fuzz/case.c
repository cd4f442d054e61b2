#include "case.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../c/check.h"

kiln_pb_field case_field(const fuzz_case *c, uint32_t number) {
    kiln_pb_cursor cursor = {c->message};
    kiln_pb_field field, found = {0};
    while (kiln_pb_next(&cursor, &field)) {
        if (field.number == number) found = field;
    }
    return found;
}

kiln_strings case_strings(fuzz_case *c, uint32_t number) {
    KILN_VEC(const char *) strings = {0};
    kiln_pb_cursor cursor = {c->message};
    for (kiln_pb_field field; kiln_pb_next(&cursor, &field);) {
        if (field.number != number) continue;
        char *text = kiln_arena_string(&c->arena, (const char *)field.bytes.data, field.bytes.size);
        CHECK(text && KILN_PUSH(&c->arena, &strings, text));
    }
    return (kiln_strings){strings.at, strings.count};
}

const char *case_string(fuzz_case *c, uint32_t number) {
    kiln_strings all = case_strings(c, number);
    return all.count ? all.at[all.count - 1] : NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(case_folder(), remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

const char *case_folder(void) {
    static kiln_label path;
    if (*path.text) return path.text;
    kiln_label_printf(&path, "%s/kiln-fuzz-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    CHECK(mkdtemp(path.text) && !atexit(remove_folder));
    kiln_label variables = path;
    kiln_label_printf(&variables, "/variables");
    CHECK(!mkdir(variables.text, S_IRWXU));
    return path.text;
}

const char *case_file(fuzz_case *c, const char *name, kiln_bytes contents) {
    const char *path = kiln_arena_printf(&c->arena, "%s/%s", case_folder(), name);
    CHECK(path);
    unlink(path);
    if (!contents.data) return path;
    int file = open(path, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
    CHECK(write(file, contents.data, contents.size) == (ssize_t)contents.size && !close(file));
    return path;
}

bool succeeds(kiln_error *error) {
    if (!error) return true;
    if (kiln_error_status(error) == KILN_INTERNAL_ERROR) must_succeed(error);
    if (getenv("KILN_FUZZ_VERBOSE")) fprintf(stderr, "%s\n", kiln_error_message(error));
    kiln_error_free(error);
    return false;
}

void must_succeed(kiln_error *error) {
    if (!error) return;
    fprintf(stderr, "Unexpected error: %s\n", kiln_error_message(error));
    abort();
}

kiln_build_options small_build_options(void) {
    return (kiln_build_options){.struct_size = sizeof(kiln_build_options),
                                .device = "cpu",
                                .threads = 1,
                                .max_folded = 1 << 20,
                                .max_nodes = 5000};
}
