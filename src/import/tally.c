/* Counting a model's operators, and listing those that Kiln lacks. */
#include <string.h>

#include "import/request.h"

kiln_error *kiln_import_tally(kiln_import_request *request, const char *op, const char *node_name,
                              bool is_supported) {
    kiln_arena *arena = &request->arena;
    void **entry = kiln_map_entry(arena, &request->operator_positions, op, strlen(op));
    if (!entry) return kiln_out_of_memory();
    if (!*entry) {
        size_t *position = kiln_arena_copy(arena, &request->operators.count, sizeof(size_t));
        kiln_operator_tally tally = {kiln_arena_string(arena, op, strlen(op))};
        if (!position || !tally.name) return kiln_out_of_memory();
        KILN_TRY_PUSH(arena, &request->operators, tally);
        *entry = position;
    }
    kiln_operator_tally *tally = &request->operators.at[*(size_t *)*entry];
    tally->count++;
    if (is_supported || tally->unsupported_node) return NULL;
    tally->unsupported_node = kiln_arena_string(arena, node_name, strlen(node_name));
    return tally->unsupported_node ? NULL : kiln_out_of_memory();
}

kiln_error *kiln_import_check_supported(const kiln_import_request *request) {
    size_t missing = 0;
    for (size_t i = 0; i < request->operators.count; i++) {
        missing += request->operators.at[i].unsupported_node != NULL;
    }
    if (!missing) return NULL;
    kiln_text text = {0};
    kiln_text_printf(&text, "the model uses %zu operator%s that Kiln does not support:\n", missing,
                     missing == 1 ? "" : "s");
    for (size_t i = 0; i < request->operators.count; i++) {
        const kiln_operator_tally *tally = &request->operators.at[i];
        if (!tally->unsupported_node) continue;
        kiln_text_printf(&text, "  %s, in node '%s'", tally->name, tally->unsupported_node);
        if (tally->count > 1) kiln_text_printf(&text, " and %zu more", tally->count - 1);
        kiln_text_puts(&text, "\n");
    }
    kiln_text_puts(&text, "Stop before such a node with --output, start after it with --cut, or "
                          "give your own operator with --plugin.");
    return kiln_text_to_error(&text, KILN_UNSUPPORTED);
}
