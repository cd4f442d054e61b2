/* Emitting the batched copy of a graph. Functions take values of the source graph and give values
 * of the new one. Errors stay in the builder.
 *
 * The samples of a batched tensor always lie one after another, so its two forms differ by a
 * Reshape. For samples of shape [R, ...]:
 *     stacked: [N, R, ...], which suits any operator once its axes are shifted;
 *     joined:  [N * R, ...], on which an operator that treats rows alike runs unchanged.
 * A convolutional network stays joined throughout, and so becomes the natively batched network.
 * The elements of a batched list are stacked. */
#ifndef KILN_PASSES_REBATCH_BATCHER_H
#define KILN_PASSES_REBATCH_BATCHER_H

#include "ops/emit.h"
#include "passes/rebatch/survey.h"

typedef struct kiln_batch_form {
    bool is_joined;
    kiln_dim rows; /* R, if it is joined. */
} kiln_batch_form;

typedef struct kiln_batcher {
    kiln_builder *b;
    const kiln_batch_survey *survey;
    kiln_dim samples; /* N */
    /* By the id of a source value. `in_loop` serves the body of the current loop over samples. */
    kiln_value **values, **in_loop;
    kiln_batch_form *forms;
} kiln_batcher;

/* ---- forms.c ---- */

/* `b` may emit into `source` itself. The caller sets `samples` and receives the batched parameters.
 */
KILN_MUST_USE kiln_error *kiln_batcher_init(kiln_batcher *bt, kiln_builder *b,
                                            const kiln_batch_survey *survey,
                                            const kiln_graph *source);

/* The value in whatever form it has. NULL passes through, here and in the next two. */
kiln_value *kiln_batch_as_is(kiln_batcher *bt, kiln_value *source);
/* A shared tensor is repeated for each sample. */
kiln_value *kiln_batch_stacked(kiln_batcher *bt, kiln_value *source);
kiln_value *kiln_batch_joined(kiln_batcher *bt, kiln_value *source);
/* The type of one sample, with the new graph's sizes. */
kiln_type kiln_batch_sample_type(kiln_batcher *bt, kiln_value *source);
/* A size from the source graph's types, in the new graph's terms. */
kiln_dim kiln_batch_dim(kiln_batcher *bt, kiln_dim source);
/* Reshapes `value` to N samples of shape `sample`. */
kiln_value *kiln_batch_reshape(kiln_batcher *bt, kiln_value *value, const kiln_type *sample,
                               bool is_joined);

/* Record what stands for a batched source value. */
void kiln_batch_set_joined(kiln_batcher *bt, const kiln_value *source, kiln_value *value,
                           kiln_dim rows);
void kiln_batch_set_stacked(kiln_batcher *bt, const kiln_value *source, kiln_value *value);

/* Values cross the edges of regions and of the graph joined if R is 1, else stacked. `receiver` is
 * the source value on the other side; if it is shared, so is what crosses. */
bool kiln_batch_has_one_row(const kiln_type *type);
kiln_value *kiln_batch_send(kiln_batcher *bt, kiln_value *source, const kiln_value *receiver);
void kiln_batch_receive(kiln_batcher *bt, const kiln_value *receiver, kiln_value *value);

/* ---- draft.c ---- */

/* True if the node can run once for all samples, given that none of its operands is ragged. */
bool kiln_can_batch(const kiln_batch_survey *survey, const kiln_node *node);
/* Emits such a node, which has no regions and gives batched values. */
void kiln_batch_node(kiln_batcher *bt, const kiln_node *node);

/* ---- regions.c ---- */

/* Emits a node that is not looped. */
void kiln_batch_any_node(kiln_batcher *bt, const kiln_node *node);
/* Emits every node of `region` but its Yield. */
void kiln_batch_region(kiln_batcher *bt, const kiln_region *region);

/* ---- sample_loop.c ---- */

/* Emits the looped nodes of the stretch. */
void kiln_batch_in_loop(kiln_batcher *bt, const kiln_sample_loop *loop);

/* ---- map_loops.c ---- */

/* `index` before any casts between int32 and int64. */
const kiln_value *kiln_index_before_casts(const kiln_value *index);

#endif
