/* The table of flags, which drives parsing and help. */
#ifndef KILN_CLI_FLAGS_H
#define KILN_CLI_FLAGS_H

#include "options.h"

/* Stores `text` in `field`, or says what is wrong with it. */
typedef kiln_error *cli_value_fn(cli_options *options, const char *text, void *field);

typedef struct cli_flag {
    const char *name;
    const char *value_name; /* NULL for a switch, whose field is a bool. */
    unsigned groups;
    size_t offset; /* In cli_options. */
    cli_value_fn *store;
    const char *help;
    const char *short_name;
} cli_flag;

extern const cli_flag cli_flags[];
extern const size_t cli_flag_count;

/* Only a flag that stores with this may be given more than once. */
cli_value_fn cli_append_word;

#endif
