/* 3x3 convolutions by Winograd's F(4x4, 3x3), with a quarter of the multiplications.
 *
 * The transformed weights are four times the size of the stored ones. They are made again on every
 * run, in the cache: that is as fast as fetching them from memory, and takes none.
 *
 * - Weights that serve many tiles are transformed once and shared. Each task then takes some tiles
 * all the way.
 * - Else the inputs of a round of tiles are transformed and shared. Each task takes a strip of
 *   output channels, and transforms its weights a slab at a time, just before it multiplies them.
 *   Groups take this way. One that starts or ends inside a panel multiplies all of that panel.
 *
 * A dilated window reads only every so many pixels, so its tiles are spread out and interleave. The
 * planes under a window of three axes count as further input channels.
 *
 * The transforms fill in zeroes, so an input with enough of those goes to the direct convolution.
 */
#ifndef KILN_CPU_OPERATORS_WINOGRAD_H
#define KILN_CPU_OPERATORS_WINOGRAD_H

#include "cpu/operators/conv.h"

typedef struct kiln_cpu_winograd_state {
    kiln_cpu_window window;
    int64_t groups, depth, group_outputs; /* `depth` is a group's inputs on one plane. */
    int64_t slab_depth; /* Input channels whose weights a task transforms at once. */
    int64_t tile_rows, tile_columns, tiles;
    bool shares_weights;
    int64_t rounds, tile_parts, column_parts; /* The parts of one round of a group. */
    /* The layouts are [position][tile][plane][channel], and [position][panel][depth][KILN_PANEL].
     */
    int64_t input_pitch, input_stride, sum_pitch, sum_stride, weight_stride;
    size_t inputs, weights, sums, table, zeroes;
    kiln_cpu_epilogue epilogue;
    double cost; /* As a share of the dense direct convolution's time. */
    bool has_direct;
    kiln_cpu_conv_state direct;
} kiln_cpu_winograd_state;

/* False if the method does not suit the layer, or would not pay. */
bool kiln_cpu_plan_winograd(kiln_cpu_job *job);

#endif
