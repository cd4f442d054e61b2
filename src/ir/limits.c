#include "ir/limits.h"

#include "base/shape.h"

static size_t node_limit(const kiln_limits *limits) {
    return limits->nodes ? (size_t)limits->nodes : (size_t)1 << 22;
}

kiln_error *kiln_check_node_count(const kiln_limits *limits, size_t count) {
    size_t limit = node_limit(limits);
    if (count <= limit) return NULL;
    return kiln_errorf(
        KILN_LIMIT_EXCEEDED,
        "with its functions and branches written out, the model has more than %zu nodes; "
        "--max-nodes raises the limit",
        limit);
}

kiln_error *kiln_check_growth(const kiln_limits *limits, size_t model_nodes, size_t made) {
    enum { MADE_PER_NODE = 64, MADE_FREELY = 1 << 14 };
    size_t limit = MADE_PER_NODE * model_nodes + node_limit(limits) / 4 + MADE_FREELY;
    if (made <= limit) return NULL;
    return kiln_errorf(KILN_LIMIT_EXCEEDED,
                       "the model's %zu nodes turn into more than %zu as they are imported and "
                       "optimised; --max-nodes raises the limit",
                       model_nodes, limit);
}

kiln_error *kiln_check_nesting(const kiln_limits *limits, int depth) {
    int limit = limits->nesting ? limits->nesting : 64;
    if (depth <= limit) return NULL;
    return kiln_errorf(KILN_LIMIT_EXCEEDED,
                       "branches, loops or functions nest more than %d deep; --max-nesting raises "
                       "the limit, up to %d",
                       limit, KILN_MOST_NESTING);
}

uint64_t kiln_folded_limit(const kiln_limits *limits) {
    return limits->folded ? limits->folded : (uint64_t)4 << 30;
}

kiln_error *kiln_check_folded(const kiln_limits *limits, uint64_t bytes) {
    if (bytes <= kiln_folded_limit(limits)) return NULL;
    return kiln_errorf(
        KILN_LIMIT_EXCEEDED,
        "the model's constants and functions expand to at least %s, and the limit is %s; "
        "--max-folded raises it",
        kiln_size_label(bytes).text, kiln_size_label(kiln_folded_limit(limits)).text);
}

kiln_error *kiln_too_many_axes(void) {
    return kiln_errorf(KILN_UNSUPPORTED,
                       "a tensor has more than %d axes, which no flag raises; merge some of them "
                       "in the model",
                       KILN_MAX_RANK);
}
