/* The rewrite rules and whole-graph passes, by the file that defines them. passes.c orders them. */
#ifndef KILN_PASSES_RULES_H
#define KILN_PASSES_RULES_H

#include "ir/rewrite.h"
#include "passes/layer_precision.h"

/* What every rule gets as its patch's `user`. */
typedef struct kiln_pass_state {
    int64_t spare_elements; /* By how much folding may still enlarge the weights. */
    bool has_refused_folds; /* For want of those. */
} kiln_pass_state;

/* fold.c */
int64_t kiln_folding_allowance(const kiln_graph *graph);
extern const kiln_rule kiln_rule_fold_constants;
/* Folds each formula of constants whose results are no larger than the weights that it frees,
 * although single steps would be: a standardised weight is read by its mean and its variance too.
 */
KILN_MUST_USE kiln_error *kiln_fold_formulas(kiln_graph *graph);

/* duplicates.c */
KILN_MUST_USE kiln_error *kiln_merge_duplicates(kiln_graph *graph);
/* concat(a, b, c) = concat(concat(a, b), c) where the inner one exists, as in a dense block. */
KILN_MUST_USE kiln_error *kiln_nest_concats(kiln_graph *graph);

/* control.c */
/* What may move out of a loop, which may run no iteration just when a node in it would fail. */
bool kiln_cannot_fail(const kiln_node *node);
KILN_MUST_USE kiln_error *kiln_remove_dead_results(kiln_graph *graph);
extern const kiln_rule kiln_rule_bypass_loop, kiln_rule_bypass_if, kiln_rule_if_to_select,
    kiln_rule_hoist_invariant;

/* rebatch/map_loops.c */
extern const kiln_rule kiln_rule_batch_map_loop, kiln_rule_read_unstacked;

/* recurrent/layers.c */
extern const kiln_rule kiln_rule_recognise_recurrent_layers;

/* rebatch/repeats.c */
extern const kiln_rule kiln_rule_work_on_one_row, kiln_rule_read_repeated_row;

/* detect/detect.c */
KILN_MUST_USE kiln_error *kiln_recognise_detection(kiln_graph *graph, bool *out_changed);
/* Notes for the build summary which path the graph's NMS takes. */
KILN_MUST_USE kiln_error *kiln_record_detection(kiln_graph *graph);

/* algebra.c */
extern const kiln_rule kiln_rule_order_operands, kiln_rule_shrink_operands,
    kiln_rule_simplify_arithmetic, kiln_rule_merge_reductions, kiln_rule_sum_to_mean;

/* movement.c */
extern const kiln_rule kiln_rule_drop_idle_move, kiln_rule_merge_reshapes, kiln_rule_simplify_slice,
    kiln_rule_gather_to_slice, kiln_rule_compute_before_reshape, kiln_rule_merge_slices;

/* resizes.c */
extern const kiln_rule kiln_rule_resize_bytes, kiln_rule_normalise_in_resize,
    kiln_rule_read_sizes_from_result;

/* columns.c */
extern const kiln_rule kiln_rule_compute_columns_together;

/* transposes.c */
extern const kiln_rule kiln_rule_merge_transposes, kiln_rule_transpose_to_reshape,
    kiln_rule_sink_transpose, kiln_rule_sink_transpose_past_reshape,
    kiln_rule_merge_transposes_across_reshape, kiln_rule_transpose_input_first,
    kiln_rule_sink_equal_transposes;

/* layout.c */
KILN_MUST_USE kiln_error *kiln_choose_layouts(kiln_graph *graph, bool *out_changed);

/* activations.c */
extern const kiln_rule kiln_rule_recognise_activation, kiln_rule_recognise_clamp;

/* norms.c */
extern const kiln_rule kiln_rule_recognise_norm, kiln_rule_absorb_norm_affine,
    kiln_rule_drop_idle_norm_operands, kiln_rule_unflatten_group_norm, kiln_rule_recognise_softmax,
    kiln_rule_drop_softmax_shift;

/* attention.c */
extern const kiln_rule kiln_rule_recognise_attention;

/* attention_operands.c */
extern const kiln_rule kiln_rule_share_key_groups, kiln_rule_slice_heads;

/* siblings.c */
extern const kiln_rule kiln_rule_merge_projections, kiln_rule_merge_pointwise_convs;

/* affine.c */
extern const kiln_rule kiln_rule_fold_affine, kiln_rule_merge_affine;

/* windows.c */
extern const kiln_rule kiln_rule_fold_conv_pad, kiln_rule_fold_pool_pad, kiln_rule_global_pool,
    kiln_rule_pool_before_conv;

/* matmul.c */
extern const kiln_rule kiln_rule_absorb_transposed_operand, kiln_rule_reshape_before_matmul,
    kiln_rule_permute_flattened_weights, kiln_rule_store_weights_by_row;

/* positions.c */
extern const kiln_rule kiln_rule_decide_comparison, kiln_rule_gather_to_reshape;

/* concats.c */
extern const kiln_rule kiln_rule_simplify_concat, kiln_rule_activate_before_concat,
    kiln_rule_join_channel_steps, kiln_rule_recognise_rotation;

/* sources.c */
KILN_MUST_USE kiln_error *kiln_tidy_sources(kiln_graph *graph);

/* attention_masks.c */
extern const kiln_rule kiln_rule_simplify_mask;

/* precision.c */
KILN_MUST_USE kiln_error *kiln_narrow_floats(kiln_graph *graph, const kiln_precisions *precisions,
                                             bool computes_fp16);

#endif
