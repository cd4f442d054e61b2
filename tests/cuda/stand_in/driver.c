/* Calls, failures, the device, its contexts, streams and events. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "internal.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    const char *name;
    long count;
} calls[96];
static const char *current_call = "";
static long calls_until_failure = -1;
long live_objects;

static struct context { int references; } primary, callers_own;
static _Thread_local struct context *contexts[16];
static _Thread_local int context_count;

void misuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "stand-in driver: %s%s: ", current_call, running_kernel());
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

bool begin_call(const char *name, int flags) {
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (calls[i].name && calls[i].name != name) i++;
    current_call = calls[i].name = name;
    calls[i].count++;
    REQUIRE(!(flags & NEEDS_CONTEXT) || (context_count && contexts[context_count - 1]->references),
            "no live context is current");
    return flags & MAY_FAIL && calls_until_failure >= 0 && calls_until_failure-- == 0;
}

void end_call(const bool *failed) {
    (void)failed;
    pthread_mutex_unlock(&lock);
}

long stand_in_calls(const char *prefix) {
    long count = 0;
    for (size_t i = 0; calls[i].name; i++) {
        if (!strncmp(calls[i].name, prefix, strlen(prefix))) count += calls[i].count;
    }
    return count;
}

long stand_in_fail_after(long count) {
    long left = calls_until_failure;
    calls_until_failure = count;
    return left;
}

long stand_in_live_objects(void) {
    return live_objects;
}

/* Objects are never freed, so that a stale handle is always recognised. */
void *new_object(object_kind kind, size_t size) {
    static void *newest;
    void **memory = calloc(1, 2 * sizeof(void *) + size);
    REQUIRE(memory, "the host is out of memory");
    *memory = newest;
    newest = memory;
    *(object_kind *)(memory + 2) = kind;
    live_objects += kind != FUNCTION;
    return memory + 2;
}

void check_object(const void *object, object_kind kind) {
    REQUIRE(object && *(const object_kind *)object == kind, "a handle is null, stale or mistaken");
}

void destroy_object(void *object, object_kind kind) {
    check_object(object, kind);
    *(object_kind *)object = 0;
    live_objects -= kind != FUNCTION;
}

long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : otherwise;
}

int architecture(void) {
    return (int)setting("STAND_IN_ARCHITECTURE", 90);
}

static int multiprocessors(void) {
    return (int)setting("STAND_IN_MULTIPROCESSORS", architecture() >= 90 ? 132 : 8);
}

int device_attribute(int id) {
    int shared_kib = architecture() >= 90 ? 227 : architecture() >= 80 ? 99 : 64;
    if (architecture() < 70) shared_kib = 48;
    switch (id) {
    case KILN_CU_DEVICE_MAJOR: return architecture() / 10;
    case KILN_CU_DEVICE_MINOR: return architecture() % 10;
    case KILN_CU_DEVICE_MULTIPROCESSORS: return multiprocessors();
    case KILN_CU_DEVICE_L2_BYTES: return 64 << 10;
    case KILN_CU_DEVICE_SHARED_PER_BLOCK: return 48 << 10;
    case KILN_CU_DEVICE_RAISED_SHARED_PER_BLOCK: return shared_kib << 10;
    case KILN_CU_DEVICE_SHARED_PER_MULTIPROCESSOR: return (shared_kib + 1) << 10;
    default: misuse("attribute %d is unknown", id);
    }
}

int cuInit(unsigned flags) {
    return flags ? INVALID_VALUE : architecture() ? SUCCESS : KILN_CU_NO_DEVICE;
}

int cuDriverGetVersion(int *out) {
    *out = (int)setting("STAND_IN_DRIVER_VERSION", 13000);
    return SUCCESS;
}

int cuGetErrorName(int result, const char **out) {
    *out = result == INJECTED_FAILURE ? "CUDA_ERROR_UNKNOWN" : "CUDA_ERROR_INVALID_VALUE";
    return SUCCESS;
}

int cuGetErrorString(int result, const char **out) {
    *out = result == INJECTED_FAILURE ? "an injected failure" : "invalid argument";
    return SUCCESS;
}

int cuDeviceGetCount(int *out) {
    CALL(MAY_FAIL);
    *out = 1;
    return SUCCESS;
}

int cuDeviceGet(int *out, int ordinal) {
    CALL(MAY_FAIL);
    *out = 0;
    return ordinal ? INVALID_VALUE : SUCCESS;
}

int cuDeviceGetName(char *out, int size, int device) {
    CALL(MAY_FAIL);
    snprintf(out, (size_t)size, "Stand-in GPU %d", device);
    return SUCCESS;
}

int cuDeviceGetAttribute(int *out, int id, int device) {
    CALL(MAY_FAIL);
    *out = device_attribute(id);
    return device ? INVALID_VALUE : SUCCESS;
}

int cuDevicePrimaryCtxRetain(struct context **out, int device) {
    CALL(MAY_FAIL);
    primary.references++;
    *out = &primary;
    return device ? INVALID_VALUE : SUCCESS;
}

int cuDevicePrimaryCtxRelease(int device) {
    CALL(0);
    REQUIRE(!device && primary.references-- > 0, "the primary context is not retained");
    return SUCCESS;
}

int cuCtxPushCurrent_v2(struct context *context) {
    CALL(0);
    REQUIRE(context && context->references, "the context is not alive");
    REQUIRE(context_count < (int)KILN_COUNT_OF(contexts), "contexts are pushed but not popped");
    contexts[context_count++] = context;
    return SUCCESS;
}

int cuCtxPopCurrent_v2(struct context **out) {
    CALL(NEEDS_CONTEXT);
    *out = contexts[--context_count];
    return SUCCESS;
}

int cuCtxCreate_v2(struct context **out, unsigned flags, int device) {
    callers_own.references = 1;
    *out = &callers_own;
    return flags || device ? INVALID_VALUE : cuCtxPushCurrent_v2(*out);
}

int cuCtxGetCurrent(struct context **out) {
    CALL(MAY_FAIL);
    *out = context_count ? contexts[context_count - 1] : NULL;
    return SUCCESS;
}

int cuCtxGetDevice(int *out) {
    ORDINARY_CALL();
    *out = 0;
    return SUCCESS;
}

void check_running_stream(const stream *s) {
    if (!s) return;
    check_object(s, STREAM);
    REQUIRE(!s->capture, "the stream is being captured");
}

int cuStreamCreate(stream **out, unsigned flags) {
    ORDINARY_CALL();
    REQUIRE(flags == KILN_CU_STREAM_NON_BLOCKING, "the stream would wait for the default one");
    *out = new_object(STREAM, sizeof(stream));
    return SUCCESS;
}

int cuStreamDestroy_v2(stream *s) {
    CALL(NEEDS_CONTEXT);
    check_running_stream(s);
    destroy_object(s, STREAM);
    return SUCCESS;
}

int cuStreamSynchronize(const stream *s) {
    ORDINARY_CALL();
    check_running_stream(s);
    return SUCCESS;
}

/* Time passes by the same amount between any two events, so the first tactic always wins. */
typedef struct event {
    object_kind kind;
    bool has_timing, was_recorded;
} event;

int cuEventCreate(event **out, unsigned flags) {
    ORDINARY_CALL();
    *out = new_object(EVENT, sizeof(event));
    (*out)->has_timing = !(flags & KILN_CU_EVENT_WITHOUT_TIMING);
    return SUCCESS;
}

int cuEventDestroy_v2(event *e) {
    CALL(NEEDS_CONTEXT);
    destroy_object(e, EVENT);
    return SUCCESS;
}

int cuEventRecord(event *e, const stream *s) {
    ORDINARY_CALL();
    check_object(e, EVENT);
    check_running_stream(s);
    e->was_recorded = true;
    return SUCCESS;
}

int cuEventSynchronize(const event *e) {
    ORDINARY_CALL();
    check_object(e, EVENT);
    return SUCCESS;
}

int cuStreamWaitEvent(const stream *s, const event *e, unsigned flags) {
    ORDINARY_CALL();
    check_running_stream(s);
    check_object(e, EVENT);
    return flags ? INVALID_VALUE : SUCCESS;
}

int cuEventElapsedTime(float *out, const event *start, const event *end) {
    ORDINARY_CALL();
    check_object(start, EVENT);
    check_object(end, EVENT);
    REQUIRE(start->has_timing && start->was_recorded && end->has_timing && end->was_recorded,
            "an event has no time");
    *out = 1;
    return SUCCESS;
}
