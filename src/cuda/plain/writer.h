/* What the plain operators' recipes share. */
#ifndef KILN_CUDA_PLAIN_WRITER_H
#define KILN_CUDA_PLAIN_WRITER_H

#include "base/integer.h"
#include "cuda/plain/operators.h"
#include "cuda/scalar.h"
#include "ops/ops.h"

enum { KILN_CUDA_BLOCK = 256 }; /* The kernels' BLOCK. */

/* Appends to the next launch's source. */
KILN_PRINTF(2, 3) void kiln_cuda_printf(const kiln_cuda_writer *w, const char *format, ...);
/* Appends `#define name value`. */
void kiln_cuda_macro(const kiln_cuda_writer *w, const char *name, int64_t value);
/* Appends a typedef of the slot's element type, which is f32 for an absent slot. */
void kiln_cuda_typedef(const kiln_cuda_writer *w, const char *name, const kiln_slot *slot);
/* The unsigned type of that many bytes, for kernels that only move elements. */
kiln_dtype kiln_cuda_bits(size_t size);

/* Ends the source with kernels/`file`.cuh, unless that is NULL, and launches `entry`. */
void kiln_cuda_launch_blocks(const kiln_cuda_writer *w, const char *file, const char *entry,
                             int64_t blocks, int threads);
/* The same, with one thread for each of `count` items. */
void kiln_cuda_launch_items(const kiln_cuda_writer *w, const char *file, const char *entry,
                            int64_t count);

void kiln_cuda_pass_slot(const kiln_cuda_writer *w, const kiln_slot *slot);
/* Passes a struct, or a lone parameter, made of 64-bit integers. */
#define KILN_CUDA_PASS_SIZES(w, ...)                                                               \
    kiln_cuda_pass_value((w)->recipe, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))
/* Passes the FAULT_PARAMETERS of kernels/indices.cuh. */
void kiln_cuda_pass_fault_report(const kiln_cuda_writer *w);

/* The most elements of `size` bytes that one access may move, along a dense run of `count` in each
 * of the two slots. 1 for a generic kernel. */
int kiln_cuda_vector_width(const kiln_cuda_writer *w, int64_t count, size_t size,
                           const kiln_slot *a, const kiln_slot *b);
/* The least power of two that is at least `count`, but at most `limit`. */
int kiln_cuda_power_of_two(int64_t count, int limit);

static inline const kiln_shape *kiln_cuda_input_shape(const kiln_cuda_writer *w, int index) {
    return &w->step->inputs[index]->view.shape;
}

static inline const kiln_shape *kiln_cuda_output_shape(const kiln_cuda_writer *w) {
    return &w->step->outputs[0]->view.shape;
}

static inline size_t kiln_cuda_element_size(const kiln_slot *slot) {
    return kiln_dtype_size(slot->view.dtype);
}

/* The type that sums of the slot's floats are kept in. */
static inline kiln_dtype kiln_cuda_sum_type(const kiln_slot *slot) {
    return slot->view.dtype == KILN_F64 ? KILN_F64 : KILN_F32;
}

#endif
