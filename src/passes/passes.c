/* The order of the passes. */
#include "passes/passes.h"

#include "ir/verify.h"
#include "lower/fuse.h"
#include "passes/int8/int8.h"
#include "passes/rules.h"

/* Every round leaves a correct graph, so these limits only bound the time. */
enum { MOST_ROUNDS = 6, MOST_LAYOUT_ROUNDS = 4, MOST_RULES = 64 };

typedef const kiln_rule *const rule_list[];

/* Removes what is needless, and brings the rest to the forms that the other rules match. */
static rule_list clean_up = {
    &kiln_rule_fold_constants,
    &kiln_rule_bypass_loop,
    &kiln_rule_bypass_if,
    &kiln_rule_if_to_select,
    &kiln_rule_read_sizes_from_result,
    &kiln_rule_hoist_invariant,
    &kiln_rule_drop_idle_move,
    &kiln_rule_merge_reshapes,
    &kiln_rule_merge_transposes,
    &kiln_rule_transpose_to_reshape,
    &kiln_rule_simplify_concat,
    &kiln_rule_simplify_slice,
    &kiln_rule_gather_to_slice,
    &kiln_rule_absorb_transposed_operand,
    &kiln_rule_order_operands,
    &kiln_rule_shrink_operands,
    &kiln_rule_simplify_arithmetic,
    &kiln_rule_merge_reductions,
    &kiln_rule_sum_to_mean,
    &kiln_rule_global_pool,
    &kiln_rule_recognise_clamp,
    &kiln_rule_batch_map_loop,
    &kiln_rule_read_unstacked,
    &kiln_rule_work_on_one_row,
    &kiln_rule_read_repeated_row,
    &kiln_rule_drop_idle_norm_operands,
    &kiln_rule_drop_softmax_shift,
    &kiln_rule_decide_comparison,
    &kiln_rule_gather_to_reshape,
    NULL,
};

/* Runs before anything is moved or folded, which would take the patterns apart. */
static rule_list recognise = {
    &kiln_rule_recognise_activation, &kiln_rule_recognise_norm,
    &kiln_rule_unflatten_group_norm, &kiln_rule_recognise_softmax,
    &kiln_rule_recognise_attention,  &kiln_rule_recognise_recurrent_layers,
    &kiln_rule_share_key_groups,     &kiln_rule_simplify_mask,
    &kiln_rule_join_channel_steps,   NULL,
};

/* Brings arithmetic to the layer that it follows, and folds it in. */
static rule_list restructure = {
    &kiln_rule_sink_transpose,
    &kiln_rule_sink_equal_transposes,
    &kiln_rule_sink_transpose_past_reshape,
    &kiln_rule_merge_transposes_across_reshape,
    &kiln_rule_compute_before_reshape,
    &kiln_rule_reshape_before_matmul,
    &kiln_rule_permute_flattened_weights,
    &kiln_rule_absorb_norm_affine,
    &kiln_rule_fold_affine,
    &kiln_rule_merge_affine,
    &kiln_rule_fold_conv_pad,
    &kiln_rule_fold_pool_pad,
    &kiln_rule_pool_before_conv,
    NULL,
};

/* Takes apart what the rules above match, so it waits until they have run. */
static rule_list distribute = {
    &kiln_rule_activate_before_concat,
    &kiln_rule_compute_before_reshape,
    &kiln_rule_recognise_rotation,
    &kiln_rule_merge_slices,
    NULL,
};

/* The forms that back ends expect. Some undo rules above, so these run alone. */
static rule_list final_forms = {
    &kiln_rule_fold_constants,        &kiln_rule_transpose_input_first,
    &kiln_rule_store_weights_by_row,  &kiln_rule_merge_projections,
    &kiln_rule_merge_pointwise_convs, &kiln_rule_slice_heads,
    &kiln_rule_merge_reshapes,        &kiln_rule_resize_bytes,
    &kiln_rule_normalise_in_resize,   NULL,
};

typedef struct pipeline {
    kiln_graph *graph;
    kiln_pass_state state;
} pipeline;

static kiln_error *sweep(pipeline *p, rule_list first, rule_list second, bool *out_changed) {
    const kiln_rule *rules[MOST_RULES];
    size_t count = 0;
    while (first && *first) rules[count++] = *first++;
    while (second && *second) rules[count++] = *second++;
    return kiln_rewrite(p->graph, rules, count, &p->state, out_changed);
}

/* Applies `rules`, which may be NULL, and cleans up, until nothing changes. */
static kiln_error *settle(pipeline *p, rule_list rules) {
    bool changed = true;
    for (int round = 0; changed && round < MOST_ROUNDS; round++) {
        KILN_TRY(kiln_remove_dead_results(p->graph));
        KILN_TRY(kiln_merge_duplicates(p->graph));
        KILN_TRY(sweep(p, clean_up, rules, &changed));
    }
    return NULL;
}

static kiln_error *remove_transposes(pipeline *p) {
    KILN_TRY(settle(p, restructure));
    for (int round = 0; round < MOST_LAYOUT_ROUNDS; round++) {
        bool changed;
        KILN_TRY(kiln_choose_layouts(p->graph, &changed));
        if (!changed) break;
        KILN_TRY(settle(p, restructure));
    }
    return NULL;
}

kiln_error *kiln_simplify(kiln_graph *graph, const kiln_log *log) {
    pipeline p = {graph, {kiln_folding_allowance(graph)}};
    kiln_logf(log, KILN_LOG_PROGRESS, "simplifying the graph");
    /* Before any constant is folded, so that no weight is transposed there and back. */
    KILN_TRY(sweep(&p, (rule_list){&kiln_rule_absorb_transposed_operand, NULL}, NULL, NULL));
    KILN_TRY(settle(&p, NULL));
    if (p.state.has_refused_folds) {
        KILN_TRY(kiln_fold_formulas(graph));
        KILN_TRY(settle(&p, NULL));
    }
    bool has_detector;
    KILN_TRY(kiln_recognise_detection(graph, &has_detector));
    if (has_detector) KILN_TRY(settle(&p, NULL));
    KILN_TRY(kiln_record_detection(graph));
    KILN_TRY(settle(&p, recognise));
    KILN_TRY(remove_transposes(&p));
    bool has_columns;
    KILN_TRY(sweep(&p, (rule_list){&kiln_rule_compute_columns_together, NULL}, NULL, &has_columns));
    if (has_columns) KILN_TRY(settle(&p, NULL));
    KILN_TRY(kiln_tidy_sources(graph));
    return kiln_graph_verify(graph);
}

kiln_error *kiln_arrange(kiln_graph *graph) {
    pipeline p = {graph, {0}};
    KILN_TRY(sweep(&p, distribute, NULL, NULL));
    /* Twice, since layers are merged only when each has its weights in rows. */
    KILN_TRY(sweep(&p, final_forms, NULL, NULL));
    KILN_TRY(sweep(&p, final_forms, NULL, NULL));
    KILN_TRY(kiln_merge_duplicates(graph));
    return kiln_nest_concats(graph);
}

kiln_error *kiln_specialize(kiln_graph *graph, const kiln_target *target,
                            const kiln_precisions *precisions) {
    KILN_TRY(kiln_multiply_bytes(graph, precisions, target->computes_fp16));
    KILN_TRY(kiln_fuse(graph));
    if (!target->computes_fp16) KILN_TRY(kiln_widen_arithmetic(graph));
    if (precisions->base != KILN_PRECISION_FP32 || precisions->rules.count ||
        precisions->raised.count) {
        KILN_TRY(kiln_narrow_floats(graph, precisions, target->computes_fp16));
    }
    KILN_TRY(kiln_pack_weights(graph, target));
    kiln_graph_remove_dead_nodes(graph);
    return kiln_graph_verify(graph);
}
