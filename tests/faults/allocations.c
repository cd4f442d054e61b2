/* faults_allocations [--OPTION=VALUE]... MODEL|ENGINE: any allocation may fail.
 *
 * It builds, saves, opens, describes and runs. At each allocation whose callers are new, the
 * process forks, and the child sees that allocation fail: once alone, and once with all that follow
 * in the same call. The call must succeed or say that memory ran out, then work when it is tried
 * again, and leak nothing. Allocations inside arenas count too. */
#include <errno.h>
#include <execinfo.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/map.h"
#include "passes/layer_precision.h"
#include "trial.h"
#include "wrap.h"

enum { MOST_CALLERS = 64, SEEN_SLOTS = 1 << 20, MOST_LIVE = 1 << 16 };

static int caller_count = 4;  /* How many must be equal for an allocation to count as seen. */
static bool is_in_call;       /* Of the library, so that its allocations may fail. */
static bool is_child;         /* An allocation has failed in this process. */
static bool keeps_failing;    /* Until the call returns. */
static long tried, wrong;     /* Children. */
static void *live[MOST_LIVE]; /* Blocks and mappings. */
static size_t live_count;

static bool is_new(uint64_t hash) {
    static uint64_t seen[SEEN_SLOTS];
    size_t slot = hash % SEEN_SLOTS;
    while (seen[slot] && seen[slot] != hash) slot = (slot + 1) % SEEN_SLOTS;
    bool was_empty = !seen[slot];
    seen[slot] = hash;
    return was_empty;
}

static bool fails(void) {
    enum { OWN_FRAMES = 2, CHILD_SECONDS = 120, MOST_REPORTS = 30 };
    if (is_child || !is_in_call) return keeps_failing;
    void *callers[OWN_FRAMES + MOST_CALLERS];
    int count = backtrace(callers, OWN_FRAMES + caller_count);
    if (!is_new(kiln_hash(callers, (size_t)count * sizeof *callers, 0))) return false;
    CHECK(wrong < MOST_REPORTS);
    for (int lasts = 0; lasts < 2; lasts++) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (!child) {
            alarm(CHILD_SECONDS);
            keeps_failing = lasts;
            return is_child = true;
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child);
        tried++;
        if (!status) continue;
        wrong++;
        fprintf(stderr, "wait status %#x, after a failure at:\n", status);
        backtrace_symbols_fd(callers + OWN_FRAMES, count - OWN_FRAMES, STDERR_FILENO);
        break;
    }
    return false;
}

static void *remember(void *memory) {
    CHECK(live_count < MOST_LIVE);
    if (memory && memory != MAP_FAILED) live[live_count++] = memory;
    return memory;
}

/* The C library also gives out memory that was never remembered. */
static void forget(const void *memory) {
    for (size_t i = live_count; memory && i-- > 0;) {
        if (live[i] != memory) continue;
        live[i] = live[--live_count];
        return;
    }
}

WRAP(void *, malloc, (size_t size)) {
    return fails() ? NULL : remember(REAL(malloc)(size));
}

WRAP(void *, calloc, (size_t count, size_t size)) {
    return fails() ? NULL : remember(REAL(calloc)(count, size));
}

WRAP(void *, realloc, (void *memory, size_t size)) {
    if (fails()) return NULL;
    forget(memory);
    return remember(REAL(realloc)(memory, size));
}

WRAP(int, posix_memalign, (void **out, size_t alignment, size_t size)) {
    return fails() || REAL(posix_memalign)(out, alignment, size) || !remember(*out) ? ENOMEM : 0;
}

WRAP(char *, strdup, (const char *text)) {
    return fails() ? NULL : remember(REAL(strdup)(text));
}

WRAP(void, free, (void *memory)) {
    forget(memory);
    REAL(free)(memory);
}

WRAP(void *, mmap, (void *at, size_t size, int protection, int flags, int fd, off_t offset)) {
    if (!fails()) return remember(REAL(mmap)(at, size, protection, flags, fd, offset));
    errno = ENOMEM;
    return MAP_FAILED;
}

WRAP(int, munmap, (void *memory, size_t size)) {
    forget(memory);
    return REAL(munmap)(memory, size);
}

WRAP(void *, kiln_arena_array, (kiln_arena * arena, size_t count, size_t size)) {
    return REAL(kiln_arena_array)(arena, fails() ? SIZE_MAX : count, size);
}

static void *refusal(kiln_arena *arena) {
    return REAL(kiln_arena_array)(arena, SIZE_MAX, 1);
}

WRAP(void *, kiln_arena_copy, (kiln_arena * arena, const void *data, size_t size)) {
    return fails() ? refusal(arena) : REAL(kiln_arena_copy)(arena, data, size);
}

WRAP(char *, kiln_arena_string, (kiln_arena * arena, const char *text, size_t length)) {
    return fails() ? refusal(arena) : REAL(kiln_arena_string)(arena, text, length);
}

WRAP(bool, kiln_vec_reserve,
     (kiln_arena * arena, void *elements, size_t count, size_t *capacity, size_t size)) {
    if (count >= *capacity && fails()) return refusal(arena);
    return REAL(kiln_vec_reserve)(arena, elements, count, capacity, size);
}

/* Thousands of children save, and none needs its file to last. */
WRAP(int, fsync, (int fd)) {
    (void)fd;
    return 0;
}

typedef struct subject {
    const char *path;
    char engine_path[32];
    bool is_engine;
    kiln_arena arena;
    kiln_build_options options;
    trial trial;
    int samples_given;
    kiln_engine *engine;
    kiln_context *context;
} subject;

static kiln_sample_status next_sample(void *user, const kiln_port *const *inputs, size_t count,
                                      const kiln_tensor **out_tensors, size_t *out_count) {
    (void)inputs;
    subject *s = user;
    *out_tensors = s->trial.inputs;
    *out_count = count;
    return s->samples_given++ < 2 ? KILN_SAMPLE_GIVEN : KILN_SAMPLE_END;
}

static kiln_error *build(subject *s) {
    s->samples_given = 0;
    kiln_engine_options options = {sizeof options, s->options.device};
    return s->is_engine ? kiln_engine_open(s->path, &options, &s->engine)
                        : kiln_build(s->path, &s->options, &s->engine);
}

static kiln_error *refit(subject *s) {
    if (!s->options.refittable) return NULL;
    kiln_engine *successor;
    KILN_TRY(kiln_engine_refit_model(s->engine, s->path, &successor));
    kiln_engine_release(s->engine);
    s->engine = successor;
    return NULL;
}

static kiln_error *save(subject *s) {
    return kiln_engine_save(s->engine, s->engine_path);
}

static kiln_error *reopen(subject *s) {
    kiln_engine_options options = {sizeof options, s->options.device};
    kiln_engine_release(s->engine);
    return kiln_engine_open(s->engine_path, &options, &s->engine);
}

static kiln_error *describe(subject *s) {
    for (kiln_description form = KILN_DESCRIBE_SUMMARY; form <= KILN_DESCRIBE_GRAPH; form++) {
        char *text;
        KILN_TRY(kiln_engine_describe(s->engine, form, &text));
        kiln_description_free(text);
        if (s->is_engine || form == KILN_DESCRIBE_SUMMARY) continue;
        KILN_TRY(kiln_describe_model(s->path, &s->options, form, &text));
        kiln_description_free(text);
    }
    return NULL;
}

static kiln_error *create_context(subject *s) {
    return kiln_context_create(s->engine, &s->context);
}

static kiln_error *infer_shapes(subject *s) {
    return kiln_context_infer_shapes(s->context, s->trial.inputs, s->trial.input_count);
}

static kiln_error *run(subject *s) {
    return run_trial(&s->trial, s->context);
}

/* A GPU's second run records a graph. */
static kiln_error *(*const steps[])(subject *) = {
    build, refit, save, reopen, describe, create_context, infer_shapes, run, run};

static void release(subject *s) {
    kiln_context_destroy(s->context);
    kiln_engine_release(s->engine);
}

static void take_step(subject *s, kiln_error *(*step)(subject *)) {
    is_in_call = true;
    kiln_error *error = step(s);
    is_in_call = keeps_failing = false;
    if (!error) return;
    check_at(is_child && kiln_error_status(error) == KILN_OUT_OF_MEMORY, __FILE__, __LINE__,
             kiln_error_message(error));
    kiln_error_free(error);
    /* A failed build leaves nothing that a second one could trip over. */
    if (step != build) CHECK_OK(step(s));
}

static void go_through_steps(subject *s) {
    size_t live_at_start = live_count;
    for (size_t i = 0; i < KILN_COUNT_OF(steps) && (!i || s->engine); i++) {
        if (is_child && steps[i] == describe) continue;
        take_step(s, steps[i]);
        if (steps[i] == run) check_outputs(&s->trial, s->context);
    }
    release(s);
    CHECK(live_count == live_at_start);
    if (is_child) _exit(0);
}

/* Takes its inputs from an FP32 engine, since they may have to calibrate the real one. */
static void make_own_trial(subject *s) {
    kiln_build_options wanted = s->options;
    s->options = (kiln_build_options){sizeof wanted, "cpu", .outputs = wanted.outputs,
                                      .shapes = wanted.shapes, .preprocess = wanted.preprocess};
    for (int pass = 0; pass < 2; pass++) {
        CHECK_OK(build(s));
        kiln_arena_free(&s->trial.arena);
        s->trial = make_trial(s->engine, 2);
        kiln_engine_release(s->engine);
        s->engine = NULL;
        s->options = wanted;
    }
}

static const char *value_of(const char *word, const char *flag) {
    return strncmp(word, flag, strlen(flag)) ? NULL : word + strlen(flag);
}

static void append(subject *s, kiln_strings *list, const char *text) {
    const char **longer = KILN_NEW(&s->arena, const char *, list->count + 1);
    CHECK(longer);
    for (size_t i = 0; i < list->count; i++) longer[i] = list->at[i];
    longer[list->count] = text;
    *list = (kiln_strings){longer, list->count + 1};
}

static void read_option(subject *s, const char *word) {
    kiln_build_options *o = &s->options;
    const char *value;
    if ((value = value_of(word, "--callers="))) {
        caller_count = (int)strtol(value, NULL, 10);
        CHECK(caller_count > 0 && caller_count <= MOST_CALLERS);
    } else if ((value = value_of(word, "--device="))) {
        o->device = value;
    } else if ((value = value_of(word, "--precision="))) {
        CHECK_OK(kiln_parse_precision(value, &o->precision));
        o->next_sample = next_sample;
    } else if ((value = value_of(word, "--tolerance="))) {
        o->tolerance = strtod(value, NULL);
    } else if ((value = value_of(word, "--output="))) {
        append(s, &o->outputs, value);
    } else if ((value = value_of(word, "--shape="))) {
        append(s, &o->shapes, value);
    } else if ((value = value_of(word, "--preprocess="))) {
        append(s, &o->preprocess, value);
    } else {
        CHECK(!strcmp(word, "--refittable"));
        o->refittable = true;
    }
}

/* The library then starts no threads, which a child would not have. */
static void keep_to_one_core(void) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    CHECK(!sched_setaffinity(0, sizeof cores, &cores));
}

int main(int count, char **words) {
    CHECK(count > 1);
    subject s = {words[count - 1], "/tmp/kiln-test-XXXXXX", kiln_is_engine_file(words[count - 1])};
    s.options = (kiln_build_options){sizeof s.options, "cpu", .sample_user = &s};
    for (int i = 1; i < count - 1; i++) read_option(&s, words[i]);
    keep_to_one_core();
    make_own_trial(&s);
    CHECK(!close(mkstemp(s.engine_path)));
    go_through_steps(&s);
    unlink(s.engine_path);
    kiln_arena_free(&s.trial.arena);
    kiln_arena_free(&s.arena);
    printf("%ld failures were tried, and %ld went wrong\n", tried, wrong);
    return wrong || !tried;
}
