/* Launches, and graphs of them. */
#include "internal.h"

enum { MAX_PARAMETERS = 64, MAX_PARAMETER_BYTES = 4096, MAX_DEPENDENCIES = 256 };

typedef struct node {
    size_t index;
    launch launch;
    void *parameters[MAX_PARAMETERS];
    char bytes[MAX_PARAMETER_BYTES];
    struct node *dependencies[MAX_DEPENDENCIES];
    size_t dependency_count;
} node;

/* An executable graph is a copy of the nodes. */
typedef struct graph {
    object_kind kind;
    const struct graph *source;
    node **nodes;
    size_t count;
    node *frontier[MAX_DEPENDENCIES];
    size_t frontier_count;
} graph;

static size_t widest_fork;

size_t stand_in_widest_fork(void) {
    return widest_fork;
}

static void check_launch(const launch *l) {
    check_object(l->function, FUNCTION);
    REQUIRE(l->grid[0] && l->grid[1] && l->grid[2] && l->grid[0] <= INT32_MAX &&
                l->grid[1] <= UINT16_MAX && l->grid[2] <= UINT16_MAX,
            "%s has a grid of %u x %u x %u", l->function->name, l->grid[0], l->grid[1], l->grid[2]);
    uint64_t threads = (uint64_t)l->block[0] * l->block[1] * l->block[2];
    REQUIRE(threads >= 1 && threads <= 1024 && l->block[2] <= 64, "%s has a bad block",
            l->function->name);
    REQUIRE(l->shared_bytes <= (uint32_t)l->function->shared_limit,
            "%s has more shared memory than its limit", l->function->name);
}

static void set_launch(node *n, const launch *l) {
    const size_t *sizes = l->function->parameter_sizes;
    size_t used = 0;
    for (size_t i = 0; sizes && sizes[i]; used += sizes[i++]) {
        REQUIRE(i < MAX_PARAMETERS && used + sizes[i] <= MAX_PARAMETER_BYTES,
                "%s has too many parameters", l->function->name);
        n->parameters[i] = memcpy(n->bytes + used, l->parameters[i], sizes[i]);
    }
    n->launch = *l;
    n->launch.parameters = n->parameters;
}

static node *add_node(graph *g, const launch *l, node *const *dependencies, size_t count) {
    node *n = calloc(1, sizeof *n), **nodes = realloc(g->nodes, (g->count + 1) * sizeof(node *));
    REQUIRE(n && nodes, "the host is out of memory");
    g->nodes = nodes;
    g->nodes[n->index = g->count++] = n;
    set_launch(n, l);
    for (; n->dependency_count < count; n->dependency_count++) {
        n->dependencies[n->dependency_count] = nodes[dependencies[n->dependency_count]->index];
    }
    return n;
}

static int enqueue(const launch *l, const stream *s) {
    check_launch(l);
    if (s) check_object(s, STREAM);
    graph *g = s ? s->capture : NULL;
    if (g) {
        g->frontier[0] = add_node(g, l, g->frontier, g->frontier_count);
        g->frontier_count = 1;
    } else {
        run_kernel(l);
    }
    return SUCCESS;
}

int cuLaunchKernel(function *f, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, const stream *s,
                   void **parameters, void **extra) {
    ORDINARY_CALL();
    launch l = {f, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters};
    return extra ? INVALID_VALUE : enqueue(&l, s);
}

int cuLaunchKernelEx(const kiln_cu_launch_config *config, function *f, void **parameters,
                     void **extra) {
    ORDINARY_CALL();
    REQUIRE(architecture() >= 90, "this GPU has neither clusters nor dependent launch");
    launch l = {f, .shared_bytes = config->shared_bytes, .parameters = parameters};
    for (unsigned i = 0; i < config->attribute_count; i++) {
        const uint32_t *size = config->attributes[i].value.words;
        if (config->attributes[i].id != KILN_CU_LAUNCH_CLUSTER) continue;
        REQUIRE(size[0] * size[1] * size[2] - 1 < 16 && !(config->grid[0] % size[0]) &&
                    !(config->grid[1] % size[1]) && !(config->grid[2] % size[2]),
                "the cluster is too large, or does not divide the grid");
        l.cluster = size[0];
    }
    memcpy(l.grid, config->grid, sizeof l.grid);
    memcpy(l.block, config->block, sizeof l.block);
    return extra ? INVALID_VALUE : enqueue(&l, config->stream);
}

int cuStreamIsCapturing(const stream *s, int *out) {
    ORDINARY_CALL();
    if (s) check_object(s, STREAM);
    *out = s && s->capture;
    return SUCCESS;
}

int cuStreamBeginCapture_v2(stream *s, int mode) {
    ORDINARY_CALL();
    REQUIRE(s && mode == KILN_CU_CAPTURE_RELAXED, "the capture would disturb other work");
    check_running_stream(s);
    s->capture = new_object(GRAPH, sizeof(graph));
    return SUCCESS;
}

static graph *capture_of(const stream *s) {
    check_object(s, STREAM);
    check_object(s->capture, GRAPH);
    return s->capture;
}

int cuStreamEndCapture(stream *s, graph **out) {
    CALL(NEEDS_CONTEXT);
    *out = capture_of(s);
    s->capture = NULL;
    return SUCCESS;
}

int cuStreamGetCaptureInfo_v2(const stream *s, int *status, uint64_t *id, graph **out_graph,
                              node ***out_nodes, size_t *out_count) {
    ORDINARY_CALL();
    *status = 1;
    *out_nodes = capture_of(s)->frontier;
    *out_count = capture_of(s)->frontier_count;
    return id || out_graph ? INVALID_VALUE : SUCCESS;
}

static void check_member(const graph *g, const node *n) {
    REQUIRE(n && n->index < g->count && g->nodes[n->index] == n, "the node is another graph's");
}

int cuStreamUpdateCaptureDependencies(const stream *s, node **nodes, size_t count, unsigned flags) {
    ORDINARY_CALL();
    graph *g = capture_of(s);
    if (flags != KILN_CU_REPLACE_DEPENDENCIES || count > MAX_DEPENDENCIES) return INVALID_VALUE;
    for (g->frontier_count = 0; g->frontier_count < count; nodes++) {
        check_member(g, *nodes);
        g->frontier[g->frontier_count++] = *nodes;
    }
    return SUCCESS;
}

static size_t count_dependents(const graph *g, const node *n) {
    size_t count = 0;
    for (size_t i = n->index + 1; i < g->count; i++) {
        for (size_t d = 0; d < g->nodes[i]->dependency_count; d++) {
            count += g->nodes[i]->dependencies[d] == n;
        }
    }
    return count;
}

int cuGraphInstantiateWithFlags(graph **out, const graph *g, unsigned long long flags) {
    ORDINARY_CALL();
    check_object(g, GRAPH);
    *out = new_object(EXECUTABLE, sizeof(graph));
    (*out)->source = g;
    widest_fork = 0;
    for (size_t i = 0; i < g->count; i++) {
        const node *n = g->nodes[i];
        add_node(*out, &n->launch, n->dependencies, n->dependency_count);
        size_t dependents = count_dependents(g, n);
        if (dependents > widest_fork) widest_fork = dependents;
    }
    return flags ? INVALID_VALUE : SUCCESS;
}

int cuGraphExecKernelNodeSetParams(const graph *executable, const node *n,
                                   const kiln_cu_kernel_node *given) {
    ORDINARY_CALL();
    check_object(executable, EXECUTABLE);
    check_object(executable->source, GRAPH);
    check_member(executable->source, n);
    launch l = {given->function, .shared_bytes = given->shared_bytes,
                .parameters = given->parameters};
    memcpy(l.grid, given->grid, sizeof l.grid);
    memcpy(l.block, given->block, sizeof l.block);
    l.cluster = n->launch.cluster;
    check_launch(&l);
    set_launch(executable->nodes[n->index], &l);
    return SUCCESS;
}

static bool is_ready(const node *n, const bool *has_run) {
    for (size_t d = 0; d < n->dependency_count; d++) {
        if (!has_run[n->dependencies[d]->index]) return false;
    }
    return !has_run[n->index];
}

/* Always runs the latest launch that may run, so that a missing dependency shows. */
int cuGraphLaunch(const graph *g, const stream *s) {
    ORDINARY_CALL();
    check_object(g, EXECUTABLE);
    check_running_stream(s);
    bool *has_run = calloc(g->count + 1, sizeof *has_run);
    REQUIRE(has_run, "the host is out of memory");
    for (size_t done = 0; done < g->count; done++) {
        size_t next = g->count - 1;
        while (!is_ready(g->nodes[next], has_run)) next--;
        check_launch(&g->nodes[next]->launch);
        run_kernel(&g->nodes[next]->launch);
        has_run[next] = true;
    }
    free(has_run);
    return SUCCESS;
}

static int destroy_graph(graph *g, object_kind kind) {
    destroy_object(g, kind);
    for (size_t i = 0; i < g->count; i++) free(g->nodes[i]);
    free(g->nodes);
    return SUCCESS;
}

int cuGraphDestroy(graph *g) {
    CALL(0);
    return destroy_graph(g, GRAPH);
}

int cuGraphExecDestroy(graph *g) {
    CALL(0);
    return destroy_graph(g, EXECUTABLE);
}
