#include "cuda/tuner.h"

#include <math.h>

#include "cuda/select.h"
#include "cuda/timer.h"
#include "ir/infer.h"

/* A timing is too short to meet the power limit, at which an H100 runs large batches 8% slower. */
static const float THRIFTY_SHARE = 0.98F;

typedef struct candidate {
    kiln_cuda_choice choice;
    float seconds;
} candidate;

/* The candidates for one step. */
typedef struct contest {
    const kiln_step *step;
    KILN_VEC(candidate) candidates;
    bool is_timed;
    const candidate *alone;   /* The fastest that merges nothing. */
    const candidate *merging; /* The one that merges, if that was chosen. */
    bool is_claimed;          /* It is part of a chosen merge. */
} contest;

typedef struct tuner {
    kiln_device *device;
    kiln_arena arena;
    kiln_cuda_timer timer;
    contest *contests;
    size_t count;
    kiln_map by_step;
} tuner;

static contest *contest_of(const tuner *t, const kiln_step *step) {
    return kiln_map_get(&t->by_step, &step, sizeof(void *));
}

static kiln_error *add_candidate(tuner *t, contest *c, kiln_cuda_choice choice) {
    KILN_TRY(kiln_cuda_describe(t->device, c->step, &t->arena, &choice));
    if (choice.recipe.is_declined) return NULL;
    KILN_TRY_PUSH(&t->arena, &c->candidates, (candidate){choice, INFINITY});
    c->is_timed |= c->candidates.count > 1 || choice.recipe.merged.count;
    for (size_t i = 0; i < choice.recipe.merged.count; i++) {
        contest_of(t, choice.recipe.merged.at[i])->is_timed = true;
    }
    return NULL;
}

static bool has_lone_candidate(const contest *c) {
    for (size_t i = 0; i < c->candidates.count; i++) {
        if (!c->candidates.at[i].choice.recipe.merged.count) return true;
    }
    return false;
}

static kiln_error *list_candidates(tuner *t, const kiln_plan *plan) {
    t->contests = KILN_NEW(&t->arena, contest, plan->steps.count);
    if (!t->contests) return kiln_out_of_memory();
    for (; t->count < plan->steps.count; t->count++) {
        contest *c = &t->contests[t->count];
        c->step = plan->steps.at[t->count];
        KILN_TRY(kiln_map_put(&t->arena, &t->by_step, &c->step, sizeof(void *), c));
        kiln_cuda_tactic tactics[KILN_CUDA_MAX_TACTICS];
        int count = kiln_cuda_list_tactics(t->device, c->step, tactics);
        for (int i = 0; i < count; i++) {
            KILN_TRY(add_candidate(t, c, (kiln_cuda_choice){KILN_CUDA_FROM_PROVIDER, tactics[i]}));
        }
    }
    for (contest *c = t->contests; c < t->contests + t->count; c++) {
        if (!c->is_timed || has_lone_candidate(c)) continue;
        KILN_TRY(add_candidate(t, c, (kiln_cuda_choice){KILN_CUDA_FROM_PLAIN}));
    }
    return NULL;
}

static kiln_error *request(tuner *t, const contest *c, const candidate *entrant) {
    return kiln_cuda_library_request(&t->device->library, &entrant->choice.recipe, c->step->node,
                                     KILN_CUDA_NATIVE, false);
}

static kiln_error *compile_candidates(tuner *t) {
    for (const contest *c = t->contests; c < t->contests + t->count; c++) {
        for (size_t i = 0; c->is_timed && i < c->candidates.count; i++) {
            const candidate *entrant = &c->candidates.at[i];
            if (kiln_cuda_timer_knows(&t->timer, &entrant->choice.recipe)) continue;
            KILN_TRY(request(t, c, entrant));
        }
    }
    return kiln_cuda_library_compile(&t->device->library);
}

static void report(const tuner *t, const contest *c, const candidate *entrant) {
    const kiln_cuda_recipe *recipe = &entrant->choice.recipe;
    kiln_logf(&t->device->setup.log, KILN_LOG_PROGRESS,
              "timing GPU kernels (step %d of %zu): %s %llx takes %.2f us", c->step->index + 1,
              t->count, recipe->launches.count ? recipe->launches.at[0].entry : "nothing",
              (unsigned long long)entrant->choice.tactic, 1e6 * (double)entrant->seconds);
}

static kiln_error *time_candidates(tuner *t, contest *c) {
    for (size_t i = 0; i < c->candidates.count; i++) {
        candidate *entrant = &c->candidates.at[i];
        const kiln_cuda_recipe *recipe = &entrant->choice.recipe;
        if (kiln_cuda_library_rejects(&t->device->library, recipe)) continue;
        if (c->is_timed) {
            KILN_TRY_NOTE(kiln_cuda_time(&t->timer, recipe, &entrant->seconds),
                          "timing tactic %llx", (unsigned long long)entrant->choice.tactic);
            if (isinf(entrant->seconds)) continue;
            report(t, c, entrant);
            if (recipe->saves_power) entrant->seconds *= THRIFTY_SHARE;
        }
        if (recipe->merged.count) continue;
        if (!c->alone || entrant->seconds < c->alone->seconds) c->alone = entrant;
    }
    kiln_cuda_free_unreserved_weights(t->device);
    return NULL;
}

/* The seconds that a candidate saves by merging; 0 if it cannot be chosen. */
static float merge_gain(const tuner *t, const contest *c, const candidate *entrant) {
    const kiln_cuda_recipe *recipe = &entrant->choice.recipe;
    if (!recipe->merged.count || c->is_claimed || !c->alone) return 0;
    float gain = c->alone->seconds - entrant->seconds;
    for (size_t i = 0; i < recipe->merged.count; i++) {
        const contest *member = contest_of(t, recipe->merged.at[i]);
        if (member->is_claimed || !member->alone) return 0;
        gain += member->alone->seconds;
    }
    return gain;
}

/* Takes the open merge that gains most. False if none gains. */
static bool claim_best_merge(tuner *t) {
    contest *winner = NULL;
    const candidate *best = NULL;
    float best_gain = 0;
    for (contest *c = t->contests; c < t->contests + t->count; c++) {
        for (size_t i = 0; i < c->candidates.count; i++) {
            float gain = merge_gain(t, c, &c->candidates.at[i]);
            if (gain <= best_gain) continue;
            best_gain = gain;
            winner = c;
            best = &c->candidates.at[i];
        }
    }
    if (!best) return false;
    winner->merging = best;
    winner->is_claimed = true;
    const kiln_cuda_recipe *recipe = &best->choice.recipe;
    for (size_t i = 0; i < recipe->merged.count; i++) {
        contest_of(t, recipe->merged.at[i])->is_claimed = true;
    }
    return true;
}

/* A merged step's own winner is recorded too, for the shapes that the merge declines. */
static kiln_error *record_winners(tuner *t, const contest *c) {
    kiln_cuda_record record = {.size = kiln_cuda_step_size(c->step)};
    const candidate *winners[] = {c->merging, c->alone};
    for (size_t i = 0; i < KILN_COUNT_OF(winners); i++) {
        if (!winners[i] || winners[i]->choice.origin != KILN_CUDA_FROM_PROVIDER) continue;
        record.tactics[record.count++] = winners[i]->choice.tactic;
        KILN_TRY(request(t, c, winners[i]));
        KILN_TRY(kiln_cuda_library_keep(&t->device->library, &winners[i]->choice.recipe));
    }
    return record.count ? kiln_cuda_tactics_add(&t->device->tactics, c->step->node, &record) : NULL;
}

static kiln_error *run_contests(tuner *t, const kiln_plan *plan) {
    KILN_TRY(list_candidates(t, plan));
    KILN_TRY(compile_candidates(t));
    for (size_t s = 0; s < t->count; s++) {
        contest *c = &t->contests[s];
        KILN_TRY(kiln_error_at_node(time_candidates(t, c), c->step->node));
    }
    while (claim_best_merge(t)) continue;
    for (size_t s = 0; s < t->count; s++) KILN_TRY(record_winners(t, &t->contests[s]));
    return NULL;
}

kiln_error *kiln_cuda_tune(kiln_session *session, const kiln_plan *plan) {
    tuner t = {.device = session->device};
    kiln_error *error = kiln_cuda_timer_start(&t.timer, session);
    if (!error) error = run_contests(&t, plan);
    kiln_cuda_timer_stop(&t.timer);
    kiln_arena_free(&t.arena);
    return error ? error : kiln_cuda_library_compile(&t.device->library);
}
