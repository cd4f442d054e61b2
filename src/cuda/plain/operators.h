/* The functions that write each operator's recipe, by the file that holds them. */
#ifndef KILN_CUDA_PLAIN_OPERATORS_H
#define KILN_CUDA_PLAIN_OPERATORS_H

#include "cuda/plain/plain.h"

typedef void kiln_cuda_write_fn(const kiln_cuda_writer *w);

/* pointwise.c */
kiln_cuda_write_fn kiln_cuda_write_pointwise, kiln_cuda_write_iota, kiln_cuda_write_random;
/* movement.c */
kiln_cuda_write_fn kiln_cuda_write_transpose, kiln_cuda_write_expand, kiln_cuda_write_slice,
    kiln_cuda_write_concat, kiln_cuda_write_pad;
/* indexing.c */
kiln_cuda_write_fn kiln_cuda_write_gather, kiln_cuda_write_gather_elements,
    kiln_cuda_write_gather_nd, kiln_cuda_write_scatter_elements, kiln_cuda_write_scatter_nd;
/* reduce.c */
kiln_cuda_write_fn kiln_cuda_write_reduce, kiln_cuda_write_arg_reduce, kiln_cuda_write_cumulate;
/* normalize.c */
kiln_cuda_write_fn kiln_cuda_write_softmax, kiln_cuda_write_norm;
/* window.c */
kiln_cuda_write_fn kiln_cuda_write_conv, kiln_cuda_write_pool;
/* product.c */
kiln_cuda_write_fn kiln_cuda_write_matmul, kiln_cuda_write_attention, kiln_cuda_write_rnn;
/* sample.c */
kiln_cuda_write_fn kiln_cuda_write_resize, kiln_cuda_write_grid_sample, kiln_cuda_write_roi_align,
    kiln_cuda_write_crop_and_resize;
/* selection.c */
kiln_cuda_write_fn kiln_cuda_write_top_k, kiln_cuda_write_nms, kiln_cuda_write_non_zero;
/* detect.c */
kiln_cuda_write_fn kiln_cuda_write_detect;

#endif
