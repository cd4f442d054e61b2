/* How the CPU runs one step of a plan: an operator prepares a job once, and runs it many times. */
#ifndef KILN_CPU_JOB_H
#define KILN_CPU_JOB_H

#include "base/integer.h"
#include "base/threads.h"
#include "cpu/kernels/kernels.h"
#include "runtime/plan.h"

/* What a session's jobs run on. */
typedef struct kiln_cpu_machine {
    const kiln_cpu_kernels *kernels;     /* NULL: only the reference kernels run. */
    const kiln_multiplier *bytes, *bf16; /* The second is NULL unless it is to be used. */
    kiln_team *team;
    int threads;
    uint64_t workspace; /* UINT64_MAX if there is no cap. */
    /* Each thread's own scratch. It is the same for every job, so it tends to be in the cache. */
    char *private_memory;
    size_t private_size;
} kiln_cpu_machine;

typedef struct kiln_cpu_job kiln_cpu_job;

/* Lines [first, end) of a window operator's output, counted over all images. `x` and `y` are where
 * line 0 would be; only the lines that are needed have to exist. */
typedef struct kiln_cpu_band {
    const void *x;
    void *y;
    int64_t first, end;
} kiln_cpu_band;

typedef struct kiln_cpu_operator {
    const char *name;
    size_t state_size;
    /* Fills the zeroed state, or returns false to decline. It is called again if pitches change,
     * and must not decline then. */
    bool (*prepare)(kiln_cpu_job *job);
    /* Optional. Comes once, when pitches are final: it may fill tables and merge earlier jobs. */
    kiln_error *(*settle)(kiln_cpu_job *job, kiln_arena *memory);
    kiln_error *(*run)(const kiln_cpu_job *job);
    /* Optional. Runs on the calling thread alone, so that the job can be a link of a chain. */
    void (*run_band)(const kiln_cpu_job *job, const kiln_cpu_band *band, int thread);
    bool takes_pitch;      /* On the outputs and the inputs, */
    unsigned dense_inputs; /* except those whose bit is set here. */
    bool takes_empty;      /* Else no input is empty. */
    bool is_memory_bound;  /* It does little arithmetic for each element. */
} kiln_cpu_operator;

static inline bool kiln_cpu_is_dense_input(const kiln_cpu_operator *op, int input) {
    return input < 32 && op->dense_inputs >> input & 1;
}

/* An input that is converted, on each run, before the operator sees it. */
typedef struct kiln_cpu_staging {
    bool is_wanted;
    kiln_dtype dtype;
    kiln_packing packing;
    size_t offset;
} kiln_cpu_staging;

struct kiln_cpu_job {
    const kiln_cpu_operator *op;
    const kiln_cpu_machine *machine;
    kiln_step *step;
    kiln_call call;
    const void *attrs;
    kiln_view *inputs, *outputs; /* The call's. They have addresses only during a run. */
    kiln_cpu_staging *staging;   /* One for each input. */
    void *state;
    size_t shared_size, private_size;
    /* For `prepare` to set. An input of which each element is read once, just before the same
     * element of the output is written; 0 if there is none. */
    int spent_input;
    bool splits_channels; /* Likewise. Each thread writes some channels of the output, not some
                             rows. */
    bool has_overwritten; /* The output is in the place of that input. */
    /* If its step is in a loop over samples: their count, and the bytes from one to the next in
     * each input and then the output. */
    int64_t samples, *sample_strides;
    char *shared;                             /* During a run. */
    kiln_cpu_job *first_merged, *next_merged; /* The jobs whose work this one does too. */
    struct kiln_cpu_chain *chain;             /* If set, it runs in place of the operator. */
};

/* ---- For `prepare`. ---- */

/* Each reserves aligned scratch for the length of a run, and returns its offset. */
size_t kiln_cpu_reserve_shared(kiln_cpu_job *job, int64_t count, size_t element_size);
size_t kiln_cpu_reserve_private(kiln_cpu_job *job, int64_t count, size_t element_size);
/* The job's scratch, over all threads. */
uint64_t kiln_cpu_scratch_size(const kiln_cpu_job *job);

/* `job`, which is earlier, no longer runs; `host` is to do its work. */
void kiln_cpu_merge(kiln_cpu_job *job, kiln_cpu_job *host);

/* The job that writes `slot`, or NULL. */
static inline kiln_cpu_job *kiln_cpu_producer(const kiln_slot *slot) {
    return slot->producer ? slot->producer->kernel : NULL;
}

/* Float32, float16 or bfloat16. */
static inline bool kiln_cpu_is_single(kiln_dtype dtype) {
    return dtype == KILN_F32 || dtype == KILN_F16 || dtype == KILN_BF16;
}

/* Has a dense input of floats or int8 arrive as float32 in `packing`; false if it cannot. Absent
 * ones stay so. */
bool kiln_cpu_stage_floats(kiln_cpu_job *job, int input, kiln_packing packing);
/* Has an input arrive in its own dtype, plain or in words. */
void kiln_cpu_stage_as_is(kiln_cpu_job *job, int input, kiln_packing packing);

static inline kiln_packing kiln_cpu_packing(const kiln_slot *slot) {
    return slot && slot->constant ? slot->constant->packing : KILN_PACKING_PLAIN;
}

static inline int64_t kiln_cpu_last_size(const kiln_shape *shape) {
    return shape->rank ? shape->dims[shape->rank - 1] : 1;
}

static inline int64_t kiln_cpu_pitch(const kiln_slot *slot) {
    return slot->pitch ? slot->pitch : kiln_cpu_last_size(&slot->view.shape);
}

/* The address of element `index` of an array. */
static inline char *kiln_cpu_element(kiln_dtype dtype, const void *data, int64_t index) {
    return (char *)data + index * (int64_t)kiln_dtype_size(dtype);
}

/* Row-major strides, with `pitch` from one run of the last axis to the next. */
void kiln_cpu_strides(const kiln_shape *shape, int64_t pitch, int64_t *out_strides);

/* How many tasks to cut `units` equal pieces of work into, given a rough count of the cycles that
 * they take together. */
int64_t kiln_cpu_task_count(const kiln_cpu_job *job, int64_t units, int64_t cycles);

/* ---- For `run`. ---- */

/* Gives the views and the scratch their addresses, and stages the inputs; for the jobs that are
 * merged into this one too. */
void kiln_cpu_bind(kiln_cpu_job *job, const kiln_bindings *bindings, int64_t sample);

static inline void *kiln_cpu_private(const kiln_cpu_job *job, int thread, size_t offset) {
    return job->machine->private_memory + (size_t)thread * job->machine->private_size + offset;
}

typedef struct kiln_range {
    int64_t first, end;
} kiln_range;

/* Part `index` of `parts` nearly equal parts of 0..total, cut at multiples of `granule`. */
static inline kiln_range kiln_cpu_share(int64_t total, int64_t granule, int64_t parts,
                                        int64_t index) {
    int64_t units = kiln_ceil_div(total, granule), each = units / parts, extra = units % parts;
    int64_t first = each * index + extra * index / parts;
    int64_t end = each * (index + 1) + extra * (index + 1) / parts;
    return (kiln_range){kiln_min(first * granule, total), kiln_min(end * granule, total)};
}

typedef void kiln_cpu_range_fn(const void *argument, kiln_range range, int thread);

/* Covers 0..units with calls of `run`, on as many threads as `cycles` of work are worth. */
void kiln_cpu_spread(const kiln_cpu_job *job, kiln_cpu_range_fn *run, const void *argument,
                     int64_t units, int64_t cycles);

#endif
