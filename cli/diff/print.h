/* Showing the changes between two models. */
#ifndef KILN_CLI_DIFF_PRINT_H
#define KILN_CLI_DIFF_PRINT_H

#include "diff/changes.h"

/* Grouped by name scope, with like changes counted together. */
KILN_MUST_USE kiln_error *cli_print_changes_by_scope(kiln_arena *arena,
                                                     const cli_diff_side sides[2],
                                                     const cli_changes *changes, kiln_text *out);
void cli_print_change_totals(const cli_changes *changes, kiln_text *out);
/* One on each line. */
void cli_print_all_changes(const cli_changes *changes, kiln_text *out);
/* A JSON array. */
void cli_print_changes_json(const cli_changes *changes, kiln_text *out);

#endif
