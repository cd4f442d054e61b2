/* The figures behind a description, worked out once for its text and its JSON form. */
#ifndef KILN_API_DESCRIBE_SURVEY_H
#define KILN_API_DESCRIBE_SURVEY_H

#include "engine/file.h"
#include "import/outline.h"
#include "kiln/describe.h"
#include "runtime/schedule.h"

/* What is described: an engine or a model. */
typedef struct kiln_subject {
    const kiln_graph *graph; /* Unfinished if there is a `problem`. */
    const char *format;      /* Of the model. May be NULL. */
    uint64_t size;           /* Of the engine file; 0 for a model. */
    /* For an engine. */
    const kiln_engine_contents *engine;
    const kiln_backend *backend;
    const kiln_schedule *schedule;
    /* For a model. */
    const kiln_import_request *request;
    const kiln_outline *outline; /* May be NULL. */
    const char *problem;         /* Why it cannot be built, or NULL. */
    const char *suggestion;      /* A `kiln build` line, or NULL. */
    const char *advice;          /* Lines on other flags, or NULL. */
} kiln_subject;

typedef struct kiln_surveyed_node {
    const kiln_node *node;
    double operations;
} kiln_surveyed_node;

typedef struct kiln_surveyed_weight {
    const kiln_value *value;
    const kiln_node *first_user;
    size_t uses;
} kiln_surveyed_weight;

typedef KILN_VEC(kiln_operator_tally) kiln_tallies;

typedef struct kiln_survey {
    kiln_subject subject;
    kiln_arena arena;
    KILN_VEC(kiln_surveyed_node) nodes;     /* Inner regions after their owner; no Yields. */
    KILN_VEC(kiln_surveyed_weight) weights; /* Largest first. */
    kiln_tallies operators;                 /* Kiln's own, most used first. */
    kiln_tallies source_operators;          /* For a model: its own, most used first. */
    uint64_t source_operator_count;
    uint64_t weight_bytes, weight_bytes_by_dtype[KILN_DTYPE_COUNT];
    /* At the tuned sizes, with 1 for other open ones, and with each loop run once. */
    double operations, activation_bytes;
    bool has_guessed_sizes; /* An open size other than a batch was taken as 1. */
} kiln_survey;

/* "cpu", or the back end's name. For an engine only. */
const char *kiln_survey_device(const kiln_survey *survey, const kiln_node *node);
/* The value's shape at the sizes that the survey counts with. */
kiln_shape kiln_survey_shape(const kiln_survey *survey, const kiln_value *value);
/* NULL if the graph is unfinished. */
const kiln_value *kiln_survey_output(const kiln_survey *survey, size_t index);

KILN_MUST_USE kiln_error *kiln_survey_print(kiln_survey *survey, bool in_detail, kiln_text *out);
KILN_MUST_USE kiln_error *kiln_survey_print_json(kiln_survey *survey, kiln_text *out);

/* Gives text that the caller frees, or NULL on failure. */
KILN_MUST_USE kiln_error *kiln_describe_subject(const kiln_subject *subject, kiln_description form,
                                                char **out_text);

#endif
