/* Windows and epilogues for the trials of layers. */
#ifndef KILN_TESTS_CPU_LAYERS_H
#define KILN_TESTS_CPU_LAYERS_H

#include "cpu_trial.h"

#define F(fn, ...)                                                                                 \
    {                                                                                              \
        KILN_FN_##fn, KILN_F32, {                                                                  \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define NUMBER(value)                                                                              \
    { KILN_FN_CONSTANT, KILN_F32, {0}, value }
#define PROGRAM(operands, code)                                                                    \
    { operands, KILN_COUNT_OF(code), code }

static inline kiln_window plain_window(int rank, int64_t stride, int64_t pad) {
    return (kiln_window){{rank, {stride, stride, stride}},
                         {rank, {1, 1, 1}},
                         {2 * rank, {pad, pad, pad, pad, pad, pad}}};
}

/* Fills in the spatial sizes of an input and of a kernel that fits it. */
static inline kiln_window random_window(int rank, int64_t *sizes, int64_t *kernel) {
    kiln_window window = plain_window(rank, 1, 0);
    window.padding = one_in(4) ? (kiln_padding)between(1, 2) : KILN_PADDING_EXPLICIT;
    for (int i = 0; i < rank; i++) {
        kernel[i] = rank == 3 ? between(1, 3) : ONE_OF(1, 1, 2, 3, 3, 3, 5, 7);
        window.strides.at[i] = ONE_OF(1, 1, 1, 2, 2, 3);
        window.dilations.at[i] = ONE_OF(1, 1, 1, 2);
        for (int end = 0; end < 2 && !window.padding; end++)
            window.pads.at[end * rank + i] = between(0, kernel[i]);
        const int64_t reach =
            (kernel[i] - 1) * window.dilations.at[i] - window.pads.at[i] - window.pads.at[rank + i];
        sizes[i] = kiln_max(reach, 0) + between(1, i == rank - 1 ? 60 / rank : 12 / rank);
    }
    return window;
}

#endif
