/* Gathers and scatters, each as one of the rules of kernels/index_rules.cuh. */
#include "cuda/plain/reduce.h"

typedef struct index_rule {
    kiln_label type;
    int64_t words[2 * KILN_MAX_RANK];
    int word_count;
    int64_t row_size;
} index_rule;

static index_rule axis_rule(const kiln_cuda_writer *w, int axis, int batch_dims) {
    const kiln_shape *x = kiln_cuda_input_shape(w, 0), *indices = kiln_cuda_input_shape(w, 1);
    return (index_rule){.type = {"axis_rule"},
                        .words = {kiln_shape_product(x, batch_dims, axis), x->dims[axis],
                                  kiln_shape_product(indices, batch_dims, indices->rank)},
                        .word_count = 3,
                        .row_size = kiln_shape_product(x, axis + 1, x->rank)};
}

static index_rule element_rule(const kiln_cuda_writer *w, int axis) {
    const kiln_shape *x = kiln_cuda_input_shape(w, 0), *indices = kiln_cuda_input_shape(w, 1);
    index_rule rule = {.word_count = 2 * x->rank, .row_size = 1};
    kiln_label_printf(&rule.type, "element_rule<%d, %d>", x->rank, axis);
    for (int i = 0; i < x->rank; i++) {
        rule.words[i] = x->dims[i];
        rule.words[x->rank + i] = indices->dims[i];
    }
    return rule;
}

static index_rule tuple_rule(const kiln_cuda_writer *w, int batch_dims) {
    const kiln_shape *x = kiln_cuda_input_shape(w, 0), *indices = kiln_cuda_input_shape(w, 1);
    int capacity = (int)kiln_max(1, x->rank - batch_dims);
    int depth = (int)kiln_min(indices->dims[indices->rank - 1], x->rank - batch_dims);
    index_rule rule = {.words = {kiln_shape_product(indices, batch_dims, indices->rank - 1), depth},
                       .word_count = 2 + capacity,
                       .row_size = kiln_shape_product(x, batch_dims + depth, x->rank)};
    kiln_label_printf(&rule.type, "tuple_rule<%d>", capacity);
    for (int i = 0; i < depth; i++) rule.words[2 + i] = x->dims[batch_dims + i];
    return rule;
}

static void define_rule(const kiln_cuda_writer *w, const index_rule *rule) {
    kiln_cuda_typedef(w, "Index", w->step->inputs[1]);
    kiln_cuda_printf(w, "#define RULE %s\n", rule->type.text);
}

static void pass_rule(const kiln_cuda_writer *w, const index_rule *rule) {
    kiln_cuda_pass_value(w->recipe, rule->words, (size_t)rule->word_count * sizeof(int64_t));
    kiln_cuda_pass_slot(w, w->step->inputs[1]);
}

static void launch_gather(const kiln_cuda_writer *w, index_rule rule) {
    const kiln_slot *x = w->step->inputs[0], *y = w->step->outputs[0];
    kiln_dtype from = x->view.dtype, to = y->view.dtype;
    if (from == to) from = to = kiln_cuda_bits(kiln_dtype_size(from));
    size_t size = kiln_dtype_size(kiln_dtype_size(from) > kiln_dtype_size(to) ? from : to);
    int width = kiln_cuda_vector_width(w, rule.row_size, size, x, y);
    int64_t count = kiln_shape_count(&y->view.shape) / width;
    define_rule(w, &rule);
    kiln_cuda_printf(w, "typedef %s X;\ntypedef %s Y;\n", kiln_cuda_type(from), kiln_cuda_type(to));
    kiln_cuda_macro(w, "WIDTH", width);
    kiln_cuda_launch_items(w, "gather", "gather", count);
    pass_rule(w, &rule);
    kiln_cuda_pass_slot(w, y);
    kiln_cuda_pass_slot(w, x);
    KILN_CUDA_PASS_SIZES(w, count);
    KILN_CUDA_PASS_SIZES(w, rule.row_size);
    kiln_cuda_pass_fault_report(w);
}

void kiln_cuda_write_gather(const kiln_cuda_writer *w) {
    const kiln_gather_attrs *attrs = w->step->node->attrs;
    launch_gather(w, axis_rule(w, attrs->axis, attrs->batch_dims));
}

void kiln_cuda_write_gather_elements(const kiln_cuda_writer *w) {
    const kiln_axis_attrs *attrs = w->step->node->attrs;
    launch_gather(w, element_rule(w, attrs->axis));
}

void kiln_cuda_write_gather_nd(const kiln_cuda_writer *w) {
    const kiln_gather_nd_attrs *attrs = w->step->node->attrs;
    launch_gather(w, tuple_rule(w, attrs->batch_dims));
}

/* The three stages of a scatter share one source. */
static void launch_stage(const kiln_cuda_writer *w, const index_rule *rule, const char *entry,
                         int64_t count) {
    const kiln_scatter_attrs *attrs = w->step->node->attrs;
    kiln_dtype dtype = w->step->inputs[0]->view.dtype;
    define_rule(w, rule);
    if (attrs->reduction == KILN_REDUCE_NONE) {
        dtype = kiln_cuda_bits(kiln_dtype_size(dtype));
    } else {
        kiln_cuda_printf(w, "#define COMBINE %s\n", kiln_cuda_combiner(attrs->reduction));
    }
    kiln_cuda_printf(w, "typedef %s T;\n", kiln_cuda_type(dtype));
    kiln_cuda_launch_items(w, "scatter", entry, count);
}

static void launch_scatter(const kiln_cuda_writer *w, index_rule rule) {
    int64_t count = kiln_shape_count(kiln_cuda_output_shape(w));
    int64_t row_size = kiln_max(1, rule.row_size), rows = count / row_size;
    int64_t updates = kiln_shape_count(kiln_cuda_input_shape(w, 2)) / row_size;
    if (updates >= UINT32_MAX) w->recipe->is_declined = true;
    kiln_cuda_buffer ranges = kiln_cuda_scratch(w->recipe, (size_t)rows * 2 * sizeof(uint32_t));
    kiln_cuda_buffer targets = kiln_cuda_scratch(w->recipe, (size_t)updates * sizeof(int64_t));

    launch_stage(w, &rule, "clear_ranges", rows);
    kiln_cuda_pass_address(w->recipe, ranges);
    KILN_CUDA_PASS_SIZES(w, rows);

    launch_stage(w, &rule, "find_targets", updates);
    pass_rule(w, &rule);
    kiln_cuda_pass_address(w->recipe, ranges);
    kiln_cuda_pass_address(w->recipe, targets);
    KILN_CUDA_PASS_SIZES(w, updates);
    kiln_cuda_pass_fault_report(w);

    launch_stage(w, &rule, "scatter", count);
    kiln_cuda_pass_address(w->recipe, ranges);
    kiln_cuda_pass_address(w->recipe, targets);
    kiln_cuda_pass_slot(w, w->step->outputs[0]);
    kiln_cuda_pass_slot(w, w->step->inputs[0]);
    kiln_cuda_pass_slot(w, w->step->inputs[2]);
    KILN_CUDA_PASS_SIZES(w, count);
    KILN_CUDA_PASS_SIZES(w, row_size);
}

void kiln_cuda_write_scatter_elements(const kiln_cuda_writer *w) {
    const kiln_scatter_attrs *attrs = w->step->node->attrs;
    launch_scatter(w, element_rule(w, attrs->axis));
}

void kiln_cuda_write_scatter_nd(const kiln_cuda_writer *w) {
    launch_scatter(w, tuple_rule(w, 0));
}
