/* What the command says on stderr, and its results on stdout. */
#ifndef KILN_CLI_CONSOLE_H
#define KILN_CLI_CONSOLE_H

#include <stdio.h>

#include "base/text.h"

/* Shows progress if stderr is a terminal. With `quiet`, only notices and errors show. */
void cli_console_start(bool quiet);

/* For the library's options, and for the command's own remarks. */
kiln_log_fn cli_write_log;
extern const kiln_log cli_log;

/* Prints each line of the error, and frees it. */
void cli_report(kiln_error *error);

/* Prints a result. Control characters, which a model's names may hold, cannot reach a terminal. */
void cli_print(const char *text);
void cli_put_visibly(FILE *out, const char *text, size_t length);
/* Prints and frees `text`, unless memory ran out while it was written. */
KILN_MUST_USE kiln_error *cli_print_text(kiln_text *text);
/* Writes it to a file instead. */
KILN_MUST_USE kiln_error *cli_save_text(kiln_text *text, const char *path);

#endif
