/* Running a plugin's step: by its own launch, or else on the host, between two copies. */
#include <stdlib.h>

#include "cuda/run.h"
#include "ops/plugin.h"

enum { MOST_OPERANDS = KILN_PLUGIN_MAX_INPUTS + KILN_MAX_OUTPUTS };

bool kiln_cuda_runs_on_host(const kiln_node *node) {
    return node->op == &kiln_op_plugin && !kiln_plugin_of(node->attrs)->launch_cuda;
}

static kiln_error *copy_through_host(kiln_session *session, const kiln_node *node,
                                     const kiln_view *on_device, kiln_view *on_host) {
    int input_count = node->input_count, count = input_count + node->output_count;
    for (int i = 0; i < count; i++) {
        size_t size = kiln_view_size(&on_device[i]);
        on_host[i] = on_device[i];
        on_host[i].data = kiln_aligned_alloc(size);
        if (!on_host[i].data) return kiln_out_of_memory();
        if (i >= input_count) continue;
        KILN_TRY(
            kiln_cuda_copy(session, KILN_COPY_TO_HOST, on_host[i].data, on_device[i].data, size));
    }
    KILN_TRY(node->op->reference(
        &(kiln_call){node->attrs, on_host, input_count, on_host + input_count}));
    for (int i = input_count; i < count; i++) {
        KILN_TRY(kiln_cuda_copy(session, KILN_COPY_TO_DEVICE, on_device[i].data, on_host[i].data,
                                kiln_view_size(&on_host[i])));
    }
    return NULL;
}

kiln_error *kiln_cuda_run_plugin(kiln_session *session, const kiln_cuda_run *run,
                                 const kiln_cuda_entry *entry) {
    const kiln_node *node = entry->step->node;
    kiln_view views[MOST_OPERANDS];
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        kiln_cuda_place place = entry->command.places[i];
        views[i] = kiln_cuda_operand(entry->step, i)->view;
        views[i].data = kiln_cuda_pointer_to(run->bases[place.base] + place.offset);
    }
    if (!kiln_cuda_runs_on_host(node)) {
        kiln_call call = {node->attrs, views, node->input_count, views + node->input_count};
        return kiln_plugin_launch(&call, session->stream);
    }
    kiln_view on_host[MOST_OPERANDS] = {0};
    kiln_error *error = copy_through_host(session, node, views, on_host);
    for (int i = 0; i < MOST_OPERANDS; i++) free(on_host[i].data);
    return error;
}
