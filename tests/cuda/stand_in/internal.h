/* What the stand-in driver's files share. */
#ifndef KILN_TESTS_STAND_IN_INTERNAL_H
#define KILN_TESTS_STAND_IN_INTERNAL_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/driver.h"
#include "stand_in.h"

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INJECTED_FAILURE = 999 };

__attribute__((noreturn, format(printf, 1, 2))) void misuse(const char *format, ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : misuse(__VA_ARGS__))

enum { MAY_FAIL = 1, NEEDS_CONTEXT = 2 };
bool begin_call(const char *name, int flags);
void end_call(const bool *failed);
/* Starts each of the driver's functions, and holds the one lock until it returns. */
#define CALL(flags)                                                                                \
    __attribute__((cleanup(end_call))) const bool failed = begin_call(__func__, flags);            \
    if (failed) return INJECTED_FAILURE
#define ORDINARY_CALL() CALL(MAY_FAIL | NEEDS_CONTEXT)

/* A number from the environment. */
long setting(const char *name, long otherwise);
int architecture(void);
int device_attribute(int id);

/* Handles start with their kind, which is cleared when they are destroyed. */
typedef enum object_kind {
    STREAM = 0x5701,
    EVENT,
    MODULE,
    FUNCTION,
    GRAPH,
    EXECUTABLE
} object_kind;
void *new_object(object_kind kind, size_t size);
void check_object(const void *object, object_kind kind);
void destroy_object(void *object, object_kind kind);
extern long live_objects;

typedef struct stream {
    object_kind kind;
    struct graph *capture;
} stream;
/* Fails if the stream is being captured. */
void check_running_stream(const stream *s);

/* The host can touch the GPU's memory only between these two. */
void unlock_device_memory(void);
void lock_device_memory(void);
void check_device_range(uint64_t address, size_t size);
/* Any address that a kernel touches. Before its wait, it may only read what no kernel writes. */
void check_kernel_access(uintptr_t address, size_t size, bool writes, bool has_waited);

typedef struct function {
    object_kind kind;
    struct module *module;
    struct function *next;
    char name[64];
    int shared_limit;
    /* NULL for real GPU code. */
    void (*run)(void **parameters);
    const size_t *parameter_sizes; /* Ends with 0. */
} function;

typedef struct launch {
    function *function;
    uint32_t grid[3], block[3], shared_bytes;
    void **parameters;
    uint32_t cluster; /* Blocks along x. 0 counts as 1. */
} launch;

void run_kernel(const launch *l);
const char *running_kernel(void);

/* The rest is for the instructions of the running thread. */
enum { WARP = 32, MOST_THREADS = 4096 };
extern uint32_t threadIdx[3];
/* Its number in its cluster, which starts each block at a multiple of the warp's size. */
int thread_number(void);
unsigned stand_in_cluster_rank(void);
/* From bit 24 on, an address names a block of the cluster: its rank plus one, or 0 for this one. */
void *shared_memory(uint32_t address, size_t size);
void check_global_access(uintptr_t address, size_t size, bool writes);
/* Lets the other threads run for as long as `*word & mask` is `value`. */
void wait_while(const uint32_t *word, uint32_t mask, uint32_t value);
const uint64_t *stand_in_warp_exchange(uint64_t value);
/* Fails if the thread, which is ending, left products or stores unfinished. */
void check_no_products_pending(void);
void check_no_stores_pending(void);

#endif
