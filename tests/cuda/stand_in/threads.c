/* Running a kernel on the host: one cluster of blocks at a time, with a fiber for each thread.
 *
 * A thread runs until it meets a barrier. Every other launch goes through its blocks and threads
 * backwards, so that a missing barrier shows in one direction or the other. */
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "internal.h"

enum { MAX_BLOCKS = 16, NAMED_BARRIERS = 16, STACK_SIZE = 128 << 10, SHARED_SIZE = 256 << 10 };

typedef struct barrier {
    int members, arrived;
    uint32_t round;
    /* By the round's parity, so that the next round cannot overwrite what is still to be read. */
    uint64_t values[2][WARP];
    int votes[2];
} barrier;

typedef struct fiber {
    void *resume[5];
    bool has_started, has_ended, has_waited;
    const uint32_t *watched;
    uint32_t mask, value;
} fiber;

typedef struct block {
    barrier barriers[NAMED_BARRIERS]; /* The first is __syncthreads(). */
    char shared[SHARED_SIZE];         /* While another block runs. */
} block;

/* What host_kernel.hpp declares. */
uint32_t threadIdx[3], blockIdx[3], blockDim[3], gridDim[3];
_Alignas(1024) char stand_in_shared[SHARED_SIZE];

static const launch *running;
static fiber fibers[MOST_THREADS], *current;
static block blocks[MAX_BLOCKS], *resident;
static barrier cluster_barrier, warp_barriers[MOST_THREADS / WARP];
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

int thread_number(void) {
    return (int)(current - fibers);
}

static barrier *own_warp(void) {
    return &warp_barriers[thread_number() / WARP];
}

static void fiber_main(void) {
    for (;;) {
        running->function->run(running->parameters);
        check_no_products_pending();
        check_no_stores_pending();
        current->has_ended = true;
        barrier *left[] = {own_warp(), resident->barriers, &cluster_barrier};
        for (size_t i = 0; i < KILN_COUNT_OF(left); i++) {
            left[i]->members--;
            open_if_full(left[i]);
        }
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

void wait_while(const uint32_t *word, uint32_t mask, uint32_t value) {
    current->watched = word;
    current->mask = mask;
    current->value = value;
    yield();
}

static void arrive_at(barrier *b) {
    b->arrived++;
    open_if_full(b);
}

/* Returns the parity of the round that it took part in. */
static unsigned wait_at(barrier *b) {
    uint32_t round = b->round;
    arrive_at(b);
    wait_while(&b->round, ~0u, round);
    return round % 2;
}

int stand_in_block_barrier(int vote) {
    barrier *b = resident->barriers;
    b->votes[b->round % 2] += vote != 0;
    return b->votes[wait_at(b)];
}

void stand_in_named_barrier(int id, int count, bool waits) {
    REQUIRE(id > 0 && id < NAMED_BARRIERS, "there is no barrier %d", id);
    barrier *b = &resident->barriers[id];
    REQUIRE(!b->arrived || b->members == count, "threads disagree on a barrier's count");
    b->members = count;
    waits ? (void)wait_at(b) : arrive_at(b);
}

void stand_in_cluster_barrier(void) {
    wait_at(&cluster_barrier);
}

unsigned stand_in_cluster_rank(void) {
    return (unsigned)(resident - blocks);
}

void *shared_memory(uint32_t address, size_t size) {
    block *owner = address >> 24 ? &blocks[(address >> 24) - 1] : resident;
    address &= 0xffffff;
    REQUIRE(address + size <= running->shared_bytes, "offset %u is beyond the shared memory",
            address);
    REQUIRE(owner->barriers->members, "a block that is absent or has ended is addressed");
    return (owner == resident ? stand_in_shared : owner->shared) + address;
}

void check_global_access(uintptr_t address, size_t size, bool writes) {
    check_kernel_access(address, size, writes, current->has_waited);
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
    check_global_access(address, size, writes);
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

static void start_cluster(int size, int threads, int stride) {
    REQUIRE(size * stride <= MOST_THREADS, "the cluster has too many threads");
    cluster_barrier = (barrier){size * threads};
    resident = blocks;
    for (int rank = 0; rank < MAX_BLOCKS; rank++) blocks[rank].barriers->members = 0;
    for (int rank = 0; rank < size; rank++) {
        memset(blocks[rank].barriers, 0, sizeof blocks->barriers);
        blocks[rank].barriers->members = threads;
        memset(rank ? blocks[rank].shared : stand_in_shared, 0xff, running->shared_bytes);
        for (int i = rank * stride; i < rank * stride + threads; i++) {
            if (i % WARP == 0) warp_barriers[i / WARP] = (barrier){0};
            warp_barriers[i / WARP].members++;
            fibers[i].has_ended = fibers[i].has_waited = false;
            fibers[i].watched = NULL;
        }
    }
}

static void make_resident(block *next) {
    if (next == resident) return;
    memcpy(resident->shared, stand_in_shared, running->shared_bytes);
    memcpy(stand_in_shared, next->shared, running->shared_bytes);
    resident = next;
}

/* False if none of the block's threads could go on. */
static bool run_threads(fiber *first, int count, bool backwards) {
    bool has_moved = false;
    for (int n = 0; n < count; n++) {
        fiber *f = &first[backwards ? count - 1 - n : n];
        if (f->has_ended || (f->watched && (*f->watched & f->mask) == f->value)) continue;
        set_index(threadIdx, (uint64_t)(f - first), blockDim);
        resume(f);
        has_moved = true;
    }
    return has_moved;
}

static void run_cluster(uint64_t first_block, int size, bool backwards) {
    int threads = (int)(blockDim[0] * blockDim[1] * blockDim[2]);
    int stride = (threads + WARP - 1) / WARP * WARP;
    start_cluster(size, threads, stride);
    while (cluster_barrier.members) {
        bool has_moved = false;
        for (int n = 0; n < size; n++) {
            ptrdiff_t rank = backwards ? size - 1 - n : n;
            make_resident(&blocks[rank]);
            set_index(blockIdx, first_block + (uint64_t)rank, gridDim);
            while (run_threads(fibers + rank * stride, threads, backwards)) has_moved = true;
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
    uint64_t size = l->cluster ? l->cluster : 1;
    uint64_t clusters = (uint64_t)gridDim[0] * gridDim[1] * gridDim[2] / size;
    unlock_device_memory();
    for (uint64_t n = 0; n < clusters; n++) {
        run_cluster((backwards ? clusters - 1 - n : n) * size, (int)size, backwards);
    }
    lock_device_memory();
    REQUIRE(any_has_waited, "no thread called await_inputs()");
    running = NULL;
}
