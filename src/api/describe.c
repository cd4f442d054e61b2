/* Describing engines. */
#include <stdlib.h>
#include <string.h>

#include "api/describe_survey.h"
#include "api/engine.h"
#include "base/file.h"
#include "cpu/cpu.h"
#include "cuda/cuda.h"

static kiln_subject subject_of(const kiln_engine_contents *contents) {
    return (kiln_subject){.graph = contents->graph,
                          .format = kiln_graph_fact(contents->graph, "format"),
                          .engine = contents};
}

kiln_error *kiln_engine_describe(const kiln_engine *engine, kiln_description form,
                                 char **out_text) {
    if (out_text) *out_text = NULL;
    if (!engine || !out_text)
        return kiln_errorf(KILN_INVALID_ARGUMENT, "the engine or out_text is NULL");
    kiln_subject subject = subject_of(&engine->contents);
    subject.backend = engine->backend;
    subject.schedule = engine->schedule;
    KILN_TRY(kiln_engine_file_size(engine, &subject.size));
    return kiln_describe_subject(&subject, form, out_text);
}

static kiln_error *describe_contents(const kiln_engine_contents *contents, uint64_t size,
                                     kiln_description form, char **out_text) {
    kiln_schedule *schedule;
    KILN_TRY(kiln_schedule_create(contents->graph, &schedule));
    kiln_subject subject = subject_of(contents);
    bool is_cuda = !strcmp(contents->backend, kiln_cuda_backend.name);
    subject.backend = is_cuda ? &kiln_cuda_backend : &kiln_cpu_backend;
    subject.schedule = schedule;
    subject.size = size;
    kiln_error *error = kiln_describe_subject(&subject, form, out_text);
    kiln_schedule_destroy(schedule);
    return error;
}

kiln_error *kiln_describe_engine_file(const char *path, kiln_description form, char **out_text) {
    if (out_text) *out_text = NULL;
    if (!path || !out_text)
        return kiln_errorf(KILN_INVALID_ARGUMENT, "the path or out_text is NULL");
    kiln_bytes file;
    KILN_TRY(kiln_file_map(path, &file));
    kiln_engine_contents contents = {0};
    kiln_error *error = kiln_engine_file_read(file, &contents);
    if (!error) error = describe_contents(&contents, file.size, form, out_text);
    kiln_graph_destroy(contents.graph);
    kiln_file_unmap(file);
    return kiln_error_note(error, "%s", path);
}

void kiln_description_free(char *text) {
    free(text);
}
