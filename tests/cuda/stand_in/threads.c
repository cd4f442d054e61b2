/* Running a kernel on the host: one block at a time, with a fiber for each thread.
 *
 * A thread runs until it meets a barrier. Every other launch goes through its blocks and threads
 * backwards, so that a missing barrier shows in one direction or the other. */
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "internal.h"

enum { MAX_THREADS = 1024, WARP = 32, STACK_SIZE = 128 << 10, SHARED_SIZE = 256 << 10 };

typedef struct barrier {
    int members, arrived;
    unsigned round;
    /* By the round's parity, so that the next round cannot overwrite what is still to be read. */
    uint64_t values[2][WARP];
    int votes[2];
} barrier;

typedef struct fiber {
    void *resume[5];
    bool has_started, has_ended, has_waited;
    const barrier *blocker;
    unsigned round;
} fiber;

/* What host_kernel.hpp declares. */
uint32_t threadIdx[3], blockIdx[3], blockDim[3], gridDim[3];
_Alignas(1024) char stand_in_shared[SHARED_SIZE];

static const launch *running;
static fiber fibers[MAX_THREADS], *current;
static barrier block_barrier, warp_barriers[MAX_THREADS / WARP];
static void *scheduler[5];
static bool any_has_waited;

const char *running_kernel(void) {
    static char text[160];
    if (!running) return "";
    snprintf(text, sizeof text, " of %s, block %u, thread %u", running->function->name, blockIdx[0],
             threadIdx[0]);
    return text;
}

/* A tenth of the cost of swapcontext(), which makes a system call. */
static __attribute__((noinline, noreturn)) void jump(void **target) {
    __builtin_longjmp(target, 1);
}

/* Neither this nor resume() is static, since callers must not know which registers they change. */
__attribute__((noinline)) void yield(void) {
    if (!__builtin_setjmp(current->resume)) jump(scheduler);
}

static void open_if_full(barrier *b) {
    if (b->arrived < b->members) return;
    b->arrived = 0;
    b->votes[++b->round % 2] = 0;
}

static barrier *own_warp(void) {
    return &warp_barriers[(current - fibers) / WARP];
}

static void fiber_main(void) {
    for (;;) {
        running->function->run(running->parameters);
        current->has_ended = true;
        block_barrier.members--;
        own_warp()->members--;
        open_if_full(&block_barrier);
        open_if_full(own_warp());
        yield();
    }
}

__attribute__((noinline)) void resume(fiber *f) {
    current = f;
    if (__builtin_setjmp(scheduler)) return;
    if (f->has_started) jump(f->resume);
    f->has_started = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_size = STACK_SIZE};
    context.uc_stack.ss_sp =
        mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(context.uc_stack.ss_sp != MAP_FAILED, "the host is out of memory");
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

/* Returns the parity of the round that it took part in. */
static unsigned wait_at(barrier *b) {
    current->blocker = b;
    current->round = b->round;
    b->arrived++;
    open_if_full(b);
    yield();
    return current->round % 2;
}

int stand_in_block_barrier(int vote) {
    block_barrier.votes[block_barrier.round % 2] += vote != 0;
    return block_barrier.votes[wait_at(&block_barrier)];
}

/* Gives every lane's `value`. All 32 must take part. */
const uint64_t *stand_in_warp_exchange(uint64_t value) {
    barrier *warp = own_warp();
    REQUIRE(warp->members == WARP, "a warp operation lacks some of its lanes");
    warp->values[warp->round % 2][(current - fibers) % WARP] = value;
    return warp->values[wait_at(warp)];
}

void stand_in_await_inputs(void) {
    any_has_waited = current->has_waited = true;
}

static void check_access(uintptr_t address, size_t size, bool writes) {
    size_t offset = address - (uintptr_t)stand_in_shared;
    REQUIRE(offset >= SHARED_SIZE || offset + size <= running->shared_bytes,
            "offset %zu is beyond the dynamic shared memory", offset);
    REQUIRE(address >= 1 << 16, "a null pointer is followed");
    check_kernel_access(address, size, writes, current->has_waited);
}

#define ACCESS_HOOKS(name, size, ...)                                                              \
    void __asan_load##name##_noabort(__VA_ARGS__) {                                                \
        check_access(address, size, false);                                                        \
    }                                                                                              \
    void __asan_store##name##_noabort(__VA_ARGS__) {                                               \
        check_access(address, size, true);                                                         \
    }
ACCESS_HOOKS(1, 1, uintptr_t address)
ACCESS_HOOKS(2, 2, uintptr_t address)
ACCESS_HOOKS(4, 4, uintptr_t address)
ACCESS_HOOKS(8, 8, uintptr_t address)
ACCESS_HOOKS(16, 16, uintptr_t address)
ACCESS_HOOKS(N, size, uintptr_t address, size_t size)

static void set_index(uint32_t *index, uint64_t position, const uint32_t *sizes) {
    for (int i = 0; i < 3; position /= sizes[i++]) index[i] = (uint32_t)(position % sizes[i]);
}

static void run_block(int count, bool backwards) {
    block_barrier = (barrier){count};
    for (int i = 0; i < count; i++) {
        if (i % WARP == 0) warp_barriers[i / WARP] = (barrier){0};
        warp_barriers[i / WARP].members++;
        fibers[i].has_ended = fibers[i].has_waited = false;
        fibers[i].blocker = NULL;
    }
    memset(stand_in_shared, 0xff, running->shared_bytes);
    while (block_barrier.members) {
        bool has_moved = false;
        for (int n = 0; n < count; n++) {
            fiber *f = &fibers[backwards ? count - 1 - n : n];
            if (f->has_ended || (f->blocker && f->blocker->round == f->round)) continue;
            set_index(threadIdx, (uint64_t)(f - fibers), blockDim);
            resume(f);
            has_moved = true;
        }
        REQUIRE(has_moved, "the threads wait at different barriers");
    }
}

void run_kernel(const launch *l) {
    static bool backwards;
    if (!l->function->run) return;
    running = l;
    backwards = !backwards;
    any_has_waited = false;
    memcpy(gridDim, l->grid, sizeof gridDim);
    memcpy(blockDim, l->block, sizeof blockDim);
    uint64_t blocks = (uint64_t)gridDim[0] * gridDim[1] * gridDim[2];
    unlock_device_memory();
    for (uint64_t n = 0; n < blocks; n++) {
        set_index(blockIdx, backwards ? blocks - 1 - n : n, gridDim);
        run_block((int)(blockDim[0] * blockDim[1] * blockDim[2]), backwards);
    }
    lock_device_memory();
    REQUIRE(any_has_waited, "no thread called await_inputs()");
    running = NULL;
}
