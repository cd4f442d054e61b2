/* A Conv, ConvTranspose or MatMul step, seen as a product of rows by filters. */
#ifndef KILN_CUDA_MATRIX_PRODUCT_H
#define KILN_CUDA_MATRIX_PRODUCT_H

#include "cuda/provider.h"
#include "ops/ops.h"

/* Where each row starts in a tensor that broadcasts along some of the leading axes: the sum of
 * row / inner % extent * stride over the runs. The kernels' `row_map`. */
typedef struct kiln_row_map {
    struct {
        kiln_cuda_divider inner, extent;
        int64_t stride;
    } runs[2];
} kiln_row_map;

typedef struct kiln_product_axis {
    int64_t input, output, kernel, stride, dilation, front, back;
} kiln_product_axis;

enum { KILN_AXIS_Z, KILN_AXIS_Y, KILN_AXIS_X };

/* Rows, input pixels and the depth are all below 2^31, and none is 0. */
typedef struct kiln_product {
    const kiln_step *step;
    const kiln_slot *input, *weights, *bias, *output;
    const kiln_program *epilogue;
    int64_t rows;    /* Of one matrix of a batch: output pixels, over all images. */
    int64_t filters; /* Of all groups. */
    int64_t groups;
    int64_t channels; /* Of one group. */
    int64_t taps;
    int64_t input_pitch, weight_pitch; /* A convolution's weights have a line for each filter. */
    /* Convolutions. The window takes the last axes; the others have sizes of 1. */
    int window_rank;
    int64_t images;
    kiln_product_axis axes[KILN_MAX_SPATIAL_RANK];
    bool is_transposed_convolution;
    /* Matrix products. Where the batches share their weights, they count as rows if they can. */
    int64_t batches;
    kiln_row_map input_batches, weight_batches;
    bool transposes_input;   /* It is [depth, rows]. */
    bool transposes_weights; /* They are [depth, filters]. */
} kiln_product;

/* False for other operators, and for types and sizes that no kernel here takes. */
bool kiln_product_of(const kiln_step *step, kiln_product *out);
/* Also takes products of bytes, and results that are saturated to bytes. Their kernels convert the
 * int32 sums to float32 before the epilogue. */
bool kiln_quantised_product_of(const kiln_step *step, kiln_product *out);
/* A Pool of floats, as a depthwise convolution that has no weights. */
bool kiln_product_of_pool(const kiln_step *step, kiln_product *out);

static inline bool kiln_product_reads_bytes(const kiln_product *product) {
    return kiln_is_byte(product->input->view.dtype);
}

static inline bool kiln_product_writes_bytes(const kiln_product *product) {
    return kiln_is_byte(product->output->view.dtype);
}

/* True if some row reads anything but the input pixel of its own number. */
bool kiln_product_has_window(const kiln_product *product);
/* True if its results can go straight on into another layer: it has at most an activation. */
bool kiln_product_can_be_inner(const kiln_product *product);
bool kiln_product_is_depthwise(const kiln_product *product);
bool kiln_product_has_constant_weights(const kiln_product *product);
bool kiln_tensor_cores_take(const kiln_cuda_target *target, kiln_dtype dtype);
/* True if the target's tensor cores take the input and the weights as they are. */
bool kiln_product_fits_tensor_cores(const kiln_product *product, const kiln_cuda_target *target);
/* Layers take turns at running from their last rows to their first, so that each begins with what
 * the one before left in the L2 cache. */
bool kiln_product_runs_backwards(const kiln_product *product);

/* Maps the rows of axes [0, rank) of `whole` into `part`, whose axes align with them at
 * `part_rank`, and whose rows are `stride` elements apart. False if that takes too many runs. */
bool kiln_row_map_of(const int64_t *whole, int rank, const int64_t *part, int part_rank,
                     int64_t stride, kiln_row_map *out);

/* How many of `slot`'s elements, up to `limit`, can move as one in runs that divide `length`. It is
 * 1 if the graph leaves `value`'s last axis open, so that one kernel serves every size. */
int kiln_run_width(const kiln_slot *slot, const kiln_value *value, int64_t length, int limit);

bool kiln_slot_is_constant(const kiln_slot *slot);
/* The slot that `slot` is a view of, as far back as each view has one use. */
const kiln_slot *kiln_behind_views(const kiln_slot *slot);
/* The step that computes `slot` for one use alone, if it has the operator `op_id`. */
kiln_step *kiln_private_producer(const kiln_slot *slot, int op_id);

#endif
