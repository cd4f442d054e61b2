/* What the rules that import one ONNX operator each have to work with.
 *
 * Rules report errors through the builder, whose stand-in result is a float32 scalar. So they read
 * sizes with dim_at(), which takes any axis, and check a rank before they index by it. */
#ifndef KILN_IMPORT_ONNX_RULE_H
#define KILN_IMPORT_ONNX_RULE_H

#include "import/onnx/importer.h"
#include "import/shorthand.h"

/* One node being imported. */
typedef struct kiln_onnx_call {
    kiln_onnx_scope *scope;
    const kiln_onnx_node *node;
    kiln_builder *b;
    int64_t opset;
    int variant;
    kiln_value **inputs, **outputs;
    int input_count, output_count;
    size_t next; /* The position of the node to import after this one. */
    bool has_bound_outputs;
} kiln_onnx_call;

typedef struct kiln_onnx_rule {
    const char *name;
    /* Returns output 0, and gives the others to set_output(). */
    kiln_value *(*import)(kiln_onnx_call *c);
    int required_inputs;
    int variant; /* Tells apart operators that share a function. */
    /* Each kind of input includes those before it. */
    enum { KILN_ONNX_TENSORS, KILN_ONNX_SEQUENCES, KILN_ONNX_OPTIONALS } takes;
} kiln_onnx_rule;

/* Each table in rules/ ends with a zeroed rule. */
/* clang-format off */
#define KILN_ONNX_FAMILIES(X)                                                                      \
    X(activation) X(arithmetic) X(attention) X(branch) X(conv) X(fused) X(fused_attention)         \
    X(generator) X(index) X(linear_attention) X(loop) X(loss) X(matrix) X(norm) X(packing) X(pool) \
    X(quantized) X(recurrent) X(reduce) X(reshape) X(sample) X(select) X(sequence) X(signal)     \
    X(slice)
/* clang-format on */
#define KILN_ONNX_DECLARE_FAMILY(family) extern const kiln_onnx_rule kiln_onnx_##family##_rules[];
KILN_ONNX_FAMILIES(KILN_ONNX_DECLARE_FAMILY)

/* NULL if there is none. */
const kiln_onnx_rule *kiln_onnx_find_rule(const char *name);
/* The same, among the plugins. */
const kiln_onnx_rule *kiln_onnx_find_custom_rule(const char *name);

/* NULL for an absent input. */
static inline kiln_value *input(const kiln_onnx_call *c, int index) {
    return index < c->input_count ? c->inputs[index] : NULL;
}

static inline bool is_wanted(const kiln_onnx_call *c, int output) {
    return output < c->output_count && *c->node->outputs.at[output] &&
           kiln_onnx_is_read(c->scope->graph, c->node->outputs.at[output], 0);
}

static inline void set_output(const kiln_onnx_call *c, int output, kiln_value *value) {
    if (output < c->output_count) c->outputs[output] = value;
}

/* These fail the builder and return its stand-in. */
#define KILN_ONNX_INVALID(c, ...)                                                                  \
    kiln_builder_fail((c)->b, kiln_errorf(KILN_INVALID_MODEL, __VA_ARGS__))
#define KILN_ONNX_UNSUPPORTED(c, ...)                                                              \
    kiln_builder_fail((c)->b, kiln_errorf(KILN_UNSUPPORTED, __VA_ARGS__))
static inline kiln_value *failed(const kiln_onnx_call *c) {
    return c->b->graph->placeholder;
}

/* Each of these is false, with the builder failed, if the check does not hold. */
bool kiln_onnx_check_rank(const kiln_onnx_call *c, int input, int lowest, int highest);
/* For an input that must be an integer scalar or vector of a fixed length, up to `capacity`. */
bool kiln_onnx_vector_length(const kiln_onnx_call *c, const kiln_value *vector, int capacity,
                             int *out_length);
/* Zeroed memory that lasts for the import. NULL, with the builder failed, if there is none. */
void *kiln_onnx_scratch(const kiln_onnx_call *c, size_t count, size_t size);

/* Attributes. One of the wrong kind fails the builder and counts as absent. */
const kiln_onnx_attribute *kiln_onnx_attr(const kiln_onnx_call *c, const char *name,
                                          kiln_onnx_attribute_kind kind);
int64_t kiln_onnx_int(const kiln_onnx_call *c, const char *name, int64_t absent);
float kiln_onnx_float(const kiln_onnx_call *c, const char *name, float absent);
const char *kiln_onnx_string(const kiln_onnx_call *c, const char *name, const char *absent);
/* An integer from 1 to INT32_MAX. An `absent` of 0 makes it required. Gives 1 on failure. */
int32_t kiln_onnx_positive(const kiln_onnx_call *c, const char *name, int32_t absent);
/* In 0..rank-1. */
int kiln_onnx_axis(const kiln_onnx_call *c, const char *name, int64_t absent, int rank);
/* Empty if absent. */
kiln_ints kiln_onnx_ints(const kiln_onnx_call *c, const char *name);
/* Exactly `count` integers from `lowest` to INT32_MAX; all `absent` if absent, or on failure. */
kiln_ints kiln_onnx_sized_ints(const kiln_onnx_call *c, const char *name, int count, int64_t lowest,
                               int64_t absent);
/* The position of a string among `choices`, which end with NULL. Absent, it is the first. */
int kiln_onnx_choice(const kiln_onnx_call *c, const char *name, const char *const *choices);
#define KILN_ONNX_CHOICE(c, name, ...)                                                             \
    kiln_onnx_choice((c), (name), (const char *const[]){__VA_ARGS__, NULL})
kiln_dtype kiln_onnx_dtype_attr(const kiln_onnx_call *c, const char *name, kiln_dtype absent);
/* NULL, with the builder failed, unless the graph has these numbers of inputs and outputs. */
const kiln_onnx_graph *kiln_onnx_graph_attr(const kiln_onnx_call *c, const char *name,
                                            int input_count, int output_count);
/* An int64 vector that is an input in newer opsets and an attribute in older. NULL if absent. */
kiln_value *kiln_onnx_vector(const kiln_onnx_call *c, int index, const char *attribute);
/* For a node that draws random numbers: says that its seed, if it has one, has no effect. */
void kiln_onnx_note_seed(const kiln_onnx_call *c, kiln_onnx_attribute_kind kind);

#endif
