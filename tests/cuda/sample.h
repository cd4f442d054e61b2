/* A small random graph with inputs for it.
 *
 * A case is called more than once with the same seed, and must build the same graph each time.
 * What open_size() gives and what the inputs hold differ between those variants. */
#ifndef KILN_TESTS_CUDA_SAMPLE_H
#define KILN_TESTS_CUDA_SAMPLE_H

#include "ops/emit.h"
#include "support.h"

enum { MAX_PORTS = 32 };

typedef struct sample {
    kiln_graph *graph;
    kiln_builder builder, *b;
    kiln_arena arena;
    int seed;
    uint64_t structure_state, variant_state;
    kiln_tensor inputs[MAX_PORTS];
    kiln_value *outputs[MAX_PORTS];
    size_t input_count, output_count;
} sample;

typedef struct test_case {
    const char *name;
    void (*build)(sample *s);
} test_case;
#define CASE(name)                                                                                 \
    { #name, case_##name }

/* Each ends with a case that has no name. */
extern const test_case movement_cases[], arithmetic_cases[], layer_cases[], selection_cases[];

/* The graph is tuned for this variant's sizes. */
void make_sample(const test_case *source, int seed, int variant, sample *out);
/* Frees the graph too, unless that was set to NULL. */
void free_sample(sample *s);

/* Both ranges include their ends. pick() is the same in every variant, and vary() is not. */
int64_t pick(sample *s, int64_t low, int64_t high);
int64_t vary(sample *s, int64_t low, int64_t high);
#define ONE_OF(s, ...)                                                                             \
    ((int64_t[]){__VA_ARGS__})[pick((s), 0, KILN_COUNT_OF(((int64_t[]){__VA_ARGS__})) - 1)]
kiln_dtype float_type(sample *s);
kiln_dtype number_type(sample *s);
kiln_dtype any_type(sample *s);
kiln_dtype index_type(sample *s);

/* A size that the graph leaves open, for use in a SHAPE. size_of() gives its value. */
int64_t open_size(sample *s, int64_t low, int64_t high);
int64_t size_of(int64_t size);
#define SHAPE(...) ((kiln_shape){KILN_COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define INTS(...) ((kiln_ints){KILN_COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
/* Some of its sizes are open, and some are multiples of the vector widths. */
kiln_shape random_shape(sample *s, int rank);

/* Uniform in low..high. */
kiln_value *input_in(sample *s, kiln_dtype dtype, kiln_shape shape, double low, double high);
kiln_value *input(sample *s, kiln_dtype dtype, kiln_shape shape);
kiln_value *ints_input(sample *s, const int64_t *values, int count);
/* Puts infinities, NaN and both zeroes into the last input, if it is of a float type. */
void add_special_values(sample *s);
kiln_value *weights(sample *s, kiln_dtype dtype, kiln_shape shape);

void expect(sample *s, kiln_value *value);
void expect_node(sample *s, const kiln_op_def *op, const void *attrs, kiln_value *const *inputs,
                 int count);
/* Emits a node, and makes its outputs the graph's. */
#define EXPECT(s, op, attrs, ...)                                                                  \
    expect_node((s), &kiln_op_##op, (attrs), (kiln_value *[]){__VA_ARGS__},                        \
                KILN_COUNT_OF(((kiln_value *[]){__VA_ARGS__})))

#endif
