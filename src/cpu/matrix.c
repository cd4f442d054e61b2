#include "cpu/matrix.h"

#include <string.h>

kiln_cpu_matrix kiln_cpu_weight_matrix(const kiln_cpu_job *job, int input) {
    const kiln_view *view = &job->inputs[input];
    const kiln_cpu_staging *staging = &job->staging[input];
    return (kiln_cpu_matrix){view->data, staging->is_wanted ? staging->dtype : view->dtype,
                             staging->is_wanted ? staging->packing
                                                : kiln_cpu_packing(job->step->inputs[input]),
                             kiln_shape_product(&view->shape, 1, view->shape.rank), 1};
}

static void widen(const kiln_cpu_kernels *kernels, const kiln_cpu_matrix *matrix, int64_t index,
                  float *to, int64_t count) {
    kernels->widen(matrix->dtype, kiln_cpu_element(matrix->dtype, matrix->data, index), to, count);
}

/* One panel's worth of columns, which need not start where a stored panel does. */
static void repack_panel(const kiln_cpu_kernels *kernels, const kiln_cpu_matrix *matrix,
                         int64_t column, int64_t width, kiln_range depth, float *panel) {
    const int64_t size = (depth.end - depth.first) * KILN_PANEL, lane = column % KILN_PANEL,
                  near = KILN_PANEL - lane;
    if (!size) return;
    widen(kernels, matrix, kiln_cpu_packed_index(matrix, column, depth.first), panel, size - lane);
    if (width <= near) return;
    const int64_t far_index = kiln_cpu_packed_index(matrix, column + near, depth.first);
    for (int64_t k = 0; k < size; k += KILN_PANEL)
        widen(kernels, matrix, far_index + k, panel + k + near, width - near);
}

static void transpose_panel(const kiln_cpu_kernels *kernels, const kiln_cpu_matrix *matrix,
                            int64_t column, int64_t width, kiln_range depth, float *panel) {
    const int64_t stride = matrix->column_stride, length = depth.end - depth.first;
    const int64_t index = column * stride + depth.first;
    if (matrix->dtype == KILN_F32) {
        kernels->transpose((const float *)matrix->data + index, stride, panel, KILN_PANEL, width,
                           length);
        return;
    }
    enum { PIECE = 64 };
    float wide[KILN_PANEL][PIECE];
    for (int64_t k = 0; k < length; k += PIECE) {
        int64_t count = kiln_min(length - k, PIECE);
        for (int64_t c = 0; c < width; c++)
            widen(kernels, matrix, index + c * stride + k, wide[c], count);
        kernels->transpose(&wide[0][0], PIECE, panel + k * KILN_PANEL, KILN_PANEL, width, count);
    }
}

void kiln_cpu_pack(const kiln_cpu_kernels *kernels, const kiln_cpu_matrix *matrix,
                   kiln_range columns, kiln_range depth, float *out_panels) {
    const int64_t length = depth.end - depth.first, stride = matrix->depth_stride;
    const bool is_packed = matrix->packing != KILN_PACKING_PLAIN;
    if (!is_packed && matrix->column_stride == 1 && matrix->dtype == KILN_F32) {
        kernels->pack((const float *)matrix->data + depth.first * stride + columns.first, stride,
                      out_panels, length, columns.end - columns.first);
        return;
    }
    for (int64_t column = columns.first; column < columns.end; column += KILN_PANEL) {
        float *panel = out_panels + (column - columns.first) * length;
        int64_t width = kiln_min(columns.end - column, KILN_PANEL);
        if (width < KILN_PANEL) memset(panel, 0, (size_t)length * KILN_PANEL * sizeof(float));
        if (matrix->packing == KILN_PACKING_WORDS16) {
            kernels->widen_pairs((const uint16_t *)matrix->data +
                                     kiln_cpu_word_index(matrix, column, 0),
                                 depth.first, length, panel);
        } else if (is_packed) {
            repack_panel(kernels, matrix, column, width, depth, panel);
        } else if (stride == 1) {
            transpose_panel(kernels, matrix, column, width, depth, panel);
        } else {
            for (int64_t k = 0; k < length; k++) {
                widen(kernels, matrix, (depth.first + k) * stride + column, panel + k * KILN_PANEL,
                      width);
            }
        }
    }
}
