/* The depthwise operator's parts, for one that gives it another input. */
#ifndef KILN_CPU_OPERATORS_DEPTHWISE_H
#define KILN_CPU_OPERATORS_DEPTHWISE_H

#include "cpu/epilogue.h"
#include "cpu/window.h"

/* The job's state starts with this. */
typedef struct kiln_cpu_filter {
    kiln_cpu_window window;
    int group;
    int64_t panel_stride;
    int64_t channel_parts; /* More than 1 if lines are few, or the input was written by channels. */
    kiln_cpu_epilogue epilogue;
} kiln_cpu_filter;

/* Each group has `group` inputs and as many outputs. False if the kernels cannot do it. */
bool kiln_cpu_prepare_filter(kiln_cpu_job *job, const kiln_cpu_window *window, int64_t group);
/* `x` stands for input 0. */
void kiln_cpu_run_filter(const kiln_cpu_job *job, const void *x);

#endif
