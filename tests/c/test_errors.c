/* Joining errors. */
#include "base/error.h"
#include "check.h"

/* Copying the message at each join would move some 10^13 bytes. */
static void test_a_million_errors_are_joined(void) {
    enum { COUNT = 1000000 };
    static const char line[] = "this node is one of a great many at fault";
    kiln_error *all = kiln_errorf(KILN_UNSUPPORTED, "%s", line);
    for (int i = 1; i < COUNT; i++) {
        all = kiln_error_join(all, kiln_errorf(KILN_INVALID_MODEL, "%s", line));
    }
    CHECK(kiln_error_status(all) == KILN_UNSUPPORTED);
    CHECK(strlen(kiln_error_message(all)) == COUNT * sizeof line - 1);
    kiln_error_free(all);
}

int main(void) {
    test_a_million_errors_are_joined();
    return 0;
}
