#include "import/data_file.h"

kiln_error *kiln_data_file_claim(kiln_arena *arena, kiln_graph *graph, kiln_data_file *file,
                                 uint64_t identity, uint64_t size) {
    const uint64_t key[] = {identity, size};
    if (kiln_map_get(&file->claims, key, sizeof key)) return NULL;
    uint64_t left = file->bytes.size - file->claimed, inside = size < left ? size : left;
    KILN_TRY(kiln_graph_count_folded(graph, size - inside));
    file->claimed += inside;
    return kiln_map_put(arena, &file->claims, key, sizeof key, file);
}
