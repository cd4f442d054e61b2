/* One table entry holds all that the core knows about an operator. */
#ifndef KILN_IR_OP_H
#define KILN_IR_OP_H

#include <stddef.h>

#include "ir/program.h"
#include "ir/type.h"

/* Stored in engine files: never renumbered or reused. The operators that src/ops defines take
 * their ids from KILN_OP_FIRST_KERNEL on. */
enum {
    KILN_OP_YIELD = 1,
    KILN_OP_IF = 2,
    KILN_OP_LOOP = 3,
    KILN_OP_DIMS = 4,
    KILN_OP_FIRST_KERNEL = 16
};

typedef struct kiln_words {
    size_t count;
    const int64_t *at;
} kiln_words;

typedef enum kiln_attr_kind {
    KILN_ATTR_INT,     /* int32_t or an enum, within min..max */
    KILN_ATTR_BOOL,    /* bool */
    KILN_ATTR_FLOAT,   /* float */
    KILN_ATTR_INTS,    /* kiln_ints, each within min..max */
    KILN_ATTR_WORDS,   /* kiln_words */
    KILN_ATTR_PROGRAM, /* kiln_program */
} kiln_attr_kind;

/* One field of an operator's attribute struct. The list drives copying, comparing, checking,
 * printing and saving. Files store fields by position and absent ones read as zero, so a list may
 * only grow at its end, with zero meaning the old behaviour. */
typedef struct kiln_attr_field {
    const char *name;
    kiln_attr_kind kind;
    size_t offset;
    int64_t min, max;
} kiln_attr_field;

#define KILN_ATTR(kind, type, field)                                                               \
    { #field, KILN_ATTR_##kind, offsetof(type, field), 0, 0 }
#define KILN_ATTR_IN(kind, type, field, min, max)                                                  \
    { #field, KILN_ATTR_##kind, offsetof(type, field), min, max }

typedef struct kiln_attr_list {
    size_t struct_size;
    const kiln_attr_field *fields;
    size_t count;
} kiln_attr_list;

#define KILN_ATTRS(type, fields)                                                                   \
    { sizeof(type), fields, KILN_COUNT_OF(fields) }

/* The arguments of a shape rule. */
typedef struct kiln_inference {
    const void *attrs;
    const kiln_type *const *inputs; /* NULL for an absent one. At least `inputs.max` if bounded. */
    int input_count;
    kiln_type *outputs; /* Zeroed. */
} kiln_inference;

/* The arguments of a reference kernel. The outputs have the shapes that the shape rule gave, at
 * least one of them has elements, and none overlaps an input. Inputs may be empty. */
typedef struct kiln_call {
    const void *attrs;
    const kiln_view *inputs; /* KILN_DTYPE_NONE for an absent one. Padded as in kiln_inference. */
    int input_count;
    const kiln_view *outputs;
    void *scratch; /* As many bytes as `scratch_size` asked for, aligned to KILN_ALIGNMENT. */
} kiln_call;

enum {
    KILN_TRAIT_VIEW = 1 << 0,        /* The output is input 0's bytes under another type. */
    KILN_TRAIT_SHAPES_ONLY = 1 << 1, /* Reads its inputs' shapes, never their elements. */
    KILN_TRAIT_LIST = 1 << 2,        /* Takes or gives a list; the runtime carries it out. */
    KILN_TRAIT_RANDOM = 1 << 3,      /* Never folded, merged or hoisted. */
    KILN_TRAIT_REORDERS = 1 << 4,    /* The output is input 0's elements in another order. */
};

enum { KILN_ANY_COUNT = 1 << 20, KILN_MAX_OUTPUTS = 4 };

typedef struct kiln_op_def {
    int id;
    const char *name;
    /* The first `min` must be present. A node's input list is padded with absent inputs to `max`,
     * unless that is KILN_ANY_COUNT; then to `fixed`, and those after it must be present. */
    struct {
        int min, max, fixed;
    } inputs;
    int output_count; /* At most KILN_MAX_OUTPUTS. If and Loop have their regions' instead. */
    kiln_attr_list attrs;
    unsigned traits;
    /* Bit i: input i is small, and its elements are known when a run is planned, so shape rules
     * and the choice of kernel may depend on them. No other data ever decides a shape. */
    unsigned planned_inputs;
    /* Checks everything that the kernels rely on, for attributes and types that may come from a
     * damaged file, and gives each output's dtype, rank and dims. It runs at build time, where any
     * dim or element may be symbolic or unknown, and again with numbers for each new plan, where it
     * must give numbers and must not allocate unless it fails. */
    kiln_error *(*infer)(const kiln_inference *in);
    /* Optional. After `infer`, if output 0 tracks contents: fills those of its elements that are
     * known. `out` starts as all unknown. */
    void (*contents)(const kiln_inference *in, kiln_dim *out);
    /* Optional. It sees shapes and planned inputs, but no other data. */
    size_t (*scratch_size)(const kiln_call *call);
    /* Plain C: folds constants and judges the fast kernels. Never allocates, and fails only on
     * data, such as an index out of range. */
    kiln_error *(*reference)(const kiln_call *call);
} kiln_op_def;

/* Ends a region; its inputs are the region's results. */
extern const kiln_op_def kiln_op_yield;
/* (condition: bool[]) with regions `then` and `else`, which have no parameters. */
extern const kiln_op_def kiln_op_if;
/* (trip limit: int64[] or absent, condition: bool[] or absent, initial values...) gives the last
 * carried values. Its region takes (iteration: int64[], carried...) and yields (go on: bool[],
 * carried...). Carried values may change their sizes, but not their ranks. */
extern const kiln_op_def kiln_op_loop;

/* Computes sizes from the shapes of its inputs: all that is left of a model's shape arithmetic. */
extern const kiln_op_def kiln_op_dims;
typedef struct kiln_dims_attrs {
    kiln_dtype dtype; /* Int32 or int64. */
    kiln_ints shape;  /* Of the result. */
    kiln_words code;  /* kiln_dim_opcode: leaves the elements on its stack. */
} kiln_dims_attrs;

/* For a planned input: `out` gets its elements, some of which may be unknown. Fails, naming it as
 * `what`, unless it is an int32 or int64 vector of a fixed length up to `capacity`. */
KILN_MUST_USE kiln_error *kiln_infer_vector(const kiln_type *input, const char *what, int capacity,
                                            kiln_dim *out, int *out_count);

/* Checks ranges, and that programs are well formed (not their types). */
KILN_MUST_USE kiln_error *kiln_attrs_check(const kiln_op_def *op, const void *attrs);
/* A deep copy. NULL if memory ran out. NULL `attrs` gives zeroes. */
void *kiln_attrs_copy(kiln_arena *arena, const kiln_op_def *op, const void *attrs);
/* Appends a form that is equal exactly for equal attributes: for keys, and for engine files. */
void kiln_attrs_encode(const kiln_op_def *op, const void *attrs, kiln_text *out);
/* Reads that form from the start of `*in`, and advances past it. */
KILN_MUST_USE kiln_error *kiln_attrs_decode(kiln_arena *arena, const kiln_op_def *op,
                                            kiln_bytes *in, void **out_attrs);
/* Appends " name=value" for each field that is not zero. */
void kiln_attrs_print(const kiln_op_def *op, const void *attrs, kiln_text *out);

#endif
