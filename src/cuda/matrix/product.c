#include "cuda/matrix/product.h"

#include "base/integer.h"

/* Leaves room for a kernel to round up to whole tiles in 32 bits. */
enum { INDEX_LIMIT = INT32_MAX - (1 << 20) };

static bool is_supported_float(const kiln_slot *slot) {
    return kiln_is_float(slot->view.dtype) && slot->view.dtype != KILN_F64;
}

static int64_t leading_count(const kiln_slot *slot) {
    return kiln_shape_product(&slot->view.shape, 0, slot->view.shape.rank - 1);
}

bool kiln_row_map_of(const int64_t *whole, int rank, const int64_t *part, int part_rank,
                     int64_t stride, kiln_row_map *out) {
    int64_t inner[2] = {1, 1}, extent[2] = {1, 1}, strides[2] = {0, 0};
    int count = 0;
    bool is_in_run = false;
    int64_t rows = 1;
    for (int i = 1; i <= rank; i++) {
        int64_t size = whole[rank - i];
        if (size == 1) continue;
        bool is_present = i <= part_rank && part[part_rank - i] != 1;
        if (is_present && !is_in_run) {
            if (count == 2) return false;
            inner[count] = rows;
            strides[count++] = stride;
        }
        if (is_present) {
            extent[count - 1] *= size;
            stride *= size;
        }
        is_in_run = is_present;
        rows *= size;
    }
    *out = (kiln_row_map){0};
    for (int i = 0; i < 2; i++) {
        out->runs[i].inner = kiln_cuda_divider_of(inner[i]);
        out->runs[i].extent = kiln_cuda_divider_of(extent[i]);
        out->runs[i].stride = strides[i];
    }
    return true;
}

static bool read_axis(const kiln_window *window, int axis, int64_t kernel, kiln_product *product) {
    kiln_product_axis *out = &product->axes[KILN_MAX_SPATIAL_RANK - product->window_rank + axis];
    *out = (kiln_product_axis){
        .input = product->input->view.shape.dims[axis + 1],
        .output = product->output->view.shape.dims[axis + 1],
        .kernel = kernel,
        .stride = window->strides.at[axis],
        .dilation = window->dilations.at[axis],
    };
    if (product->is_transposed_convolution) {
        out->front = kiln_conv_transpose_front(window, axis, out->kernel);
    } else {
        kiln_window_pads(window, axis, out->input, out->kernel, &out->front, &out->back);
    }
    product->taps *= out->kernel;
    const int64_t limit = 1 << 28;
    return out->stride < limit / out->output && out->dilation < limit / out->kernel &&
           out->front < limit && out->front > -limit;
}

static bool read_convolution(kiln_product *product) {
    const kiln_conv_attrs *attrs = product->step->node->attrs;
    const kiln_shape *weights = &product->weights->view.shape;
    product->epilogue = &attrs->epilogue;
    product->groups = attrs->groups;
    product->channels = weights->dims[weights->rank - 1];
    product->window_rank = weights->rank - 2;
    product->images = product->input->view.shape.dims[0];
    for (int axis = 0; axis < product->window_rank; axis++) {
        if (!read_axis(&attrs->window, axis, weights->dims[axis + 1], product)) return false;
    }
    product->weight_pitch = product->taps * product->channels;
    return !product->weights->pitch;
}

static bool map_batches(const kiln_product *product, const kiln_slot *slot, kiln_row_map *out) {
    const kiln_shape *whole = &product->output->view.shape, *part = &slot->view.shape;
    return kiln_row_map_of(whole->dims, whole->rank - 2, part->dims, part->rank - 2,
                           part->dims[part->rank - 2] * kiln_cuda_pitch(slot), out);
}

static bool read_matmul(kiln_product *product) {
    const kiln_matmul_attrs *attrs = product->step->node->attrs;
    const kiln_shape *a = &product->input->view.shape, *b = &product->weights->view.shape;
    product->epilogue = &attrs->epilogue;
    product->transposes_input = attrs->transpose_a;
    product->transposes_weights = !attrs->transpose_b;
    product->channels = a->dims[a->rank - (attrs->transpose_a ? 2 : 1)];
    product->weight_pitch = kiln_cuda_pitch(product->weights);
    if (!attrs->transpose_a && kiln_shape_product(b, 0, b->rank - 2) == 1) return true;

    const kiln_shape *output = &product->output->view.shape;
    product->batches = product->rows / output->dims[output->rank - 2];
    product->rows = output->dims[output->rank - 2];
    return map_batches(product, product->input, &product->input_batches) &&
           map_batches(product, product->weights, &product->weight_batches);
}

static bool has_supported_types(const kiln_product *product) {
    const kiln_program *program = product->epilogue;
    if (kiln_product_reads_bytes(product)
            ? !kiln_program_only_widens(program, 0)
            : !is_supported_float(product->input) || !is_supported_float(product->weights)) {
        return false;
    }
    if (product->bias && !is_supported_float(product->bias)) return false;
    return is_supported_float(product->output) ||
           (program->length && program->code[program->length - 1].fn == KILN_FN_SATURATE);
}

/* Reads what the input and the output say. */
static bool start_product(const kiln_step *step, kiln_product *out) {
    const kiln_slot *input = step->inputs[0], *output = step->outputs[0];
    if (!input->size || !output->size) return false;
    *out = (kiln_product){
        .step = step,
        .input = input,
        .output = output,
        .rows = leading_count(output),
        .filters = output->view.shape.dims[output->view.shape.rank - 1],
        .groups = 1,
        .taps = 1,
        .batches = 1,
        .input_pitch = kiln_cuda_pitch(input),
    };
    for (int i = 0; i < KILN_MAX_SPATIAL_RANK; i++) {
        out->axes[i] = (kiln_product_axis){1, 1, 1, 1, 1, 0, 0};
    }
    kiln_row_map_of(NULL, 0, NULL, 0, 0, &out->input_batches);
    out->weight_batches = out->input_batches;
    return leading_count(input) <= INDEX_LIMIT && out->rows <= INDEX_LIMIT;
}

bool kiln_quantised_product_of(const kiln_step *step, kiln_product *out) {
    int id = step->node->op->id;
    if (id != KILN_OP_CONV && id != KILN_OP_CONV_TRANSPOSE && id != KILN_OP_MATMUL) return false;
    const kiln_slot *weights = step->inputs[1];
    if (!weights->size || kiln_shape_count(&weights->view.shape) > INDEX_LIMIT ||
        !start_product(step, out)) {
        return false;
    }
    out->weights = weights;
    out->bias = step->inputs[2];
    out->is_transposed_convolution = id == KILN_OP_CONV_TRANSPOSE;
    return (id == KILN_OP_MATMUL ? read_matmul(out) : read_convolution(out)) &&
           has_supported_types(out);
}

bool kiln_product_of_pool(const kiln_step *step, kiln_product *out) {
    static const kiln_program nothing = {0};
    if (step->node->op->id != KILN_OP_POOL || !start_product(step, out)) return false;
    const kiln_pool_attrs *attrs = step->node->attrs;
    out->epilogue = &nothing;
    out->groups = out->filters;
    out->channels = 1;
    out->window_rank = attrs->kernel.count;
    out->images = out->input->view.shape.dims[0];
    for (int axis = 0; axis < out->window_rank; axis++) {
        int64_t kernel = attrs->kernel.at[axis];
        if (kernel > 1 << 20 || !read_axis(&attrs->window, axis, kernel, out)) return false;
    }
    return is_supported_float(out->input);
}

bool kiln_product_of(const kiln_step *step, kiln_product *out) {
    return kiln_quantised_product_of(step, out) && !kiln_product_reads_bytes(out) &&
           !kiln_product_writes_bytes(out);
}

bool kiln_product_has_window(const kiln_product *product) {
    for (int i = 0; i < KILN_MAX_SPATIAL_RANK; i++) {
        const kiln_product_axis *axis = &product->axes[i];
        if (axis->kernel > 1 || axis->stride > 1 || axis->front || axis->input != axis->output) {
            return true;
        }
    }
    return false;
}

bool kiln_product_can_be_inner(const kiln_product *product) {
    return product->epilogue->operand_count <= 1 &&
           product->input->view.dtype == product->output->view.dtype;
}

bool kiln_product_is_depthwise(const kiln_product *product) {
    return product->window_rank && !product->is_transposed_convolution && product->channels == 1 &&
           product->filters == product->groups;
}

bool kiln_slot_is_constant(const kiln_slot *slot) {
    return slot->storage == KILN_STORAGE_CONSTANT;
}

bool kiln_product_has_constant_weights(const kiln_product *product) {
    return kiln_slot_is_constant(product->weights) &&
           (!product->bias || kiln_slot_is_constant(product->bias));
}

bool kiln_tensor_cores_take(const kiln_cuda_target *target, kiln_dtype dtype) {
    return target->family >= KILN_CUDA_MMA &&
           (dtype == KILN_F16 || (dtype == KILN_BF16 && target->architecture >= 80));
}

bool kiln_product_fits_tensor_cores(const kiln_product *product, const kiln_cuda_target *target) {
    kiln_dtype dtype = product->input->view.dtype;
    if (kiln_is_byte(dtype)) return target->family >= KILN_CUDA_MMA;
    return product->weights->view.dtype == dtype && kiln_tensor_cores_take(target, dtype);
}

/* Other kernels run forwards. A longer chain than this is rare, and only loses the benefit. */
enum { LONGEST_CHAIN = 512 };

bool kiln_product_runs_backwards(const kiln_product *product) {
    const kiln_step *step = product->step;
    int length = 0;
    for (; step && length < LONGEST_CHAIN; length++) {
        int id = step->node->op->id;
        if (id != KILN_OP_CONV && id != KILN_OP_MATMUL && id != KILN_OP_POOL) break;
        step = kiln_slot_root(step->inputs[0], NULL)->producer;
    }
    return length % 2;
}

int kiln_run_width(const kiln_slot *slot, const kiln_value *value, int64_t length, int limit) {
    const kiln_type *type = &value->type;
    if (!type->rank || !kiln_dim_is_constant(type->dims[type->rank - 1])) return 1;
    size_t element_size = kiln_dtype_size(slot->view.dtype), alignment = kiln_cuda_alignment(slot);
    int width = limit;
    while (width > 1 && (length % width || (alignment < 16 && width * element_size > alignment))) {
        width /= 2;
    }
    return width;
}

const kiln_slot *kiln_behind_views(const kiln_slot *slot) {
    while (!slot->producer && slot->parent && slot->use_count == 1 &&
           slot->size == slot->parent->size) {
        slot = slot->parent;
    }
    return slot;
}

kiln_step *kiln_private_producer(const kiln_slot *slot, int op_id) {
    kiln_step *producer = slot->producer;
    bool is_private = producer && slot->use_count == 1 && slot->storage == KILN_STORAGE_ARENA;
    return is_private && producer->node->op->id == op_id ? producer : NULL;
}
