/* Timing queries, each of which copies the inputs in, runs, and copies the outputs out. */
#ifndef KILN_CLI_TRTEXEC_TIMING_H
#define KILN_CLI_TRTEXEC_TIMING_H

#include "trtexec/bindings.h"

enum { TRT_ENQUEUE, TRT_H2D, TRT_COMPUTE, TRT_D2H, TRT_STAGES };

/* In milliseconds since the warm-up began. */
typedef struct trt_query {
    double start[TRT_STAGES], end[TRT_STAGES];
} trt_query;

typedef struct trt_trace {
    KILN_VEC(trt_query) queries; /* Those after the warm-up, in the order of their start. */
    size_t warm_up_count;
} trt_trace;

/* timing.c */
KILN_MUST_USE kiln_error *trt_measure(trt_arguments *arguments, kiln_engine *engine,
                                      const trt_bindings *bindings, trt_trace *out);

/* summary.c. The trace has at least one query. */
KILN_MUST_USE kiln_error *trt_read_percentiles(const trt_arguments *arguments, double *out,
                                               int *out_count);
enum { TRT_MOST_PERCENTILES = 16 };
KILN_MUST_USE kiln_error *trt_report_times(trt_arguments *arguments, const trt_trace *trace);

/* layers.c. Each does nothing unless a flag asks for it. */
KILN_MUST_USE kiln_error *trt_report_layers(trt_arguments *arguments, const kiln_engine *engine);
KILN_MUST_USE kiln_error *trt_report_profile(trt_arguments *arguments, kiln_engine *engine,
                                             const trt_bindings *bindings);

/* gpu_lane.c. One context's streams and memory. Two queries can be in flight, in slots 0 and 1, so
 * that one's transfers overlap the other's computing. One thread opens, uses and closes it. */
typedef struct trt_gpu_lane trt_gpu_lane;
/* `origin` is the kiln_seconds() from which times count. Close *out_lane on failure too. */
KILN_MUST_USE kiln_error *trt_gpu_open(const kiln_engine *engine, const trt_bindings *bindings,
                                       bool transfers, double origin, trt_gpu_lane **out_lane);
KILN_MUST_USE kiln_error *trt_gpu_enqueue(trt_gpu_lane *lane, kiln_context *context, int slot);
/* Waits for the slot's query, and fills in its stages from TRT_H2D on. */
KILN_MUST_USE kiln_error *trt_gpu_finish(trt_gpu_lane *lane, int slot, trt_query *query);
void trt_gpu_close(trt_gpu_lane *lane);

#endif
