#include "layers.h"

#include <stdlib.h>
#include <string.h>

#include "api/describe_node.h"
#include "api/engine.h"
#include "console.h"
#include "folder.h"
#include "npy.h"

typedef struct saver {
    kiln_arena *arena;
    const kiln_engine *engine;
    const char *folder;
    const size_t *numbers;
    bool *was_saved; /* By node id. */
    kiln_text index;
    size_t saved_count;
} saver;

static kiln_error *save(const saver *s, const char *name, const kiln_view *array) {
    char *path = name ? kiln_arena_printf(s->arena, "%s/%s", s->folder, name) : NULL;
    return path ? cli_npy_write(path, array) : kiln_out_of_memory();
}

/* Gives the slot's elements, dense and on the host, in memory that the caller frees. */
static kiln_error *read_slot(const kiln_backend *backend, kiln_session *session,
                             const kiln_slot *slot, const void *address, char **out_data) {
    const kiln_shape *shape = &slot->view.shape;
    size_t element = kiln_dtype_size(slot->view.dtype);
    size_t row = slot->pitch ? (size_t)shape->dims[shape->rank - 1] * element : slot->size;
    size_t rows = slot->size / row, pitch = (size_t)slot->pitch * element;
    size_t span = (rows - 1) * pitch + row;
    *out_data = malloc(span);
    if (!*out_data) return kiln_out_of_memory();
    if (backend->has_device_memory) {
        KILN_TRY(backend->copy(session, KILN_COPY_TO_HOST, *out_data, address, span));
    } else {
        memcpy(*out_data, address, span);
    }
    for (size_t i = 1; i < rows; i++) memmove(*out_data + i * row, *out_data + i * pitch, row);
    return NULL;
}

static kiln_error *save_result(saver *s, kiln_session *session, const kiln_step *step, int output,
                               const kiln_bindings *bindings) {
    const kiln_slot *slot = step->outputs[output];
    if (!slot->size || slot->first_step < 0) return NULL;
    size_t number = s->numbers[step->node->id];
    const char *name = kiln_arena_printf(s->arena, "layer%zu.%d.npy", number, output);
    char *data;
    kiln_error *error =
        read_slot(s->engine->backend, session, slot, kiln_slot_address(slot, bindings), &data);
    if (!error) error = save(s, name, &(kiln_view){slot->view.dtype, slot->view.shape, data});
    free(data);
    KILN_TRY(error);
    kiln_text_printf(&s->index, "%s\n  {\"node\": %zu, \"output\": %d, \"file\": \"%s\"}",
                     s->saved_count++ ? "," : "", number, output, name);
    return NULL;
}

static kiln_error *save_plan(void *user, kiln_session *session, const kiln_plan *plan,
                             const kiln_bindings *bindings) {
    saver *s = user;
    for (size_t i = 0; i < plan->steps.count; i++) {
        const kiln_step *step = plan->steps.at[i];
        if (s->was_saved[step->node->id]) continue;
        s->was_saved[step->node->id] = true;
        for (int output = 0; output < step->node->output_count; output++) {
            KILN_TRY(save_result(s, session, step, output, bindings));
        }
    }
    return NULL;
}

static kiln_error *run_and_save(saver *s, kiln_context *context, const kiln_run_options *options,
                                cli_inputs *inputs) {
    const kiln_tensor *tensors = cli_input_tensors(inputs);
    if (!tensors) return kiln_out_of_memory();
    char *description;
    KILN_TRY(kiln_engine_describe(s->engine, KILN_DESCRIBE_JSON, &description));
    kiln_text_printf(&s->index, "{\"engine\": %s, \"results\": [", description);
    kiln_description_free(description);
    KILN_TRY(kiln_context_run(context, options, tensors, inputs->count));
    kiln_text_puts(&s->index, "]}\n");

    for (size_t i = 0; i < inputs->count; i++) {
        KILN_TRY(save(s, kiln_arena_printf(s->arena, "input%zu.npy", i), &inputs->arrays[i]));
    }
    for (size_t i = 0; i < kiln_engine_output_count(s->engine); i++) {
        kiln_view output = cli_output_view(context, i);
        KILN_TRY(save(s, kiln_arena_printf(s->arena, "output%zu.npy", i), &output));
    }
    char *path = kiln_arena_printf(s->arena, "%s/layers.json", s->folder);
    return path ? cli_save_text(&s->index, path) : kiln_out_of_memory();
}

kiln_error *cli_run_and_save_layers(kiln_context *context, const kiln_run_options *options,
                                    cli_inputs *inputs, const char *folder) {
    const kiln_graph *graph = inputs->engine->contents.graph;
    saver s = {&inputs->arena, inputs->engine, folder, kiln_number_nodes(&inputs->arena, graph),
               KILN_NEW(&inputs->arena, bool, graph->node_count)};
    if (!s.numbers || !s.was_saved) return kiln_out_of_memory();
    KILN_TRY(cli_make_folder(folder));
    kiln_observer observer = {.keeps_results = true, .after_plan = save_plan, .user = &s};
    kiln_executor_observe(kiln_context_executor(context), &observer);
    kiln_error *error = run_and_save(&s, context, options, inputs);
    kiln_text_free(&s.index);
    return error;
}
