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
} launch;

void run_kernel(const launch *l);
const char *running_kernel(void);

#endif
