/* Recording a plan as a CUDA graph whose edges are the launches' true dependencies. */
#include <stdlib.h>

#include "cuda/run.h"
#include "ir/infer.h"

/* Launches are compared within groups of this many, and each group follows the whole of the one
 * before, so that the work grows linearly. */
enum { GROUP_SIZE = 256 };

typedef struct launch_set {
    uint64_t words[GROUP_SIZE / 64];
} launch_set;

/* The bytes from `begin` to `end` after a base; with a pitch, the first `width` of every row. */
typedef struct access {
    size_t base;
    uint64_t begin, end, pitch, width;
    bool writes;
} access;

typedef struct footprint {
    KILN_VEC(access) accesses;
} footprint;

typedef struct group {
    kiln_arena arena;
    kiln_cuda_entry *entries;
    size_t count;
    footprint footprints[GROUP_SIZE];
    launch_set ancestors[GROUP_SIZE], followed;
    void *nodes[GROUP_SIZE]; /* What the next launch depends on. */
    size_t node_count;
} group;

static bool set_has(const launch_set *set, size_t i) {
    return set->words[i / 64] >> i % 64 & 1;
}

static void set_add(launch_set *set, size_t i) {
    set->words[i / 64] |= (uint64_t)1 << i % 64;
}

static access slot_access(const kiln_step *step, const kiln_slot *slot, kiln_cuda_place start) {
    access a = {start.base, start.offset, start.offset + slot->size,
                .writes = kiln_cuda_step_writes(step, slot)};
    if (!slot->pitch || !slot->size) return a;
    const kiln_shape *shape = &slot->view.shape;
    size_t element = kiln_dtype_size(slot->view.dtype);
    a.pitch = (uint64_t)slot->pitch * element;
    a.width = (uint64_t)shape->dims[shape->rank - 1] * element;
    a.end =
        a.begin + (uint64_t)(kiln_shape_product(shape, 0, shape->rank - 1) - 1) * a.pitch + a.width;
    return a;
}

static kiln_error *find_footprint(kiln_arena *arena, const kiln_cuda_entry *entry, footprint *out) {
    const kiln_step *step = entry->step;
    const kiln_cuda_launch *launch = entry->command.launch;
    for (size_t i = 0; i < launch->arguments.count; i++) {
        const kiln_cuda_buffer *buffer = &launch->arguments.at[i].buffer;
        kiln_cuda_place start = entry->command.places[i];
        start.offset -= (uint64_t)buffer->offset;
        if (buffer->kind == KILN_CUDA_BUFFER_SCRATCH) {
            KILN_TRY_PUSH(arena, &out->accesses,
                          (access){start.base, start.offset, start.offset + step->scratch_size,
                                   .writes = true});
        } else if (buffer->kind == KILN_CUDA_BUFFER_STATUS) {
            KILN_TRY_PUSH(arena, &out->accesses,
                          (access){start.base, start.offset, start.offset + 1, .writes = true});
        } else if (buffer->kind == KILN_CUDA_BUFFER_SLOT && start.base != KILN_CUDA_BASE_NONE) {
            KILN_TRY_PUSH(arena, &out->accesses, slot_access(step, buffer->slot, start));
        }
    }
    return NULL;
}

static bool accesses_conflict(const access *a, const access *b) {
    if (a->base != b->base || !(a->writes || b->writes)) return false;
    if (a->end <= b->begin || b->end <= a->begin) return false;
    if (!a->pitch || a->pitch != b->pitch) return true;
    uint64_t column = (b->begin % a->pitch + a->pitch - a->begin % a->pitch) % a->pitch;
    return column < a->width || column + b->width > a->pitch;
}

static bool must_follow(const group *g, size_t later, size_t earlier) {
    if (!earlier || g->entries[later].step == g->entries[earlier].step) return true;
    const footprint *a = &g->footprints[later], *b = &g->footprints[earlier];
    for (size_t i = 0; i < a->accesses.count; i++) {
        for (size_t j = 0; j < b->accesses.count; j++) {
            if (accesses_conflict(&a->accesses.at[i], &b->accesses.at[j])) return true;
        }
    }
    return false;
}

/* Leaves out the dependencies that others imply. */
static void find_dependencies(group *g, size_t later) {
    launch_set *ancestors = &g->ancestors[later];
    *ancestors = (launch_set){{0}};
    g->node_count = 0;
    for (size_t earlier = later; earlier-- > 0;) {
        if (set_has(ancestors, earlier) || !must_follow(g, later, earlier)) continue;
        for (size_t w = 0; w < KILN_COUNT_OF(ancestors->words); w++) {
            ancestors->words[w] |= g->ancestors[earlier].words[w];
        }
        set_add(ancestors, earlier);
        set_add(&g->followed, earlier);
        g->nodes[g->node_count++] = g->entries[earlier].command.graph_node;
    }
}

static kiln_error *capture_launch(group *g, kiln_cuda_command *command, void *stream) {
    KILN_TRY(KILN_CU(cuStreamUpdateCaptureDependencies, stream, g->nodes, g->node_count,
                     KILN_CU_REPLACE_DEPENDENCIES));
    KILN_TRY(kiln_cuda_command_launch(command, stream, g->node_count > 0));
    int status = 0;
    void **last_nodes = NULL;
    size_t count = 0;
    KILN_TRY(KILN_CU(cuStreamGetCaptureInfo, stream, &status, NULL, NULL, &last_nodes, &count));
    if (count != 1) return kiln_errorf(KILN_DEVICE_ERROR, "the driver did not capture a launch");
    command->graph_node = last_nodes[0];
    return NULL;
}

/* Starts from the previous group's last launches in `nodes`, and leaves its own there. */
static kiln_error *capture_group(group *g, void *stream) {
    g->followed = (launch_set){{0}};
    for (size_t i = 0; i < g->count; i++) {
        kiln_cuda_entry *entry = &g->entries[i];
        g->footprints[i].accesses.count = 0;
        KILN_TRY(find_footprint(&g->arena, entry, &g->footprints[i]));
        if (i) find_dependencies(g, i);
        KILN_TRY(kiln_error_at_node(capture_launch(g, &entry->command, stream), entry->step->node));
    }
    g->node_count = 0;
    for (size_t i = 0; i < g->count; i++) {
        if (!set_has(&g->followed, i)) g->nodes[g->node_count++] = g->entries[i].command.graph_node;
    }
    return NULL;
}

static kiln_error *capture_groups(kiln_cuda_run *run, void *stream) {
    group *g = calloc(1, sizeof *g);
    if (!g) return kiln_out_of_memory();
    kiln_error *error = NULL;
    for (size_t start = 0; !error && start < run->entries.count; start += GROUP_SIZE) {
        size_t left = run->entries.count - start;
        g->entries = run->entries.at + start;
        g->count = left < GROUP_SIZE ? left : GROUP_SIZE;
        error = capture_group(g, stream);
    }
    if (!error) {
        error = KILN_CU(cuStreamUpdateCaptureDependencies, stream, g->nodes, g->node_count,
                        KILN_CU_REPLACE_DEPENDENCIES);
    }
    kiln_arena_free(&g->arena);
    free(g);
    return error;
}

kiln_error *kiln_cuda_capture_run(kiln_session *session, kiln_cuda_run *run) {
    void *stream = session->graph_stream;
    KILN_TRY(KILN_CU(cuStreamBeginCapture, stream, KILN_CU_CAPTURE_RELAXED));
    kiln_error *error = capture_groups(run, stream);
    int result = kiln_cu.cuStreamEndCapture(stream, &run->graph);
    if (!error) error = kiln_cuda_check(result, "cuStreamEndCapture");
    if (!error) error = KILN_CU(cuGraphInstantiateWithFlags, &run->executable, run->graph, 0);
    if (error) kiln_cuda_drop_graph(run);
    return error;
}

void kiln_cuda_drop_graph(kiln_cuda_run *run) {
    if (run->executable) kiln_cu.cuGraphExecDestroy(run->executable);
    if (run->graph) kiln_cu.cuGraphDestroy(run->graph);
    run->executable = run->graph = NULL;
}
