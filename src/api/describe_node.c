#include "api/describe_node.h"

#include <string.h>

#include "ops/ops.h"

static void print_sizes(kiln_label *label, const char *before, const int64_t *sizes, int count) {
    for (int i = 0; i < count; i++) {
        kiln_label_printf(label, "%s%lld", i ? "x" : before, (long long)sizes[i]);
    }
}

static void print_strides(kiln_label *label, const kiln_ints *strides) {
    bool are_equal = true;
    for (int i = 1; i < strides->count; i++) are_equal &= strides->at[i] == strides->at[0];
    if (are_equal && strides->at[0] == 1) return;
    print_sizes(label, "/", strides->at, are_equal ? 1 : strides->count);
}

static void print_program(kiln_label *label, const kiln_program *program, const char *before) {
    enum { MOST_FUNCTIONS = 4 };
    int shown = 0;
    for (int i = 0; i < program->length && shown <= MOST_FUNCTIONS; i++) {
        if (program->code[i].fn == KILN_FN_CONSTANT) continue;
        kiln_label_printf(label, "%s%s", shown ? " + " : before,
                          shown < MOST_FUNCTIONS ? kiln_fn_name(program->code[i].fn) : "...");
        shown++;
    }
}

static void print_convolution(kiln_label *label, const kiln_node *node) {
    const kiln_conv_attrs *attrs = node->attrs;
    const kiln_type *weights = &node->inputs[1]->type;
    for (int axis = 1; axis + 1 < weights->rank; axis++) {
        kiln_label_printf(label, "%s%s", axis > 1 ? "x" : " ",
                          kiln_dim_label(weights->dims[axis]).text);
    }
    print_strides(label, &attrs->window.strides);
    if (attrs->groups > 1) {
        bool is_depthwise = kiln_dim_is(weights->dims[weights->rank - 1], 1);
        kiln_label_printf(label, is_depthwise ? " depthwise" : " grouped");
    }
    print_program(label, &attrs->epilogue, " + ");
}

kiln_label kiln_node_title(const kiln_node *node) {
    static const char *const reductions[] = {"", "sum", "product", "min", "max", "mean"};
    kiln_label label = {{0}};
    kiln_label_printf(&label, "%s", node->op->name);
    switch (node->op->id) {
    case KILN_OP_CONV:
    case KILN_OP_CONV_TRANSPOSE: print_convolution(&label, node); break;
    case KILN_OP_MATMUL:
        print_program(&label, &((const kiln_matmul_attrs *)node->attrs)->epilogue, " + ");
        break;
    case KILN_OP_POINTWISE:
        print_program(&label, &((const kiln_pointwise_attrs *)node->attrs)->program, " ");
        break;
    case KILN_OP_ELEMENTWISE:
        kiln_label_printf(&label, " %s",
                          kiln_fn_name(((const kiln_elementwise_attrs *)node->attrs)->fn));
        break;
    case KILN_OP_REDUCE:
        kiln_label_printf(&label, " %s",
                          reductions[((const kiln_reduce_attrs *)node->attrs)->reduction]);
        break;
    case KILN_OP_POOL: {
        const kiln_pool_attrs *attrs = node->attrs;
        print_sizes(&label, attrs->kind == KILN_POOL_MAX ? " max " : " average ", attrs->kernel.at,
                    attrs->kernel.count);
        print_strides(&label, &attrs->window.strides);
        break;
    }
    default: break;
    }
    return label;
}

size_t *kiln_number_nodes(kiln_arena *arena, const kiln_graph *graph) {
    size_t *numbers = KILN_NEW(arena, size_t, graph->node_count), count = 0;
    for (kiln_node *node = graph->main->first; numbers && node; node = kiln_graph_walk_next(node)) {
        if (node->op->id != KILN_OP_YIELD) numbers[node->id] = count++;
    }
    return numbers;
}

static kiln_error *add_name(kiln_arena *arena, kiln_name_set *set, const char *name) {
    if (!*name) return NULL;
    void **seen = kiln_map_entry(arena, &set->seen, name, strlen(name));
    if (!seen) return kiln_out_of_memory();
    if (!*seen) KILN_TRY_PUSH(arena, &set->names, name);
    *seen = set;
    return NULL;
}

kiln_error *kiln_node_add_sources(kiln_arena *arena, const kiln_node *node, kiln_name_set *set) {
    KILN_TRY(add_name(arena, set, node->name));
    for (const kiln_source *source = node->merged; source; source = source->next) {
        KILN_TRY(add_name(arena, set, source->name));
    }
    return NULL;
}

void kiln_node_print_sources(const kiln_node *node, kiln_text *out) {
    kiln_arena arena = {0};
    kiln_name_set set = {0};
    kiln_error_free(kiln_node_add_sources(&arena, node, &set));
    for (size_t i = 0; i < set.names.count || !i; i++) {
        kiln_text_printf(out, "%s%s", out->size ? " + " : "",
                         set.names.count ? set.names.at[i] : node->op->name);
    }
    kiln_arena_free(&arena);
}

void kiln_name_set_print(const kiln_name_set *set, size_t limit, kiln_text *out) {
    for (size_t i = 0; i < set->names.count && i < limit; i++) {
        kiln_text_printf(out, "%s%s", i ? ", " : "", set->names.at[i]);
    }
    if (set->names.count > limit) kiln_text_printf(out, " and %zu more", set->names.count - limit);
}

void kiln_name_set_print_json(const kiln_name_set *set, kiln_text *out) {
    kiln_text_puts(out, "[");
    for (size_t i = 0; i < set->names.count; i++) {
        if (i) kiln_text_puts(out, ", ");
        kiln_text_json_string(out, set->names.at[i]);
    }
    kiln_text_puts(out, "]");
}

static double product(const int64_t *sizes, int count) {
    double result = 1;
    for (int i = 0; i < count; i++) result *= (double)sizes[i];
    return result;
}

double kiln_node_operations(const kiln_node *node, const kiln_shape *first,
                            const kiln_shape *second, const kiln_shape *output) {
    double inputs = product(first->dims, first->rank),
           outputs = product(output->dims, output->rank);
    switch (node->op->id) {
    case KILN_OP_CONV: return 2 * outputs * product(second->dims + 1, second->rank - 1);
    case KILN_OP_CONV_TRANSPOSE:
        return 2 * product(first->dims, first->rank - 1) * product(second->dims, second->rank);
    case KILN_OP_MATMUL: {
        bool is_transposed = ((const kiln_matmul_attrs *)node->attrs)->transpose_a;
        return 2 * outputs * (double)first->dims[first->rank - 1 - is_transposed];
    }
    case KILN_OP_ATTENTION: return 2 * (inputs + outputs) * (double)second->dims[1];
    case KILN_OP_RNN: return 2 * inputs * (double)second->dims[1];
    case KILN_OP_POOL: {
        const kiln_ints *kernel = &((const kiln_pool_attrs *)node->attrs)->kernel;
        return outputs * product(kernel->at, kernel->count);
    }
    case KILN_OP_POINTWISE:
        return outputs * ((const kiln_pointwise_attrs *)node->attrs)->program.length;
    case KILN_OP_ELEMENTWISE: return outputs;
    case KILN_OP_REDUCE:
    case KILN_OP_ARG_REDUCE:
    case KILN_OP_CUMULATE: return inputs;
    case KILN_OP_SOFTMAX:
    case KILN_OP_NORM: return 5 * inputs;
    default: return 0;
    }
}

kiln_label kiln_count_label(double count) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    size_t prefix = 0;
    for (; count >= 999.5 && prefix + 1 < KILN_COUNT_OF(prefixes); prefix++) count /= 1000;
    kiln_label label = {{0}};
    kiln_label_printf(&label, "%.3g %s", count, prefixes[prefix]);
    return label;
}
