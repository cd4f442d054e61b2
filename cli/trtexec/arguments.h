/* trtexec's command line, and the syntax of its values. */
#ifndef KILN_CLI_TRTEXEC_ARGUMENTS_H
#define KILN_CLI_TRTEXEC_ARGUMENTS_H

#include "base/shape.h"
#include "options.h"

/* A flag under its usual name, without dashes. A switch has the value "". */
typedef struct trt_argument {
    const char *name, *value;
} trt_argument;

typedef struct trt_arguments {
    kiln_arena arena; /* Serves the whole command. */
    KILN_VEC(trt_argument) given;
} trt_arguments;

/* Reports all mistakes together, and says which flags have no effect. */
KILN_MUST_USE kiln_error *trt_parse_arguments(char *const *words, int count, trt_arguments *out);
void trt_print_help(void);

/* Takes out the flags that have no effect because of the others, and says so. */
void trt_drop_idle_flags(trt_arguments *arguments);

/* The last value given, or NULL. */
const char *trt_value(const trt_arguments *arguments, const char *name);
/* For a flag that takes a number, which parsing has checked. */
double trt_number(const trt_arguments *arguments, const char *name, double absent);

/* One NAME:VALUE of a list. */
typedef struct trt_entry {
    const char *name, *value;
} trt_entry;
typedef KILN_VEC(trt_entry) trt_entries;

/* Appends the parts between commas. */
KILN_MUST_USE kiln_error *trt_split(kiln_arena *arena, const char *text, cli_words *out);
/* Appends a list's entries. A name ends at its last colon, unless it is in quotes. */
KILN_MUST_USE kiln_error *trt_parse_entries(kiln_arena *arena, const char *text, trt_entries *out);
/* The same for each time that the flag was given. */
KILN_MUST_USE kiln_error *trt_entries_of(trt_arguments *arguments, const char *flag,
                                         trt_entries *out);
/* Such as "8x3x224x224"; "scalar" and "" have rank 0. Numbers may be negative. */
KILN_MUST_USE kiln_error *trt_parse_dims(const char *text, kiln_shape *out);
kiln_label trt_dims_label(const kiln_shape *shape);
/* A bare number is in MiB. */
KILN_MUST_USE kiln_error *trt_parse_size(const char *text, uint64_t *out_bytes);
/* `pattern` may hold one '*'. A TensorFlow tensor's ":0" may be left out. */
bool trt_name_matches(const char *pattern, const char *name);

#endif
