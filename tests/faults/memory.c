/* faults_memory RUNS ROUNDS MODEL...: memory stays flat over many runs of one context, and over
 * many rounds of building, saving, opening, running and closing. */
#include <dirent.h>
#include <malloc.h>
#include <unistd.h>

#include "trial.h"

enum { SKIPPED = 77, SIZES = 3, THREADS = 2 };
/* The allocator keeps some freed blocks at hand and counts them as used, and its pages move. */
enum { HEAP_SLACK = 64 << 10, RESIDENT_SLACK = 2 << 20 };

typedef struct usage {
    long heap, resident, mappings, files, threads;
} usage;

static long count_entries(const char *folder) {
    DIR *listing = opendir(folder);
    CHECK(listing);
    long count = 0;
    while (readdir(listing)) count++;
    closedir(listing);
    return count;
}

/* Adds up the sizes on the lines that start with "Rss:", of which each mapping has one. */
static void measure_mappings(usage *out) {
    FILE *file = fopen("/proc/self/smaps", "r");
    CHECK(file);
    for (char line[512]; fgets(line, sizeof line, file);) {
        if (strncmp(line, "Rss:", 4) != 0) continue;
        out->resident += 1024 * strtol(line + 4, NULL, 10);
        out->mappings++;
    }
    fclose(file);
}

static usage measure(void) {
    usage now = {.files = count_entries("/proc/self/fd"),
                 .threads = count_entries("/proc/self/task")};
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
    now.heap = (long)(heap.uordblks + heap.hblkhd);
#endif
    measure_mappings(&now);
    return now;
}

typedef struct subject {
    const char *path;
    char engine_path[32];
    trial trials[SIZES];
    kiln_context *context;
} subject;

static void run_once(subject *s, long index) {
    const trial *t = &s->trials[index % SIZES];
    if (index % 100 == 0) CHECK_FAILS(kiln_context_run(s->context, NULL, NULL, 0), "input");
    CHECK_OK(run_trial(t, s->context));
    check_outputs(t, s->context);
}

static void go_round(subject *s, long index) {
    kiln_engine *engine;
    CHECK_OK(open_or_build(s->path, "cpu", THREADS, &engine));
    CHECK_OK(kiln_engine_save(engine, s->engine_path));
    kiln_engine_release(engine);
    CHECK_OK(open_or_build(s->engine_path, "cpu", THREADS, &engine));
    check_engine(&s->trials[index % SIZES], engine);
    kiln_engine_release(engine);
}

static void check_flat(subject *s, void (*step)(subject *, long), long count, const char *unit) {
    enum { WARM_UP = 8 * SIZES };
    for (long i = 0; i < WARM_UP; i++) step(s, i);
    usage before = measure();
    for (long i = 0; i < count; i++) step(s, i);
    usage after = measure();
    printf("%s, %ld %s: heap %+ld bytes, resident %+ld bytes\n", s->path, count, unit,
           after.heap - before.heap, after.resident - before.resident);
    CHECK(after.heap - before.heap < HEAP_SLACK);
    CHECK(after.resident - before.resident < RESIDENT_SLACK);
    CHECK(after.files == before.files);
    /* A thread is still listed for a moment after it was joined, and the heap may be split. */
    CHECK(after.threads < before.threads + THREADS && after.mappings < before.mappings + 8);
}

static void endure(const char *path, long runs, long rounds) {
    subject s = {path, "/tmp/kiln-test-XXXXXX"};
    kiln_engine *engine;
    CHECK(!close(mkstemp(s.engine_path)));
    CHECK_OK(open_or_build(path, "cpu", THREADS, &engine));
    for (int i = 0; i < SIZES; i++) s.trials[i] = make_trial(engine, 1 + i);
    CHECK_OK(kiln_context_create(engine, &s.context));
    kiln_engine_release(engine);
    check_flat(&s, run_once, runs, "runs");
    kiln_context_destroy(s.context);
    check_flat(&s, go_round, rounds, "rounds");
    unlink(s.engine_path);
    for (int i = 0; i < SIZES; i++) kiln_arena_free(&s.trials[i].arena);
}

int main(int count, char **words) {
    CHECK(count > 3);
#ifdef KILN_SANITIZE
    return SKIPPED; /* A sanitizer holds freed memory back. */
#endif
    for (int i = 3; i < count; i++) {
        endure(words[i], strtol(words[1], NULL, 10), strtol(words[2], NULL, 10));
    }
    return 0;
}
