/* The core operators: their operands, attributes and meaning.
 *
 * Axes in attributes are never negative. Spatial operators are channels-last: [N, spatial..., C].
 * An operand marked * is a planned input (see kiln_op_def), int32 or int64 unless noted; one marked
 * ? may be absent. Indices are int32 or int64, count from the end when negative, and fail the run
 * when out of range. No output's shape depends on other data: an operator that finds a varying
 * number of things gives a padded result and a count, and the importer adds a Slice. */
#ifndef KILN_OPS_OPS_H
#define KILN_OPS_OPS_H

#include "ir/op.h"

/* Stored in engine files: never renumbered or reused. */
enum {
    KILN_OP_ELEMENTWISE = KILN_OP_FIRST_KERNEL,
    KILN_OP_POINTWISE = 17,
    KILN_OP_RESHAPE = 18,
    KILN_OP_BITCAST = 19,
    KILN_OP_TRANSPOSE = 20,
    KILN_OP_EXPAND = 21,
    KILN_OP_CONCAT = 22,
    KILN_OP_SLICE = 23,
    KILN_OP_PAD = 24,
    KILN_OP_GATHER = 25,
    KILN_OP_GATHER_ELEMENTS = 26,
    KILN_OP_GATHER_ND = 27,
    KILN_OP_SCATTER_ELEMENTS = 28,
    KILN_OP_SCATTER_ND = 29,
    KILN_OP_IOTA = 30,
    KILN_OP_REDUCE = 31,
    KILN_OP_ARG_REDUCE = 32,
    KILN_OP_CUMULATE = 33,
    KILN_OP_SOFTMAX = 34,
    KILN_OP_NORM = 35,
    KILN_OP_CONV = 36,
    KILN_OP_CONV_TRANSPOSE = 37,
    KILN_OP_POOL = 38,
    KILN_OP_ARG_MAX_POOL = 39,
    KILN_OP_MATMUL = 40,
    KILN_OP_ATTENTION = 41,
    KILN_OP_RNN = 42,
    KILN_OP_RESIZE = 43,
    KILN_OP_GRID_SAMPLE = 44,
    KILN_OP_ROI_ALIGN = 45,
    KILN_OP_CROP_AND_RESIZE = 46,
    KILN_OP_TOP_K = 47,
    KILN_OP_NMS = 48,
    KILN_OP_NON_ZERO = 49,
    KILN_OP_RANDOM = 50,
    KILN_OP_LIST_NEW = 51,
    KILN_OP_LIST_LENGTH = 52,
    KILN_OP_LIST_GET = 53,
    KILN_OP_LIST_SET = 54,
    KILN_OP_LIST_INSERT = 55,
    KILN_OP_LIST_ERASE = 56,
    KILN_OP_LIST_STACK = 57,
    KILN_OP_LIST_UNSTACK = 58,
    KILN_OP_DETECT = 59,
    KILN_OP_PLUGIN = 60, /* See ops/plugin.h. */
    KILN_OP_ID_LIMIT
};

/* Covers the operators of ir/op.h too. NULL for an id that is none. */
const kiln_op_def *kiln_op_by_id(int id);

/* Element `place` of `indices` as an index into an axis of `size`. Fails if it is out of range. */
KILN_MUST_USE kiln_error *kiln_read_index(const kiln_view *indices, int64_t place, int64_t size,
                                          int64_t *out);

/* ---- Pointwise. Operands broadcast as in NumPy. ---- */

/* One function of one to three operands. Lowering turns each into part of a program. */
extern const kiln_op_def kiln_op_elementwise;
typedef struct kiln_elementwise_attrs {
    kiln_fn fn;
    kiln_dtype to; /* For KILN_FN_CAST and KILN_FN_SATURATE; else KILN_DTYPE_NONE. */
} kiln_elementwise_attrs;

/* (operands...) */
extern const kiln_op_def kiln_op_pointwise;
typedef struct kiln_pointwise_attrs {
    kiln_program program;
} kiln_pointwise_attrs;

/* An epilogue is a program on the result of Conv, ConvTranspose or MatMul, before it is rounded or
 * stored. Register 0 is the sum plus the bias; the other operands are the node's inputs from
 * KILN_FIRST_EPILOGUE_INPUT on, which broadcast to the output's shape without enlarging it. The
 * output has the last instruction's dtype; with no epilogue, input 0's, or int32 for bytes. */
enum { KILN_FIRST_EPILOGUE_INPUT = 3 };

/* ---- Moving data. Any dtype. ---- */

/* (x, shape*). One size may be -1; 0 is a size like any other. If x is empty and so are the other
 * sizes, -1 is worked out with the zeroes left out of both sides. A view. */
extern const kiln_op_def kiln_op_reshape;

/* (x). The same bytes as another dtype of the same size. A view. */
extern const kiln_op_def kiln_op_bitcast;
typedef struct kiln_bitcast_attrs {
    kiln_dtype to;
} kiln_bitcast_attrs;

/* (x). Output axis i is input axis perm[i]. */
extern const kiln_op_def kiln_op_transpose;
typedef struct kiln_transpose_attrs {
    kiln_ints perm;
} kiln_transpose_attrs;

/* (x, shape*). Broadcasts both ways, as ONNX's Expand does. Also serves as Fill. */
extern const kiln_op_def kiln_op_expand;

typedef struct kiln_axis_attrs {
    int32_t axis;
} kiln_axis_attrs;

/* (parts...), with kiln_axis_attrs. */
extern const kiln_op_def kiln_op_concat;

/* (x, starts*, ends*, steps*), each with one element for each of `axes`. As Python slices: negative
 * bounds count from the end, then they are clamped; a step may be negative but not 0. */
extern const kiln_op_def kiln_op_slice;
typedef struct kiln_slice_attrs {
    kiln_ints axes;
} kiln_slice_attrs;

/* A Slice with its bounds worked out: for each axis of x, the first index and the step. */
void kiln_slice_resolve(const kiln_call *call, int64_t *out_starts, int64_t *out_steps);

typedef enum kiln_pad_mode {
    KILN_PAD_CONSTANT = 0,
    KILN_PAD_REFLECT = 1,
    KILN_PAD_EDGE = 2,
    KILN_PAD_WRAP = 3,
    KILN_PAD_SYMMETRIC = 4
} kiln_pad_mode;

/* (x, pads*, value?). `pads` is every axis's front, then every axis's back; a negative one crops.
 * `value` is a scalar, 0 if absent. */
extern const kiln_op_def kiln_op_pad;
typedef struct kiln_pad_attrs {
    kiln_pad_mode mode;
} kiln_pad_attrs;

/* The input cell that output cell `index` of a padded axis copies, or -1 for the constant. Cropping
 * comes first, so only the cells that are kept are mirrored or repeated. */
int64_t kiln_pad_source(kiln_pad_mode mode, int64_t index, int64_t size, int64_t front,
                        int64_t back);

/* (x, indices) gives x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis+1:]. */
extern const kiln_op_def kiln_op_gather;
typedef struct kiln_gather_attrs {
    int32_t axis, batch_dims;
    kiln_dtype to; /* Converts floats, so that a table can be stored narrow. NONE: x's dtype. */
} kiln_gather_attrs;

/* (x, indices), with kiln_axis_attrs, as in ONNX. */
extern const kiln_op_def kiln_op_gather_elements;

/* (x, indices), as in ONNX. */
extern const kiln_op_def kiln_op_gather_nd;
typedef struct kiln_gather_nd_attrs {
    int32_t batch_dims;
} kiln_gather_nd_attrs;

typedef enum kiln_reduction {
    KILN_REDUCE_NONE = 0, /* Scatters only: the last update wins. */
    KILN_REDUCE_SUM = 1,
    KILN_REDUCE_PRODUCT = 2,
    KILN_REDUCE_MIN = 3, /* "All" for bool. Of nothing: the type's greatest value, or infinity. */
    KILN_REDUCE_MAX = 4, /* "Any" for bool. */
    KILN_REDUCE_MEAN = 5 /* Reduce only. */
} kiln_reduction;

/* (x, indices, updates), as in ONNX. ScatterND leaves `axis` at 0. */
extern const kiln_op_def kiln_op_scatter_elements, kiln_op_scatter_nd;
typedef struct kiln_scatter_attrs {
    int32_t axis;
    kiln_reduction reduction;
} kiln_scatter_attrs;

/* (count*: a scalar) gives int64 0..count-1; nothing if the count is negative. */
extern const kiln_op_def kiln_op_iota;

/* (shape*) gives float32 numbers, uniform in [0, 1), that differ from run to run. */
extern const kiln_op_def kiln_op_random;

/* ---- Reductions. Floats accumulate in at least float32. ---- */

/* (x). Keeps the reduced axes, with size 1. `axes` ascend. */
extern const kiln_op_def kiln_op_reduce;
typedef struct kiln_reduce_attrs {
    kiln_reduction reduction;
    kiln_ints axes;
} kiln_reduce_attrs;

/* (x) gives int64 and keeps the axis, with size 1. NaN wins, as in NumPy. */
extern const kiln_op_def kiln_op_arg_reduce;
typedef struct kiln_arg_reduce_attrs {
    int32_t axis;
    bool smallest, last_of_ties;
} kiln_arg_reduce_attrs;

/* (x). A running sum or product. */
extern const kiln_op_def kiln_op_cumulate;
typedef struct kiln_cumulate_attrs {
    kiln_reduction reduction;
    int32_t axis;
    bool exclusive, reverse;
} kiln_cumulate_attrs;

/* (x) */
extern const kiln_op_def kiln_op_softmax;
typedef struct kiln_softmax_attrs {
    int32_t axis;
    bool log;
} kiln_softmax_attrs;

/* (x, scale?, bias?) gives (x - mean) / sqrt(variance + epsilon) * scale + bias in x's dtype, with
 * the moments taken over `axes`, which ascend. With `rms` the mean counts as 0. `scale` and `bias`
 * are of any float type and broadcast to x. Serves layer, instance and group norms. */
extern const kiln_op_def kiln_op_norm;
typedef struct kiln_norm_attrs {
    kiln_ints axes;
    float epsilon;
    bool rms;
} kiln_norm_attrs;

/* ---- Windows, over one to three spatial axes. ---- */

enum { KILN_MAX_SPATIAL_RANK = 3 };

typedef enum kiln_padding {
    KILN_PADDING_EXPLICIT = 0,
    KILN_PADDING_SAME_UPPER = 1, /* TensorFlow's SAME: an odd cell goes at the back. */
    KILN_PADDING_SAME_LOWER = 2
} kiln_padding;

typedef struct kiln_window {
    kiln_ints strides, dilations; /* One for each spatial axis. */
    kiln_ints pads;               /* Fronts, then backs. All 0 unless the padding is explicit. */
    kiln_padding padding;
} kiln_window;

/* The front and back padding of spatial axis `axis`, for Conv and the pools. */
void kiln_window_pads(const kiln_window *window, int axis, int64_t input_size, int64_t kernel_size,
                      int64_t *out_front, int64_t *out_back);

/* (x, w[O, kernel..., C / groups], bias[O]?, epilogue operands...). The weights and the bias may
 * be of another float type than x. Int32 operands compute exactly. So do bytes: an int8 or uint8 x
 * takes int8 weights and no bias, is padded with 0, and gives int32 sums. */
extern const kiln_op_def kiln_op_conv;
typedef struct kiln_conv_attrs {
    kiln_window window;
    int32_t groups;
    kiln_program epilogue;
} kiln_conv_attrs;

/* Operands as for Conv, weights [O, kernel..., C / groups] too. Input cell i adds tap k to output
 * cell i * stride + k * dilation - front. An output axis has (size - 1) * stride + (kernel - 1) *
 * dilation + 1 - front - back cells; explicit pads may be negative, which is how output padding is
 * expressed. SAME gives size * stride cells. */
extern const kiln_op_def kiln_op_conv_transpose;
/* The front padding of a ConvTranspose's spatial axis. */
int64_t kiln_conv_transpose_front(const kiln_window *window, int axis, int64_t kernel_size);

typedef enum kiln_pool_kind {
    KILN_POOL_MAX = 0,
    KILN_POOL_AVERAGE = 1,       /* Over the cells inside the input. */
    KILN_POOL_AVERAGE_PADDED = 2 /* Padding counts; what `ceil_mode` adds beyond it does not. */
} kiln_pool_kind;

/* (x). With `ceil_mode`, a window that would start in the back padding is left out. Global pools
 * are Reduce. ArgMaxPool gives, as int64, each first maximum's row-major position among the
 * spatial cells. */
extern const kiln_op_def kiln_op_pool, kiln_op_arg_max_pool;
typedef struct kiln_pool_attrs {
    kiln_pool_kind kind;
    kiln_ints kernel;
    kiln_window window;
    bool ceil_mode;
} kiln_pool_attrs;

/* ---- Matrix products. ---- */

/* (a[..., M, K], b[..., K, N], bias[N]?, epilogue operands...). Both have rank 2 or more, and the
 * leading axes broadcast. Types as for Conv, and int64 too. Lowering stores a constant b as [N, K],
 * with `transpose_b`. */
extern const kiln_op_def kiln_op_matmul;
typedef struct kiln_matmul_attrs {
    bool transpose_a, transpose_b;
    kiln_program epilogue;
} kiln_matmul_attrs;

/* (q[B, S, H, D], k[B, T, G, D], v[B, T, G, E], mask?) gives softmax(scale * q k' + mask) v as
 * [B, S, H, E]. G divides H, and head h uses group h / (H / G). The mask has rank 4 and broadcasts
 * to [B, H, S, T]: floats of any type are added, and false shuts a key out. With `causal`, query s
 * sees the keys up to s + T - S. A query that sees no key gives zeroes. */
extern const kiln_op_def kiln_op_attention;
typedef struct kiln_attention_attrs {
    float scale;
    bool causal;
} kiln_attention_attrs;

typedef enum kiln_rnn_cell {
    KILN_RNN_TANH = 0,
    KILN_RNN_LSTM = 1,           /* Gates in ONNX's order: i, o, f, c. */
    KILN_RNN_GRU = 2,            /* z, r, h. The reset gate acts before the product with r. */
    KILN_RNN_GRU_RESET_AFTER = 3 /* ONNX's linear_before_reset. */
} kiln_rnn_cell;

/* One direction of a recurrent layer with the usual activations; others become a Loop.
 * (x[T, B, gates * H], r[gates * H, H], bias[gates * H]?, h0[B, H]?, c0[B, H]?, lengths[B]?) gives
 * (y[T, B, H], h[B, H], c[B, H]). `x` is already multiplied by the input weights, so that this part
 * is a plain MatMul; `bias` is added to the product with `r`. Both may be of another float type.
 * Past a sample's length y is 0 and the state stands still. c is 0 unless the cell is an LSTM. */
extern const kiln_op_def kiln_op_rnn;
typedef struct kiln_rnn_attrs {
    kiln_rnn_cell cell;
    bool reverse;
} kiln_rnn_attrs;

int kiln_rnn_gate_count(kiln_rnn_cell cell);

/* ---- Sampling. ---- */

typedef enum kiln_interpolation {
    KILN_NEAREST = 0,
    KILN_LINEAR = 1,
    KILN_CUBIC = 2
} kiln_interpolation;

/* ONNX's coordinate_transformation_mode. TensorFlow's legacy resizes are ASYMMETRIC. */
typedef enum kiln_coordinates {
    KILN_COORDINATES_HALF_PIXEL = 0,
    KILN_COORDINATES_ASYMMETRIC = 1,
    KILN_COORDINATES_ALIGN_CORNERS = 2,
    KILN_COORDINATES_PYTORCH_HALF_PIXEL = 3,
    KILN_COORDINATES_HALF_PIXEL_SYMMETRIC = 4,
    KILN_COORDINATES_TF_HALF_PIXEL_FOR_NN = 5,
    KILN_COORDINATES_TF_CROP_AND_RESIZE = 6
} kiln_coordinates;

typedef enum kiln_rounding {
    KILN_ROUND_PREFER_FLOOR = 0,
    KILN_ROUND_PREFER_CEIL = 1,
    KILN_ROUND_FLOOR = 2,
    KILN_ROUND_CEIL = 3
} kiln_rounding;

/* (x, sizes*, scales*?, roi*?), as in ONNX, over `axes` in any layout. `sizes` and the float32
 * `scales` have one element for each of `axes`, and the float32 `roi` two. Scales only place the
 * samples; absent, they are output size / input size. The nearest cell takes any dtype;
 * the other interpolations take floats, or uint8, from which they give float32. */
extern const kiln_op_def kiln_op_resize;
typedef struct kiln_resize_attrs {
    kiln_ints axes;
    kiln_interpolation interpolation;
    kiln_coordinates coordinates;
    kiln_rounding rounding;
    float cubic_a, extrapolation;
    bool exclude_outside, antialias;
    /* Positions are multiplied by input size / output size, as in TensorFlow, instead of divided by
     * the scale. In float32 the two can pick different nearest cells. */
    bool by_step;
    bool normalises; /* An interpolated value becomes value * gain + offset. */
    float gain, offset;
} kiln_resize_attrs;

typedef enum kiln_border {
    KILN_BORDER_ZEROS = 0,
    KILN_BORDER_EDGE = 1,
    KILN_BORDER_REFLECT = 2
} kiln_border;

/* (x[N, spatial..., C], grid[N, out..., spatial rank]) gives [N, out..., C], as in ONNX. */
extern const kiln_op_def kiln_op_grid_sample;
typedef struct kiln_grid_sample_attrs {
    kiln_interpolation interpolation;
    kiln_border border;
    bool align_corners;
} kiln_grid_sample_attrs;

/* (x[N, H, W, C], boxes[R, 4], images[R]) gives [R, height, width, C], as in ONNX. */
extern const kiln_op_def kiln_op_roi_align;
typedef struct kiln_roi_align_attrs {
    int32_t height, width, sampling_ratio;
    float spatial_scale;
    bool take_max, half_pixel;
} kiln_roi_align_attrs;

/* (x[N, H, W, C], boxes[R, 4], images[R], size*) gives [R, size..., C], as in TensorFlow.
 * The result has x's dtype if that is a float, else float32. */
extern const kiln_op_def kiln_op_crop_and_resize;
typedef struct kiln_crop_and_resize_attrs {
    kiln_interpolation interpolation;
    float extrapolation;
} kiln_crop_and_resize_attrs;

/* ---- Selection. ---- */

/* (x, k*: a scalar) gives (values, int64 indices), sorted; of equals, the lower index first. */
extern const kiln_op_def kiln_op_top_k;
typedef struct kiln_top_k_attrs {
    int32_t axis;
    bool smallest;
} kiln_top_k_attrs;

/* Greedy non-maximum suppression, for each image and class.
 * (boxes[B, N, Q, 4], scores[B, N, C], limit*: a scalar, iou: float32[], min_score: float32[]?,
 * sigma: float32[]?) gives (int64 indices[B, C, L], scores[B, C, L], int64 counts[B, C]), where
 * L = clamp(limit, 0, N) and places past a count hold 0. Q is 1 or C; a box is two opposite
 * corners. A box needs a score above `min_score`, and is suppressed by an overlap above `iou`. Of
 * equal scores the lower index wins. A positive `sigma` is TensorFlow's soft NMS. */
extern const kiln_op_def kiln_op_nms;
/* The reference kernel's work for one of the B * C rows, with scratch memory of the same size. */
void kiln_nms_class(const kiln_call *call, int64_t row, void *scratch);

/* The best `limit` boxes of each image that survive NMS within their class.
 * (boxes: float32[B, N, Q, 4], scores: float32[B, N, C], eligible: bool?, visible: bool?) gives
 * (int64 indices[B, limit], int64 classes[B, limit], scores[B, limit], int64 counts[B]); places
 * past a count hold 0. Boxes are as for NMS, and the masks have rank 3 and broadcast to the scores.
 *
 * The candidates are the eligible pairs of box and class that score above `min_score`. They take
 * turns by falling score, then rising class, then rising index. One is kept unless it overlaps a
 * kept box of its class by more than `iou`, or its class has `limit_per_class` already. A kept one
 * that is not visible goes on suppressing others, but is left out of the result. */
extern const kiln_op_def kiln_op_detect;
typedef struct kiln_detect_attrs {
    int32_t limit, limit_per_class;
    float iou, min_score;
    int32_t most_candidates, most_candidates_per_class; /* Later ones get no turn. 0: no cap. */
    bool across_classes;                                /* Any kept box suppresses. */
} kiln_detect_attrs;
/* The reference kernel's work for one image, with scratch memory of the same size. */
void kiln_detect_image(const kiln_call *call, int64_t image, void *scratch);

/* (x) gives (int64 coordinates[elements, rank], int64 count[]); rows past the count hold 0. */
extern const kiln_op_def kiln_op_non_zero;

/* ---- Lists of tensors of one dtype and rank. Positions are integer scalars. ---- */

/* (length?, fill?) gives a list of unwritten elements, none if `length` is absent. An unwritten
 * element reads as `fill`; without one, as zeroes shaped like a written element. */
extern const kiln_op_def kiln_op_list_new;
typedef struct kiln_list_new_attrs {
    kiln_dtype dtype;
} kiln_list_new_attrs;

extern const kiln_op_def kiln_op_list_length; /* (list) gives int64[]. */
extern const kiln_op_def kiln_op_list_get;    /* (list, position) */
extern const kiln_op_def kiln_op_list_set;    /* (list, position, x). Grows the list if need be. */
extern const kiln_op_def kiln_op_list_insert; /* (list, x, position?). Absent: at the end. */
extern const kiln_op_def kiln_op_list_erase;  /* (list, position?). Absent: the last. */

/* (list) gives its elements along a new first axis, or with `concat` joined along their first. An
 * empty list gives 0 for each size that its type leaves open. */
extern const kiln_op_def kiln_op_list_stack;
typedef struct kiln_list_stack_attrs {
    bool concat;
} kiln_list_stack_attrs;

/* (x) gives the list of x[0], x[1], ... */
extern const kiln_op_def kiln_op_list_unstack;

#endif
