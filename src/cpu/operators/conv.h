/* The direct convolution, for an operator that falls back on it. */
#ifndef KILN_CPU_OPERATORS_CONV_H
#define KILN_CPU_OPERATORS_CONV_H

#include "cpu/layer.h"
#include "cpu/window.h"

/* The state of kiln_cpu_conv. */
typedef struct kiln_cpu_conv_state {
    kiln_cpu_window window;
    int64_t group_inputs, group_outputs;
    bool is_pointwise; /* Output pixel i reads input pixel i alone. */
    int64_t run_taps;  /* Taps along x in one segment. */
    int64_t element_size;
    size_t edges;
    kiln_cpu_layer layer;
} kiln_cpu_conv_state;

/* As kiln_cpu_layer_cost(), during a run. */
double kiln_cpu_conv_cost(const kiln_cpu_job *job);

#endif
