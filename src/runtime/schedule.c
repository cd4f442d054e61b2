/* Each node gets the earliest stage at which it can run. A stage is some host tasks and then one
 * segment, so what a segment computes steers nothing before the next stage. */
#include <stdlib.h>

#include "runtime/tasks.h"

typedef struct node_state {
    uint32_t position; /* In a walk over the whole graph. */
    uint32_t stage, host_stage;
    const kiln_segment *segment; /* For a planned node, the last one that took it. */
} node_state;

typedef struct value_state {
    const kiln_segment *entered; /* The last segment that it entered, at index `crossing`. */
    size_t crossing;
    size_t last_task; /* Of its own region. */
} value_state;

typedef struct scheduler {
    kiln_schedule *schedule;
    kiln_arena arena;
    node_state *nodes;
    value_state *values;
} scheduler;

static kiln_role role_of(const scheduler *s, const kiln_node *node) {
    return (kiln_role)s->schedule->roles[node->id];
}

static bool is_planned(const scheduler *s, const kiln_node *node) {
    return kiln_role_is_planned(role_of(s, node));
}

static void give_register(scheduler *s, const kiln_value *value) {
    uint32_t *index = &s->schedule->register_of[value->id];
    if (!*index) *index = s->schedule->register_count++;
}

static void raise_to(uint32_t *stage, uint32_t least) {
    if (*stage < least) *stage = least;
}

/* Raises `state` for what `node`, which may lie in an inner region, reads from `region`. */
static void wait_for_inputs(const scheduler *s, const kiln_region *region, const kiln_node *node,
                            node_state *state) {
    for (int i = 0; i < node->input_count; i++) {
        const kiln_value *input = node->inputs[i];
        if (!input || !input->producer || input->region != region) continue;
        const node_state *source = &s->nodes[input->producer->id];
        bool is_key = kiln_is_planned_input(node, i) && !is_planned(s, input->producer);
        raise_to(&state->stage, is_key ? source->host_stage : source->stage);
        raise_to(&state->host_stage, source->host_stage);
    }
    for (int i = 0; i < node->region_count; i++) {
        KILN_EACH_NODE (inner, node->regions[i]) wait_for_inputs(s, region, inner, state);
    }
}

/* Sets the first stages at which a segment, and the host, can read each node's results. */
static uint32_t assign_stages(scheduler *s, const kiln_region *region) {
    uint32_t last_stage = 0;
    KILN_EACH_NODE (node, region) {
        node_state *state = &s->nodes[node->id];
        wait_for_inputs(s, region, node, state);
        if (role_of(s, node) == KILN_ROLE_HOST) state->stage = state->host_stage;
        if (role_of(s, node) == KILN_ROLE_KERNEL) state->host_stage = state->stage + 1;
        raise_to(&last_stage, state->host_stage);
    }
    s->nodes[region->last->id].host_stage = last_stage;
    return last_stage + 1;
}

static kiln_error *note_entering(scheduler *s, kiln_segment *segment, const kiln_node *node,
                                 int index) {
    const kiln_value *value = node->inputs[index];
    value_state *state = &s->values[value->id];
    if (state->entered != segment) {
        state->entered = segment;
        state->crossing = segment->entering.count;
        give_register(s, value);
        KILN_TRY_PUSH(&s->schedule->arena, &segment->entering, (kiln_crossing){value});
    }
    kiln_crossing *crossing = &segment->entering.at[state->crossing];
    crossing->has_data |= !kiln_reads_only_shapes(node);
    crossing->is_key |= kiln_is_planned_input(node, index);
    return NULL;
}

/* Takes in the planned nodes that the segment needs, and notes what else it reads. */
static kiln_error *gather_inputs(scheduler *s, kiln_segment *segment) {
    for (size_t n = 0; n < segment->nodes.count; n++) {
        const kiln_node *node = segment->nodes.at[n];
        for (int i = 0; i < node->input_count; i++) {
            const kiln_value *input = node->inputs[i];
            if (!input || input->weight) continue;
            const kiln_node *producer = input->producer;
            if (producer && s->nodes[producer->id].segment == segment) continue;
            if (producer && is_planned(s, producer)) {
                s->nodes[producer->id].segment = segment;
                KILN_TRY_PUSH(&s->schedule->arena, &segment->nodes, producer);
            } else {
                KILN_TRY(note_entering(s, segment, node, i));
            }
        }
    }
    return NULL;
}

static bool defines_symbol(const kiln_value *value) {
    for (int i = 0; i < value->type.rank; i++) {
        const kiln_symbol *symbol = kiln_dim_as_symbol(value->type.dims[i]);
        if (symbol && symbol->origin == value) return true;
    }
    return false;
}

static kiln_error *note_leaving(scheduler *s, kiln_segment *segment, const kiln_value *value) {
    kiln_crossing crossing = {value, .output = -1};
    bool leaves = defines_symbol(value);
    KILN_EACH_USE (use, value) {
        const kiln_node *user = use->node;
        if (role_of(s, user) == KILN_ROLE_KERNEL && s->nodes[user->id].segment == segment) continue;
        bool is_result = user == s->schedule->graph->main->last;
        if (role_of(s, user) == KILN_ROLE_SKIPPED ||
            (is_result && !kiln_schedule_gives_output(s->schedule, (size_t)use->index))) {
            continue;
        }
        leaves = true;
        crossing.has_data |= !kiln_reads_only_shapes(user);
        if (is_result) crossing.output = use->index;
    }
    if (!leaves) return NULL;
    give_register(s, value);
    KILN_TRY_PUSH(&s->schedule->arena, &segment->leaving, crossing);
    return NULL;
}

static int compare_positions(const void *a, const void *b, void *nodes) {
    const node_state *states = nodes;
    uint32_t first = states[(*(const kiln_node *const *)a)->id].position;
    uint32_t second = states[(*(const kiln_node *const *)b)->id].position;
    return (first > second) - (first < second);
}

static kiln_error *finish_segment(scheduler *s, kiln_segment *segment) {
    for (size_t n = 0; n < segment->nodes.count; n++) {
        const kiln_node *node = segment->nodes.at[n];
        for (int i = 0; i < node->output_count; i++) {
            KILN_TRY(note_leaving(s, segment, node->outputs[i]));
        }
    }
    KILN_TRY(gather_inputs(s, segment));
    qsort_r(segment->nodes.at, segment->nodes.count, sizeof(kiln_node *), compare_positions,
            s->nodes);
    segment->index = s->schedule->segment_count++;
    return NULL;
}

/* Notes task `index` as the last, so far, to read the data that `node` takes from `region`. */
static void note_reads(scheduler *s, const kiln_region *region, const kiln_node *node,
                       size_t index) {
    for (int i = 0; i < node->input_count && !kiln_reads_only_shapes(node); i++) {
        const kiln_value *input = node->inputs[i];
        if (input && input->region == region) s->values[input->id].last_task = index;
    }
    for (int i = 0; i < node->region_count; i++) {
        KILN_EACH_NODE (inner, node->regions[i]) note_reads(s, region, inner, index);
    }
}

static void note_task(scheduler *s, const kiln_region *region, const kiln_node *node,
                      size_t index) {
    note_reads(s, region, node, index);
    for (int i = 0; i < node->output_count; i++) {
        size_t *last = &s->values[node->outputs[i]->id].last_task;
        if (*last < index) *last = index;
    }
}

static kiln_error *release_after_last_reads(scheduler *s, kiln_task_list *list,
                                            kiln_value *const *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint32_t index = s->schedule->register_of[values[i]->id];
        kiln_task *task = &list->tasks.at[s->values[values[i]->id].last_task];
        if (index) KILN_TRY_PUSH(&s->schedule->arena, &task->releases, index);
    }
    return NULL;
}

static kiln_error *plan_releases(scheduler *s, const kiln_region *region, kiln_task_list *list) {
    for (size_t t = 0; t < list->tasks.count; t++) {
        const kiln_task *task = &list->tasks.at[t];
        if (task->node) note_task(s, region, task->node, t);
        for (size_t n = 0; task->segment && n < task->segment->nodes.count; n++) {
            const kiln_node *node = task->segment->nodes.at[n];
            if (role_of(s, node) == KILN_ROLE_KERNEL) note_task(s, region, node, t);
        }
    }
    KILN_TRY(release_after_last_reads(s, list, region->params.at, region->params.count));
    KILN_EACH_NODE (node, region) {
        KILN_TRY(release_after_last_reads(s, list, node->outputs, (size_t)node->output_count));
    }
    return NULL;
}

typedef struct stage {
    KILN_VEC(const kiln_node *) host_nodes;
    kiln_segment *segment;
} stage;

static kiln_error *sort_into_stages(scheduler *s, const kiln_region *region, stage *stages) {
    kiln_arena *arena = &s->schedule->arena;
    KILN_EACH_NODE (node, region) {
        node_state *state = &s->nodes[node->id];
        if (role_of(s, node) == KILN_ROLE_KERNEL) {
            kiln_segment **segment = &stages[state->stage].segment;
            if (!*segment) *segment = KILN_NEW(arena, kiln_segment, 1);
            if (!*segment) return kiln_out_of_memory();
            state->segment = *segment;
            KILN_TRY_PUSH(arena, &(*segment)->nodes, node);
        } else if (role_of(s, node) != KILN_ROLE_PLANNED && role_of(s, node) != KILN_ROLE_SKIPPED) {
            KILN_TRY_PUSH(&s->arena, &stages[state->host_stage].host_nodes, node);
        }
    }
    return NULL;
}

static kiln_error *schedule_region(scheduler *s, const kiln_region *region, kiln_task_list **out);

static kiln_error *add_host_task(scheduler *s, kiln_task_list *list, const kiln_node *node) {
    kiln_task task = {.node = node};
    for (int i = 0; i < node->output_count; i++) give_register(s, node->outputs[i]);
    for (int i = 0; i < node->region_count; i++) {
        KILN_TRY(schedule_region(s, node->regions[i], &task.regions[i]));
    }
    KILN_TRY_PUSH(&s->schedule->arena, &list->tasks, task);
    return NULL;
}

static kiln_error *schedule_region(scheduler *s, const kiln_region *region, kiln_task_list **out) {
    uint32_t stage_count = assign_stages(s, region);
    stage *stages = KILN_NEW(&s->arena, stage, stage_count);
    kiln_task_list *list = *out = KILN_NEW(&s->schedule->arena, kiln_task_list, 1);
    if (!stages || !list) return kiln_out_of_memory();
    for (size_t i = 0; i < region->params.count; i++) give_register(s, region->params.at[i]);
    list->first_result = s->schedule->register_count;
    s->schedule->register_count += (uint32_t)region->last->input_count;

    KILN_TRY(sort_into_stages(s, region, stages));
    for (const stage *at = stages; at != stages + stage_count; at++) {
        for (size_t i = 0; i < at->host_nodes.count; i++) {
            KILN_TRY(add_host_task(s, list, at->host_nodes.at[i]));
        }
        if (!at->segment) continue;
        KILN_TRY(finish_segment(s, at->segment));
        KILN_TRY_PUSH(&s->schedule->arena, &list->tasks, (kiln_task){.segment = at->segment});
    }
    return plan_releases(s, region, list);
}

static kiln_error *restrict_to(kiln_schedule *schedule, const bool *wanted) {
    const kiln_graph *graph = schedule->graph;
    bool *needs_input = KILN_NEW(&schedule->arena, bool, graph->inputs.count);
    schedule->needs_input = needs_input;
    schedule->wanted =
        kiln_arena_copy(&schedule->arena, wanted, graph->outputs.count * sizeof(bool));
    if (!needs_input || !schedule->wanted) return kiln_out_of_memory();
    return kiln_skip_unwanted(graph, wanted, schedule->roles, needs_input);
}

static kiln_error *fill_schedule(scheduler *s, const bool *wanted) {
    kiln_schedule *schedule = s->schedule;
    const kiln_graph *graph = schedule->graph;
    schedule->roles = KILN_NEW(&schedule->arena, uint8_t, graph->node_count);
    schedule->register_of = KILN_NEW(&schedule->arena, uint32_t, graph->value_count);
    s->nodes = KILN_NEW(&s->arena, node_state, graph->node_count);
    s->values = KILN_NEW(&s->arena, value_state, graph->value_count);
    if (!schedule->roles || !schedule->register_of || !s->nodes || !s->values) {
        return kiln_out_of_memory();
    }
    KILN_TRY(kiln_assign_roles(graph, schedule->roles));
    if (wanted) KILN_TRY(restrict_to(schedule, wanted));
    uint32_t position = 0;
    for (const kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        s->nodes[node->id].position = position++;
        size_t input_count = (size_t)node->input_count;
        if (schedule->most_inputs < input_count) schedule->most_inputs = input_count;
    }
    return schedule_region(s, graph->main, &schedule->main);
}

kiln_error *kiln_schedule_create(const kiln_graph *graph, kiln_schedule **out_schedule) {
    return kiln_schedule_create_part(graph, NULL, out_schedule);
}

kiln_error *kiln_schedule_create_part(const kiln_graph *graph, const bool *wanted,
                                      kiln_schedule **out_schedule) {
    scheduler s = {calloc(1, sizeof(kiln_schedule))};
    *out_schedule = NULL;
    if (!s.schedule) return kiln_out_of_memory();
    *s.schedule = (kiln_schedule){.graph = graph, .register_count = 1};
    kiln_error *error = fill_schedule(&s, wanted);
    kiln_arena_free(&s.arena);
    if (error) kiln_schedule_destroy(s.schedule);
    if (!error) *out_schedule = s.schedule;
    return error;
}

void kiln_schedule_destroy(kiln_schedule *schedule) {
    if (schedule) kiln_arena_free(&schedule->arena);
    free(schedule);
}

bool kiln_schedule_needs_input(const kiln_schedule *schedule, size_t index) {
    return !schedule->needs_input || schedule->needs_input[index];
}

bool kiln_schedule_gives_output(const kiln_schedule *schedule, size_t index) {
    return !schedule->wanted || schedule->wanted[index];
}

bool kiln_schedule_needs_kernel(const kiln_schedule *schedule, const kiln_node *node) {
    return schedule->roles[node->id] == KILN_ROLE_KERNEL && !(node->op->traits & KILN_TRAIT_VIEW);
}

size_t kiln_schedule_segment_count(const kiln_schedule *schedule) {
    return schedule->segment_count;
}
