#include "case.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../c/check.h"

static void stop_gracefully(int signal_number) {
    (void)signal_number;
    raise(SIGUSR1);
}

/* libFuzzer only has a limit on elapsed time. This lets `ulimit -t` end a run as that would. */
__attribute__((constructor)) static void honour_cpu_limit(void) {
    sigaction(SIGXCPU, &(struct sigaction){.sa_handler = stop_gracefully, .sa_flags = SA_RESTART},
              NULL);
}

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

const char *case_folder(void) {
    static kiln_label path;
    if (*path.text) return path.text;
    kiln_label_printf(&path, "%s/kiln-fuzz-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    CHECK(mkdtemp(path.text));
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
