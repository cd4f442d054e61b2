/* Norm of float32: along rows for layer norms, and down columns for instance and group norms. */
#include <math.h>

#include "cpu/operators/operators.h"
#include "cpu/program.h"

/* The input as [outer, rows, groups, members], with the moments taken over rows and members. */
typedef struct grouping {
    int64_t outer, rows, groups, members;
    int first_row_axis, first_column_axis, first_member_axis;
} grouping;

static bool is_reduced(const kiln_ints *axes, int axis) {
    for (int i = 0; i < axes->count; i++) {
        if (axes->at[i] == axis) return true;
    }
    return false;
}

/* The first axis of the run of reduced, or of kept, axes that ends before `end`. */
static int start_of_run(const kiln_cpu_job *job, int end, bool reduced) {
    const kiln_ints *axes = &((const kiln_norm_attrs *)job->attrs)->axes;
    while (end > 0 &&
           (job->inputs[0].shape.dims[end - 1] == 1 || is_reduced(axes, end - 1) == reduced))
        end--;
    return end;
}

static bool find_grouping(kiln_cpu_job *job, grouping *out) {
    const kiln_shape *x = &job->inputs[0].shape;
    const int members = start_of_run(job, x->rank, true),
              columns = start_of_run(job, members, false);
    const int rows = start_of_run(job, columns, true);
    *out = (grouping){kiln_shape_product(x, 0, rows),
                      kiln_shape_product(x, rows, columns),
                      kiln_shape_product(x, columns, members),
                      kiln_shape_product(x, members, x->rank),
                      rows,
                      columns,
                      members};
    return start_of_run(job, rows, false) == 0 && job->inputs[0].dtype == KILN_F32 &&
           kiln_cpu_stage_floats(job, 1, KILN_PACKING_PLAIN) &&
           kiln_cpu_stage_floats(job, 2, KILN_PACKING_PLAIN);
}

/* ---- Along rows, with a scale and a bias for each member. ---- */

static bool has_one_per_member(const kiln_cpu_job *job, int input, const grouping *g) {
    const kiln_shape *shape = &job->inputs[input].shape;
    const int first =
        (int)kiln_max(g->first_member_axis - (job->inputs[0].shape.rank - shape->rank), 0);
    return !job->inputs[input].dtype ||
           (kiln_shape_product(shape, 0, first) == 1 && kiln_shape_count(shape) == g->members);
}

static bool prepare_rows(kiln_cpu_job *job) {
    grouping *g = job->state;
    return find_grouping(job, g) && g->rows == 1 && has_one_per_member(job, 1, g) &&
           has_one_per_member(job, 2, g);
}

static void normalise_rows(const void *argument, kiln_range rows, int thread) {
    (void)thread;
    const kiln_cpu_job *job = argument;
    const int64_t width = ((const grouping *)job->state)->members;
    for (int64_t row = rows.first; row < rows.end; row++) {
        job->machine->kernels->normalise(
            job->attrs, (const float *)job->inputs[0].data + row * width, job->inputs[1].data,
            job->inputs[2].data, (float *)job->outputs[0].data + row * width, width);
    }
}

static kiln_error *run_rows(const kiln_cpu_job *job) {
    const grouping *g = job->state;
    kiln_cpu_spread(job, normalise_rows, job, g->groups, g->groups * (100 + g->members / 2));
    return NULL;
}

/* ---- Any other way: first the moments, then a pointwise program that reads them. ---- */

enum { X, MEANS, FACTORS, FIRST_AFFINE };

typedef struct column_norm {
    grouping g;
    int64_t copies;         /* Of each group's moments: one for each member if there are rows. */
    int64_t groups_at_once; /* In one unit of work. */
    size_t means, factors;
    kiln_cpu_program program;
} column_norm;

static bool compile_scaling(const kiln_cpu_job *job, column_norm *n) {
    const kiln_cpu_layout x = kiln_cpu_layout_of(job->step->inputs[0]);
    kiln_shape moments = *x.shape;
    for (int axis = n->g.first_row_axis; axis < moments.rank; axis++) {
        if (axis < n->g.first_column_axis || (axis >= n->g.first_member_axis && n->copies == 1))
            moments.dims[axis] = 1;
    }
    const kiln_cpu_layout moment = {KILN_F32, &moments, kiln_cpu_last_size(&moments)};
    kiln_cpu_layout operands[FIRST_AFFINE + 2] = {x, moment, moment};
    kiln_instruction code[4] = {{KILN_FN_SUB, KILN_F32, {X, MEANS}},
                                {KILN_FN_MUL, KILN_F32, {0, FACTORS}}};
    kiln_program source = {FIRST_AFFINE, 2, code};
    for (int input = 1; input <= 2; input++) {
        if (!job->inputs[input].dtype) continue;
        code[source.length++] = (kiln_instruction){
            input == 1 ? KILN_FN_MUL : KILN_FN_ADD, KILN_F32, {0, source.operand_count}};
        operands[source.operand_count] = kiln_cpu_layout_of(job->step->inputs[input]);
        operands[source.operand_count++].dtype = KILN_F32;
    }
    for (int i = 1; i < source.length; i++) code[i].args[0] = source.operand_count + i - 1;
    return kiln_cpu_compile(&source, operands, &x, false, &n->program);
}

static bool prepare_columns(kiln_cpu_job *job) {
    column_norm *n = job->state;
    if (!find_grouping(job, &n->g)) return false;
    n->copies = n->g.rows > 1 ? n->g.members : 1;
    n->groups_at_once = kiln_max(
        (n->g.groups * n->g.members > KILN_STRIP ? KILN_STRIP : KILN_PANEL) / n->g.members, 1);
    n->means = kiln_cpu_reserve_shared(job, n->g.outer * n->g.groups * n->copies, sizeof(float));
    n->factors = kiln_cpu_reserve_shared(job, n->g.outer * n->g.groups * n->copies, sizeof(float));
    return compile_scaling(job, n);
}

/* Leaves in `out`, for each copy of each of `groups`, the mean of its elements, or with `centres`
 * of their squared distances from them. */
static void average_groups(const kiln_cpu_job *job, const float *x, int64_t groups,
                           const float *centres, float *out) {
    const column_norm *n = job->state;
    const kiln_cpu_kernels *kernels = job->machine->kernels;
    const int64_t members = n->g.members;
    const float scale = 1 / (float)(n->g.rows * members);
    if (n->g.rows == 1) {
        for (int64_t i = 0; i < groups; i++) {
            out[i] = scale * kernels->reduce_row(KILN_REDUCE_SUM, x + i * members, members,
                                                 centres ? centres + i : NULL);
        }
        return;
    }
    kernels->reduce_columns(KILN_REDUCE_SUM, x, n->g.groups * members, n->g.rows, groups * members,
                            centres, scale, out);
    for (float *group = out; members > 1 && group < out + groups * members; group += members) {
        const float sum = kernels->reduce_row(KILN_REDUCE_SUM, group, members, NULL);
        for (int64_t i = 0; i < members; i++) group[i] = sum;
    }
}

static void find_moments(const void *argument, kiln_range units, int thread) {
    (void)thread;
    const kiln_cpu_job *job = argument;
    const kiln_norm_attrs *attrs = job->attrs;
    const column_norm *n = job->state;
    const grouping *g = &n->g;
    const int64_t parts = kiln_ceil_div(g->groups, n->groups_at_once);
    for (int64_t unit = units.first; unit < units.end; unit++) {
        const int64_t outer = unit / parts, group = unit % parts * n->groups_at_once;
        const int64_t groups = kiln_min(g->groups - group, n->groups_at_once),
                      count = groups * n->copies;
        const float *x =
            (const float *)job->inputs[0].data + (outer * g->rows * g->groups + group) * g->members;
        float *means = (float *)(job->shared + n->means) + (outer * g->groups + group) * n->copies;
        float *factors =
            (float *)(job->shared + n->factors) + (outer * g->groups + group) * n->copies;
        for (int64_t i = 0; attrs->rms && i < count; i++) means[i] = 0;
        if (!attrs->rms) average_groups(job, x, groups, NULL, means);
        average_groups(job, x, groups, means, factors);
        for (int64_t i = 0; i < count; i++) factors[i] = 1 / sqrtf(factors[i] + attrs->epsilon);
    }
}

static kiln_error *run_columns(const kiln_cpu_job *job) {
    const column_norm *n = job->state;
    kiln_cpu_spread(job, find_moments, job,
                    n->g.outer * kiln_ceil_div(n->g.groups, n->groups_at_once),
                    kiln_shape_count(&job->inputs[0].shape) / 3);
    void *tensors[FIRST_AFFINE + 3] = {job->inputs[0].data, job->shared + n->means,
                                       job->shared + n->factors};
    int count = FIRST_AFFINE;
    for (int input = 1; input <= 2; input++) {
        if (job->inputs[input].dtype) tensors[count++] = job->inputs[input].data;
    }
    tensors[count] = job->outputs[0].data;
    kiln_cpu_evaluate_all(job, &n->program, tensors);
    return NULL;
}

const kiln_cpu_operator kiln_cpu_row_norm = {
    .name = "row_norm", .state_size = sizeof(grouping), .prepare = prepare_rows, .run = run_rows};
const kiln_cpu_operator kiln_cpu_column_norm = {.name = "column_norm",
                                                .state_size = sizeof(column_norm),
                                                .prepare = prepare_columns,
                                                .run = run_columns};
