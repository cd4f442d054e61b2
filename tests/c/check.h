/* Assertions for the C tests. A failed one ends the program. */
#ifndef KILN_TESTS_CHECK_H
#define KILN_TESTS_CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kiln/error.h"

static inline void check_at(int holds, const char *file, int line, const char *what) {
    if (holds) return;
    fprintf(stderr, "%s:%d: %s\n", file, line, what);
    exit(1);
}

static inline void check_ok_at(kiln_error *error, const char *file, int line) {
    check_at(!error, file, line, kiln_error_message(error));
}

static inline void check_fails_at(kiln_error *error, const char *part, const char *file, int line) {
    check_at(error != NULL, file, line, "an error was expected");
    check_at(strstr(kiln_error_message(error), part) != NULL, file, line,
             kiln_error_message(error));
    kiln_error_free(error);
}

#define CHECK(condition) check_at(!!(condition), __FILE__, __LINE__, #condition)
#define CHECK_OK(call) check_ok_at((call), __FILE__, __LINE__)
/* The call must fail with a message that contains `part`. */
#define CHECK_FAILS(call, part) check_fails_at((call), (part), __FILE__, __LINE__)

#endif
