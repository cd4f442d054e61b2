/* Pointwise programs as sequences of vector kernels, over pieces that fit the first-level cache. */
#ifndef KILN_CPU_PROGRAM_H
#define KILN_CPU_PROGRAM_H

#include "cpu/job.h"

/* An operand or the result. */
typedef struct kiln_cpu_layout {
    kiln_dtype dtype;
    const kiln_shape *shape;
    int64_t pitch;
} kiln_cpu_layout;

static inline kiln_cpu_layout kiln_cpu_layout_of(const kiln_slot *slot) {
    return (kiln_cpu_layout){slot->view.dtype, &slot->view.shape, kiln_cpu_pitch(slot)};
}

typedef enum kiln_cpu_place_kind {
    KILN_PLACE_NONE,
    KILN_PLACE_TENSOR, /* An operand, or the result, which comes after them. */
    KILN_PLACE_TEMPORARY,
    KILN_PLACE_CONSTANT
} kiln_cpu_place_kind;

typedef struct kiln_cpu_place {
    uint8_t kind, index;
} kiln_cpu_place;

/* CAST also moves a tensor that is not float32 into a temporary, or out of one. */
typedef struct kiln_cpu_action {
    uint8_t fn;
    kiln_cpu_place result, args[3];
} kiln_cpu_action;

enum {
    KILN_CPU_MAX_TENSORS = KILN_MAX_PROGRAM_OPERANDS + 1,
    KILN_CPU_MAX_ACTIONS = KILN_CPU_MAX_TENSORS + 2 * KILN_MAX_PROGRAM_LENGTH
};

typedef struct kiln_cpu_program {
    /* The result's axes from the last to the first, merged where every tensor allows it. Axis 0 is
     * the columns, along which strides are 0 or 1. The others, at least one, make up the rows. */
    int rank;
    int64_t sizes[KILN_MAX_RANK + 1];
    int64_t rows;
    int tensor_count;
    struct kiln_cpu_tensor {
        kiln_dtype dtype;
        int64_t strides[KILN_MAX_RANK + 1];
    } tensors[KILN_CPU_MAX_TENSORS];
    float constants[KILN_MAX_PROGRAM_LENGTH + 1];
    int action_count, temporary_count;
    kiln_cpu_action actions[KILN_CPU_MAX_ACTIONS];
} kiln_cpu_program;

/* False for a program that computes with integers or doubles, or with a rare function. With
 * `keeps_columns`, the columns are the result's last axis and no more. */
bool kiln_cpu_compile(const kiln_program *source, const kiln_cpu_layout *operands,
                      const kiln_cpu_layout *result, bool keeps_columns, kiln_cpu_program *out);

/* Computes a part of the result. `tensors` are the operands, then the result, which may be an
 * operand too. */
void kiln_cpu_evaluate(const kiln_cpu_kernels *kernels, const kiln_cpu_program *program,
                       void *const *tensors, kiln_range rows, kiln_range columns);
/* Computes all of it, on the job's threads. */
void kiln_cpu_evaluate_all(const kiln_cpu_job *job, const kiln_cpu_program *program,
                           void *const *tensors);

/* True if kiln_cpu_evaluate() can compute `fn` on floats. */
bool kiln_cpu_evaluates(kiln_fn fn);

#endif
