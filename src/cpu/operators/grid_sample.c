/* Bilinear GridSample of float32 images, with zeroes or their edge around them. */
#include "cpu/operators/operators.h"
#include "ops/taps.h"

enum { CORNERS = 4, FEW_CHANNELS = 4 };

static bool prepare(kiln_cpu_job *job) {
    const kiln_grid_sample_attrs *attrs = job->attrs;
    return job->inputs[0].dtype == KILN_F32 && job->inputs[1].dtype == KILN_F32 &&
           job->inputs[0].shape.rank == 4 && attrs->interpolation == KILN_LINEAR &&
           attrs->border != KILN_BORDER_REFLECT;
}

/* The cells on either side of a place. One that counts for nothing has the weight 0. */
typedef struct neighbours {
    int64_t cells[2];
    float weights[2];
} neighbours;

static inline neighbours neighbours_of(const kiln_grid_sample_attrs *attrs, int64_t size,
                                       float place) {
    const double position = kiln_grid_position(attrs, size, place, false);
    const int64_t whole = (int64_t)position, below = whole - (position < (double)whole);
    const double fraction = position - (double)below;
    neighbours n = {.weights = {(float)(1 - fraction), (float)fraction}};
    for (int i = 0; i < 2; i++) {
        n.cells[i] = kiln_min(kiln_max(below + i, 0), size - 1);
        if (n.cells[i] != below + i && attrs->border == KILN_BORDER_ZEROS) n.weights[i] = 0;
    }
    return n;
}

static void sample_points(const void *argument, kiln_range points, int thread) {
    (void)thread;
    const kiln_cpu_job *job = argument;
    const int64_t *dims = job->inputs[0].shape.dims, height = dims[1], width = dims[2],
                  channels = dims[3];
    const int64_t per_image = kiln_shape_product(&job->inputs[1].shape, 1, 3);
    const float *grid = job->inputs[1].data;
    for (int64_t point = points.first; point < points.end; point++) {
        const neighbours across = neighbours_of(job->attrs, width, grid[2 * point]),
                         down = neighbours_of(job->attrs, height, grid[2 * point + 1]);
        const float *image = (const float *)job->inputs[0].data +
                             point / per_image * height * width * channels,
                    *pixels[CORNERS];
        float weights[CORNERS], *y = (float *)job->outputs[0].data + point * channels;
        int count = 0;
        for (int i = 0; i < CORNERS; i++) {
            pixels[count] = image + (down.cells[i / 2] * width + across.cells[i % 2]) * channels;
            weights[count] = down.weights[i / 2] * across.weights[i % 2];
            count += weights[count] != 0;
        }
        if (channels >= FEW_CHANNELS) {
            job->machine->kernels->blend(pixels, weights, count, y, channels);
            continue;
        }
        for (int64_t c = 0; c < channels; c++) {
            float sum = 0;
            for (int i = 0; i < count; i++) sum += weights[i] * pixels[i][c];
            y[c] = sum;
        }
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    const int64_t points = kiln_shape_product(&job->outputs[0].shape, 0, 3);
    kiln_cpu_spread(job, sample_points, job, points,
                    points * 60 + kiln_shape_count(&job->outputs[0].shape));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_grid_sample = {
    .name = "grid_sample", .prepare = prepare, .run = run};
