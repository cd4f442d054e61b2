/* A run of layers is judged by the error that it causes when it alone is at the low precision. The
 * most harmful run is halved until it is one layer, which is then raised, so a lone culprit among n
 * layers takes about 2 log2(n) trials. Judging layers alone also finds both ends of an overflow,
 * the layer that stores it and the one that reads it, though raising only one of them gains
 * nothing. */
#include "quant/search.h"

#include <math.h>

#include "base/arena.h"

typedef struct run {
    size_t first, end;
    double harm; /* The square of its error, since those of independent layers add up. */
} run;

typedef struct searcher {
    const kiln_search *search;
    kiln_arena arena;
    KILN_VEC(run) runs;      /* They cover the layers that are still low. */
    KILN_VEC(size_t) raised; /* Most harmful first. */
} searcher;

static void set_layers(const kiln_search *search, size_t first, size_t end, kiln_precision to) {
    for (size_t i = first; i < end; i++) search->layers[i] = to;
}

static kiln_error *judge(const kiln_search *search, run *r) {
    set_layers(search, 0, search->count, KILN_PRECISION_FP32);
    set_layers(search, r->first, r->end, search->low);
    KILN_TRY(search->trial(search->user, true, &r->harm));
    r->harm *= r->harm;
    return NULL;
}

static kiln_error *meets_tolerance(const kiln_search *search, bool *out_meets) {
    double error = INFINITY;
    KILN_TRY(search->trial(search->user, false, &error));
    *out_meets = error <= search->tolerance;
    return NULL;
}

static kiln_error *split(searcher *s, run whole) {
    size_t middle = (whole.first + whole.end) / 2;
    run front = {whole.first, middle}, back = {middle, whole.end};
    KILN_TRY(judge(s->search, &front));
    KILN_TRY(judge(s->search, &back));
    /* Harm that takes both halves, as when they share a Concat, must not drop out of sight. */
    if (front.harm + back.harm < whole.harm / 4) {
        front.harm += whole.harm / 2;
        back.harm += whole.harm / 2;
    }
    KILN_TRY_PUSH(&s->arena, &s->runs, front);
    KILN_TRY_PUSH(&s->arena, &s->runs, back);
    return NULL;
}

static run take_most_harmful(searcher *s) {
    run *worst = s->runs.at;
    for (run *r = worst; r < s->runs.at + s->runs.count; r++) {
        if (r->harm > worst->harm) worst = r;
    }
    run taken = *worst;
    *worst = s->runs.at[--s->runs.count];
    return taken;
}

static kiln_error *raise_until_met(searcher *s) {
    const kiln_search *search = s->search;
    KILN_TRY_PUSH(&s->arena, &s->runs, (run){0, search->count});
    KILN_TRY(judge(search, s->runs.at));
    for (bool is_met = false; !is_met && s->runs.count;) {
        run worst = take_most_harmful(s);
        if (worst.end - worst.first > 1) {
            KILN_TRY(split(s, worst));
            continue;
        }
        KILN_TRY_PUSH(&s->arena, &s->raised, worst.first);
        set_layers(search, 0, search->count, search->low);
        for (size_t i = 0; i < s->raised.count; i++) {
            search->layers[s->raised.at[i]] = KILN_PRECISION_FP32;
        }
        KILN_TRY(meets_tolerance(search, &is_met));
    }
    return NULL;
}

/* Least harmful first. */
static kiln_error *lower_where_possible(const searcher *s, kiln_precision to) {
    for (size_t i = s->raised.count; i-- > 0;) {
        kiln_precision *layer = &s->search->layers[s->raised.at[i]];
        if (*layer != KILN_PRECISION_FP32) continue;
        *layer = to;
        bool is_met = false;
        KILN_TRY(meets_tolerance(s->search, &is_met));
        if (!is_met) *layer = KILN_PRECISION_FP32;
    }
    return NULL;
}

kiln_error *kiln_search_precisions(const kiln_search *search) {
    if (!search->count) return NULL;
    searcher s = {search};
    kiln_error *error = raise_until_met(&s);
    if (!error) error = lower_where_possible(&s, search->low);
    if (!error && search->middle != KILN_PRECISION_FP32) {
        error = lower_where_possible(&s, search->middle);
    }
    kiln_arena_free(&s.arena);
    return error;
}
