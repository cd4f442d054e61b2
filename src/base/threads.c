#include "base/threads.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/integer.h"

/* A waiter spins, then offers its core to whoever else wants it, then sleeps. Waking a sleeper
 * took 50 microseconds in a virtual machine on Zen 4, as long as a small layer. */
static const double YIELD_AFTER_SECONDS = 30e-6, SLEEP_AFTER_SECONDS = 1e-3;

/* A word that threads can wait on. */
typedef struct signal_word {
    alignas(KILN_ALIGNMENT) atomic_uint value;
    atomic_uint sleepers;
} signal_word;

typedef struct member {
    /* Unclaimed tasks: the first in the low half, the end in the high half. */
    alignas(KILN_ALIGNMENT) _Atomic uint64_t share;
    kiln_team *team;
    pthread_t thread;
} member;

struct kiln_team {
    signal_word round;      /* Counts the calls to kiln_team_run(). */
    signal_word unfinished; /* Tasks of this round. */
    /* Read only by a thread that has claimed a task, which keeps the round from ending. */
    kiln_task_fn *run;
    const void *argument;
    int64_t first_task;
    atomic_bool is_stopping;
    int size, started;
    pid_t process; /* In which the workers were started. */
    member members[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wait_for_change(signal_word *word, unsigned old) {
    double start = 0;
    for (;;) {
        for (int spin = 0; spin < 32; spin++) {
            if (atomic_load_explicit(&word->value, memory_order_acquire) != old) return;
            relax();
        }
        double now = kiln_seconds();
        if (start == 0) start = now;
        if (now - start > SLEEP_AFTER_SECONDS) break;
        if (now - start > YIELD_AFTER_SECONDS) sched_yield();
    }
    atomic_fetch_add(&word->sleepers, 1);
    while (atomic_load(&word->value) == old) {
        syscall(SYS_futex, &word->value, FUTEX_WAIT_PRIVATE, old, NULL, NULL, 0);
    }
    atomic_fetch_sub(&word->sleepers, 1);
}

static void add_and_wake(signal_word *word, unsigned amount) {
    atomic_fetch_add(&word->value, amount);
    if (atomic_load(&word->sleepers)) {
        syscall(SYS_futex, &word->value, FUTEX_WAKE_PRIVATE, KILN_MAX_THREADS, NULL, NULL, 0);
    }
}

/* -1 if the share is used up. */
static int64_t claim(member *owner, bool from_front) {
    uint64_t share = atomic_load_explicit(&owner->share, memory_order_relaxed);
    for (;;) {
        uint32_t first = (uint32_t)share, end = (uint32_t)(share >> 32);
        if (first == end) return -1;
        uint64_t rest = from_front ? share + 1 : share - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&owner->share, &share, rest)) {
            return from_front ? first : end - 1;
        }
    }
}

static void work(kiln_team *team, int thread) {
    unsigned done = 0;
    for (int i = 0; i < team->size; i++) {
        member *owner = &team->members[(thread + i) % team->size];
        for (int64_t task; (task = claim(owner, i == 0)) >= 0; done++) {
            team->run(team->argument, team->first_task + task, thread);
        }
    }
    if (done) add_and_wake(&team->unfinished, -done);
}

static void *serve(void *argument) {
    member *self = argument;
    kiln_team *team = self->team;
    for (;;) {
        unsigned round = atomic_load(&team->round.value);
        if (atomic_load(&team->is_stopping)) return NULL;
        work(team, (int)(self - team->members));
        wait_for_change(&team->round, round);
    }
}

kiln_error *kiln_team_create(int size, kiln_team **out_team) {
    size_t bytes = sizeof(kiln_team) + (size_t)size * sizeof(member);
    kiln_team *team = *out_team = kiln_aligned_alloc(bytes);
    if (!team) return kiln_out_of_memory();
    memset(team, 0, bytes);
    team->size = size;
    for (int i = 0; i < size; i++) team->members[i].team = team;
    return NULL;
}

void kiln_team_destroy(kiln_team *team) {
    if (!team) return;
    if (team->process == getpid()) {
        atomic_store(&team->is_stopping, true);
        add_and_wake(&team->round, 1);
        for (int i = 1; i < team->started; i++) pthread_join(team->members[i].thread, NULL);
    }
    free(team);
}

void kiln_team_start(kiln_team *team) {
    if (team->size == 1 || team->process == getpid()) return;
    team->process = getpid();
    atomic_store(&team->round.sleepers, 0);
    /* Workers inherit this mask, so the program's signals go to its own threads. */
    sigset_t blocked, saved;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    for (team->started = 1; team->started < team->size; team->started++) {
        member *worker = &team->members[team->started];
        if (pthread_create(&worker->thread, NULL, serve, worker) != 0) break;
        pthread_setname_np(worker->thread, "kiln");
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

static void run_round(kiln_team *team, uint64_t count) {
    atomic_store_explicit(&team->unfinished.value, (unsigned)count, memory_order_relaxed);
    uint64_t size = (uint64_t)team->size;
    for (uint64_t i = 0; i < size; i++) {
        uint64_t first = (count * i + size - 1) / size, end = (count * (i + 1) + size - 1) / size;
        atomic_store_explicit(&team->members[i].share, first | end << 32, memory_order_release);
    }
    add_and_wake(&team->round, 1);
    work(team, 0);
    for (unsigned left; (left = atomic_load(&team->unfinished.value));) {
        wait_for_change(&team->unfinished, left);
    }
}

void kiln_team_run(kiln_team *team, kiln_task_fn *run, const void *argument, int64_t count) {
    if (count == 1 || team->size == 1) {
        for (int64_t task = 0; task < count; task++) run(argument, task, 0);
        return;
    }
    team->run = run;
    team->argument = argument;
    for (int64_t first = 0; first < count; first += INT32_MAX) {
        team->first_task = first;
        run_round(team, (uint64_t)kiln_min(count - first, INT32_MAX));
    }
}
