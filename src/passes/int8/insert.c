/* Decides which tensors are stored as bytes, and how, and puts in the nodes that round them. */
#include <math.h>
#include <string.h>

#include "base/sets.h"
#include "passes/int8/rules.h"
#include "passes/int8/sites.h"

typedef struct bounds {
    double low, high; /* They include 0. */
} bounds;

typedef struct tensor {
    const kiln_site *site; /* NULL unless its range is known. */
    bounds range;
    bool follows_conv;
    bool is_wanted;   /* As bytes, by a layer or by a node that moves it to one. */
    bool is_for_conv; /* Some such layer is a Conv. */
    bool is_whole;    /* No reader needs it as floats. */
    bool is_moved;    /* Its producer moves bytes, so it needs no rounding of its own. */
    /* Of the tensor that stands for a set, whose members share one scale. */
    bounds shared_range;
    const kiln_site *read_site; /* Of the member that layers read. */
    bool is_padded;
    bool needs_one_scale; /* Several members are read, or elements change channels between them. */
} tensor;

typedef struct inserter {
    kiln_graph *graph;
    kiln_int8_state *state;
    kiln_arena arena;
    kiln_text key;
    tensor *tensors; /* By value id. */
    uint32_t *sets, node_count;
} inserter;

/* ---- Ranges. ---- */

/* A negative `channel` is the whole tensor. */
static bool look_up(inserter *in, const char *name, const char *suffix, int64_t channel,
                    double *out) {
    in->key.size = 0;
    kiln_text_printf(&in->key, "%s%s", name, suffix);
    if (channel >= 0) kiln_text_printf(&in->key, "%lld", (long long)channel);
    const float *number =
        kiln_map_get(&in->state->precisions->ranges, kiln_text_string(&in->key), in->key.size);
    if (number) *out = *number;
    return number;
}

static bool read_bounds(inserter *in, const char *name, int64_t channel, bounds *out) {
    double scale = 0, low = 0, high = 0;
    if (!look_up(in, name, "", -1, &scale) || !look_up(in, name, KILN_LOW_SUFFIX, channel, &low) ||
        !look_up(in, name, KILN_HIGH_SUFFIX, channel, &high)) {
        return false;
    }
    *out = (bounds){low * scale * INT8_MAX, high * scale * INT8_MAX};
    return true;
}

static bool is_never_negative(const kiln_value *value, int depth) {
    const kiln_node *node = value->producer;
    kiln_fn fn = kiln_fn_of(node);
    double low;
    if (fn == KILN_FN_CLAMP) return kiln_is_scalar(node->inputs[1], &low) && low >= 0;
    if (fn == KILN_FN_RELU || fn == KILN_FN_SIGMOID || fn == KILN_FN_ABS) return true;
    int count = kiln_moved_input_count(node);
    if (kiln_producer_if(value, KILN_OP_POOL) || kiln_producer_if(value, KILN_OP_REDUCE)) count = 1;
    for (int i = 0; i < count; i++) {
        if (!depth || !is_never_negative(node->inputs[i], depth - 1)) return false;
    }
    return count > 0;
}

static void find_range(inserter *in, const kiln_site *site) {
    enum { DEEPEST_SEARCH = 4 };
    tensor *t = &in->tensors[site->value->id];
    double scale = in->state->precisions->default_range / INT8_MAX;
    if (!look_up(in, site->name, "", -1, &scale) && scale == 0) return;
    t->site = site;
    if (!read_bounds(in, site->name, -1, &t->range)) {
        double reach = scale * INT8_MAX;
        t->range = (bounds){is_never_negative(site->value, DEEPEST_SEARCH) ? 0 : -reach, reach};
    }
    t->range = (bounds){fmin(t->range.low, 0), fmax(t->range.high, 0)};
}

static kiln_error *note_means(inserter *in, const kiln_site *site) {
    double scale = 0, *means = KILN_NEW(&in->state->arena, double, (size_t)site->channels);
    if (!means) return kiln_out_of_memory();
    if (!site->channels || !look_up(in, site->name, "", -1, &scale)) return NULL;
    for (int64_t c = 0; c < site->channels; c++) {
        if (!look_up(in, site->name, KILN_MEAN_SUFFIX, c, &means[c])) return NULL;
        means[c] *= scale * INT8_MAX;
    }
    KILN_EACH_USE (use, site->value) {
        if (use->index) continue;
        KILN_TRY(kiln_map_put(&in->state->arena, &in->state->input_means, &use->node->id,
                              sizeof use->node->id, means));
    }
    return NULL;
}

/* ---- Who reads bytes. ---- */

static bool is_int8_layer(const inserter *in, const kiln_node *node) {
    return node->parent == in->graph->main && kiln_suits_bytes(node, in->state->is_gpu) &&
           in->tensors[node->inputs[0]->id].site &&
           kiln_precision_of(in->state->precisions, node) == KILN_PRECISION_INT8;
}

static bool wants_bytes(const inserter *in, const kiln_use *use) {
    if (use->index < kiln_moved_input_count(use->node))
        return in->tensors[use->node->outputs[0]->id].is_moved;
    return use->index == 0 && is_int8_layer(in, use->node);
}

/* A transposition is faster on floats, and is nearly always that of the model's input. */
static bool can_move_bytes(const inserter *in, const kiln_node *node) {
    int count = kiln_moved_input_count(node);
    for (int i = 0; i < count; i++) {
        if (kiln_is_constant(node->inputs[i])) return false;
    }
    return count && node->parent == in->graph->main && node->op->id != KILN_OP_TRANSPOSE;
}

static void survey_readers(inserter *in, const kiln_value *value) {
    tensor *t = &in->tensors[value->id];
    bool all_want = true, all_tolerate = true;
    KILN_EACH_USE (use, value) {
        if (wants_bytes(in, use)) {
            t->is_wanted = true;
            t->is_for_conv |= use->node->op->id != KILN_OP_MATMUL;
        } else {
            all_want = false;
            all_tolerate &= kiln_tolerates_bytes(use->node) && use->node->parent == in->graph->main;
        }
    }
    t->is_whole = all_want || (all_tolerate && t->site && t->is_for_conv && t->follows_conv &&
                               !t->site->channels);
    t->is_moved = t->is_for_conv && t->is_whole && can_move_bytes(in, value->producer);
    if (t->site && t->site->is_shortcut && is_int8_layer(in, value->producer)) {
        const kiln_value *other = kiln_other_operand(kiln_only_user(value), value);
        t->is_wanted = t->is_whole = is_int8_layer(in, other->producer);
    }
}

static void join_moved(inserter *in, const kiln_value *value) {
    if (!in->tensors[value->id].is_moved) return;
    for (int i = 0; i < kiln_moved_input_count(value->producer); i++) {
        kiln_sets_join(in->sets, value->id, value->producer->inputs[i]->id);
    }
}

static tensor *set_of(const inserter *in, const kiln_value *value) {
    return &in->tensors[kiln_sets_find(in->sets, value->id)];
}

static void add_to_set(inserter *in, const kiln_value *value) {
    const tensor *t = &in->tensors[value->id];
    tensor *set = set_of(in, value);
    if (!t->is_wanted) return;
    set->needs_one_scale |= t->is_moved && !kiln_moves_within_channels(value->producer);
    KILN_EACH_USE (use, value) {
        bool is_taken = wants_bytes(in, use);
        if (is_taken ? kiln_moved_input_count(use->node) : !t->is_whole) continue;
        set->needs_one_scale |= !t->site || (set->read_site && set->read_site != t->site);
        set->read_site = t->site;
        set->is_padded |= is_taken && kiln_reads_padding(use->node);
        set->shared_range.low = fmin(set->shared_range.low, t->range.low);
        set->shared_range.high = fmax(set->shared_range.high, t->range.high);
    }
}

/* ---- Scales. ---- */

/* A code q stands for (q - zero) * scale. */
typedef struct coding {
    kiln_dtype dtype;
    kiln_channels scale, zero;
} coding;

/* Padding is the code 0 on every target, so where there is any, that code must stand for 0. */
static bool is_symmetric(const tensor *set) {
    return set->is_padded && set->shared_range.low < 0;
}

/* A tensor that was always 0 may have any scale. */
static double scale_for(bounds range, bool is_signed) {
    double scale =
        is_signed ? fmax(-range.low, range.high) / INT8_MAX : (range.high - range.low) / UINT8_MAX;
    return scale > 1e-30 ? scale : 1.0 / INT8_MAX;
}

static coding code_tensor(const kiln_algebra *a, const tensor *set) {
    bool is_signed = is_symmetric(set);
    double scale = scale_for(set->shared_range, is_signed);
    return (coding){is_signed ? KILN_I8 : KILN_U8, kiln_channels_of(a, scale),
                    kiln_channels_of(a, is_signed ? 0 : nearbyint(-set->shared_range.low / scale))};
}

/* Each channel's scale lies midway, geometrically, between its own and the widest channel's. A few
 * wild channels then no longer crush the others, the weights that take up the difference stay even
 * enough, and a channel that was quiet on the samples has room to spare. */
static void code_channels(inserter *in, const kiln_algebra *a, const tensor *set, coding *out) {
    const kiln_site *site = set->read_site;
    const double least_share = site->feeds_conv ? 1.0 / 64 : 1.0 / 1024;
    const bool keeps_zero = set->is_padded || set->shared_range.low == 0;
    const int64_t count = site->channels;
    double *scales = KILN_NEW(a->arena, double, 2 * (size_t)count), widest = 0;
    if (!scales) {
        kiln_builder_fail(a->b, kiln_out_of_memory());
        return;
    }
    double *zeroes = scales + count;
    for (int64_t c = 0; c < count; c++) {
        bounds range;
        if (!read_bounds(in, site->name, c, &range)) return;
        if (keeps_zero) range = (bounds){fmin(range.low, 0), fmax(range.high, 0)};
        scales[c] = is_symmetric(set) ? fmax(-range.low, range.high) / INT8_MAX
                                      : (range.high - range.low) / UINT8_MAX;
        zeroes[c] = (range.low + range.high) / 2;
        widest = fmax(widest, scales[c]);
    }
    if (!(widest > 1e-30)) return;
    for (int64_t c = 0; c < count; c++) {
        scales[c] = sqrt(fmax(scales[c], widest * least_share) * widest);
        zeroes[c] = keeps_zero ? 0 : nearbyint(UINT8_MAX / 2.0 - zeroes[c] / scales[c]);
    }
    *out = (coding){out->dtype, {count, scales}, {count, zeroes}};
}

static kiln_error *round_tensor(inserter *in, kiln_value *value) {
    const tensor *t = &in->tensors[value->id], *set = set_of(in, value);
    if (!t->is_wanted || t->is_moved) return NULL;
    kiln_builder b =
        kiln_builder_before(value->producer ? value->producer->next : in->graph->main->first);
    b.name = value->producer ? value->producer->name : in->graph->inputs.at[value->index].name;
    const kiln_algebra a = {&b, &in->arena};
    coding c = code_tensor(&a, set);
    if (!set->needs_one_scale && set->read_site->channels) code_channels(in, &a, set, &c);

    kiln_linear form = {1,
                        {value},
                        {kiln_channels_apply(&a, KILN_FN_DIV, kiln_channels_of(&a, 1), c.scale)},
                        c.zero};
    kiln_value *codes = kiln_emit_saturated(&b, kiln_emit_linear(&b, &form), c.dtype);
    kiln_channels negated = kiln_channels_apply(&a, KILN_FN_SUB, kiln_channels_of(&a, 0), c.zero);
    kiln_value *steps =
        kiln_emit_linear(&b, &(kiln_linear){1, {codes}, {kiln_channels_of(&a, 1)}, negated});
    kiln_value *rounded = kiln_emit_binary(&b, KILN_FN_MUL, steps, kiln_emit_channels(&b, c.scale));
    rounded = kiln_emit_cast(&b, rounded, value->type.dtype);
    KILN_TRY(kiln_builder_take_error(&b));
    for (kiln_use *use = value->uses, *next; use; use = next) {
        next = use->next;
        if (use->node->id < in->node_count && (t->is_whole || wants_bytes(in, use))) {
            kiln_node_set_input(use->node, use->index, rounded);
        }
    }
    return NULL;
}

static kiln_error *insert(inserter *in) {
    kiln_graph *graph = in->graph;
    kiln_sites sites;
    KILN_VEC(kiln_value *) values = {0};
    KILN_TRY(kiln_find_sites(&in->arena, graph, &sites));
    in->node_count = graph->node_count;
    in->tensors = KILN_NEW(&in->arena, tensor, graph->value_count);
    in->sets = kiln_sets_create(&in->arena, graph->value_count);
    if (!in->tensors || !in->sets) return kiln_out_of_memory();
    for (size_t i = 0; i < sites.count; i++) {
        find_range(in, &sites.at[i]);
        KILN_TRY(note_means(in, &sites.at[i]));
    }
    for (size_t i = 0; i < graph->inputs.count; i++)
        KILN_TRY_PUSH(&in->arena, &values, graph->main->params.at[i]);
    KILN_EACH_NODE (node, graph->main) {
        bool follows_conv = node->op->id == KILN_OP_CONV;
        for (int i = 0; i < node->input_count; i++) {
            follows_conv |= node->inputs[i] && in->tensors[node->inputs[i]->id].follows_conv;
        }
        for (int i = 0; i < node->output_count; i++) {
            in->tensors[node->outputs[i]->id].follows_conv = follows_conv;
            KILN_TRY_PUSH(&in->arena, &values, node->outputs[i]);
        }
    }
    for (size_t i = values.count; i-- > 0;) survey_readers(in, values.at[i]);
    for (size_t i = 0; i < values.count; i++) join_moved(in, values.at[i]);
    for (size_t i = 0; i < values.count; i++) add_to_set(in, values.at[i]);
    for (size_t i = 0; i < values.count; i++) KILN_TRY(round_tensor(in, values.at[i]));
    return in->key.failed ? kiln_out_of_memory() : NULL;
}

kiln_error *kiln_insert_quantisation(kiln_graph *graph, kiln_int8_state *state) {
    inserter in = {graph, state};
    kiln_error *error = insert(&in);
    kiln_text_free(&in.key);
    kiln_arena_free(&in.arena);
    return error;
}
