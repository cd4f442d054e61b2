#include "cuda/tactics.h"

kiln_error *kiln_cuda_tactics_start(kiln_cuda_tactics *tactics, kiln_arena *arena,
                                    const kiln_graph *graph) {
    *tactics = (kiln_cuda_tactics){.arena = arena,
                                   .positions = KILN_NEW(arena, uint32_t, graph->node_count)};
    if (!tactics->positions) return kiln_out_of_memory();
    for (const kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        tactics->positions[node->id] = (uint32_t)tactics->nodes.count;
        KILN_TRY_PUSH(arena, &tactics->nodes, (kiln_cuda_node_tactics){.node = node});
    }
    return NULL;
}

uint64_t kiln_cuda_step_size(const kiln_step *step) {
    int64_t size = 1 + kiln_shape_count(&step->outputs[0]->view.shape);
    for (int i = 0; i < step->node->input_count; i++) {
        const kiln_slot *slot = step->inputs[i];
        if (slot && !slot->constant) size += kiln_shape_count(&slot->view.shape);
    }
    return (uint64_t)size;
}

kiln_error *kiln_cuda_tactics_add(kiln_cuda_tactics *tactics, const kiln_node *node,
                                  const kiln_cuda_record *record) {
    kiln_cuda_node_tactics *known = &tactics->nodes.at[tactics->positions[node->id]];
    if (known->records.count == KILN_CUDA_MAX_RECORDS) return NULL;
    for (size_t i = 0; i < known->records.count; i++) {
        if (known->records.at[i].size == record->size) return NULL;
    }
    KILN_TRY_PUSH(tactics->arena, &known->records, *record);
    return NULL;
}

static double size_ratio(const kiln_cuda_record *record, uint64_t size) {
    double ratio = (double)record->size / (double)size;
    return ratio < 1 ? 1 / ratio : ratio;
}

int kiln_cuda_tactics_for(const kiln_cuda_tactics *tactics, const kiln_step *step,
                          kiln_cuda_tactic *out) {
    const kiln_cuda_node_tactics *known = &tactics->nodes.at[tactics->positions[step->node->id]];
    uint64_t size = kiln_cuda_step_size(step);
    const kiln_cuda_record *sorted[KILN_CUDA_MAX_RECORDS];
    for (size_t i = 0; i < known->records.count; i++) {
        const kiln_cuda_record *record = &known->records.at[i];
        size_t at = i;
        for (; at && size_ratio(sorted[at - 1], size) > size_ratio(record, size); at--) {
            sorted[at] = sorted[at - 1];
        }
        sorted[at] = record;
    }
    int count = 0;
    for (size_t i = 0; i < known->records.count; i++) {
        for (int t = 0; t < sorted[i]->count; t++) out[count++] = sorted[i]->tactics[t];
    }
    return count;
}
