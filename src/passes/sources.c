/* Keeps the source names of nodes telling. A Transpose that is made for a node bears its name, and
 * hands it to a neighbour when it cancels. */
#include <string.h>

#include "ops/ops.h"
#include "passes/rules.h"

static bool does_work(const kiln_node *node) {
    return node->op->id != KILN_OP_TRANSPOSE &&
           !(node->op->traits & (KILN_TRAIT_VIEW | KILN_TRAIT_SHAPES_ONLY));
}

static void drop_borrowed_names(const kiln_map *owners, kiln_node *node) {
    node->last_merged = NULL;
    for (kiln_source **link = &node->merged; *link;) {
        if (kiln_map_get(owners, (*link)->name, strlen((*link)->name))) {
            *link = (*link)->next;
        } else {
            node->last_merged = *link;
            link = &(*link)->next;
        }
    }
}

kiln_error *kiln_tidy_sources(kiln_graph *graph) {
    kiln_arena arena = {0};
    kiln_map owners = {0};
    kiln_error *error = NULL;
    for (kiln_node *node = graph->main->first; node && !error; node = kiln_graph_walk_next(node)) {
        if (does_work(node))
            error = kiln_map_put(&arena, &owners, node->name, strlen(node->name), node);
    }
    for (kiln_node *node = graph->main->first; node && !error; node = kiln_graph_walk_next(node)) {
        drop_borrowed_names(&owners, node);
    }
    kiln_arena_free(&arena);
    return error;
}
