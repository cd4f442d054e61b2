/* The documented rules for tensor maps, and the copies and barriers that kernels use them with.
 *
 * A load arrives at once and a store leaves only when it is awaited, so that each is as hard as it
 * can be on a kernel that reuses its shared memory too early. */
#include "internal.h"

typedef struct tensor_map {
    char *data;
    uint64_t repaired; /* The library clears one of these bits. */
    uint64_t strides[5];
    uint32_t dims[5];
    uint16_t box[5]; /* For im2col: channels and pixels. */
    int16_t lower[3], upper[3];
    uint8_t steps[5], rank, swizzle;
} tensor_map;
_Static_assert(sizeof(tensor_map) <= 128, "it must fit the real one");

static uint32_t element_size(int type) {
    static const uint32_t sizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    REQUIRE(type >= 0 && type < (int)KILN_COUNT_OF(sizes), "the element type is unknown");
    return sizes[type];
}

static void check_tensor(void *map, int type, uint32_t rank, uint64_t address, const uint64_t *dims,
                         const uint64_t *strides, const uint32_t *steps) {
    REQUIRE(architecture() >= 90, "this GPU has no tensor maps");
    REQUIRE((uintptr_t)map % 64 == 0 && address % 16 == 0, "the map or the tensor is misaligned");
    REQUIRE(rank >= 1 && rank <= 5, "the rank is %u", rank);
    uint64_t span = dims[0] * element_size(type);
    for (uint32_t i = 0; i < rank; i++) {
        REQUIRE(dims[i] >= 1 && dims[i] <= (uint64_t)1 << 32, "size %u is out of range", i);
        REQUIRE(steps[i] >= 1 && steps[i] <= 8, "element stride %u is %u", i, steps[i]);
        if (!i) continue;
        REQUIRE(strides[i - 1] % 16 == 0 && strides[i - 1] < (uint64_t)1 << 40,
                "stride %u is no multiple of 16, or too large", i);
        span += (dims[i] - 1) * strides[i - 1];
    }
    check_device_range(address, span);
    memset(map, 0, 128);
    tensor_map *m = map;
    memcpy((void *)&m->data, &address, sizeof address);
    m->rank = (uint8_t)rank;
    for (uint32_t i = 0; i < rank; i++) {
        m->dims[i] = (uint32_t)dims[i];
        m->strides[i] = i ? strides[i - 1] : element_size(type);
        m->steps[i] = (uint8_t)steps[i];
    }
}

static void check_row(uint32_t bytes, int swizzle) {
    REQUIRE(bytes % 16 == 0 && swizzle >= 0 && swizzle <= 3 &&
                (!swizzle || bytes <= 16u << swizzle),
            "a box's row of %u bytes does not fit swizzle %d", bytes, swizzle);
}

int cuTensorMapEncodeTiled(void *map, int type, uint32_t rank, uint64_t address,
                           const uint64_t *dims, const uint64_t *strides, const uint32_t *box,
                           const uint32_t *steps, int interleave, int swizzle, int promotion,
                           int fill) {
    ORDINARY_CALL();
    check_tensor(map, type, rank, address, dims, strides, steps);
    check_row(box[0] * element_size(type), swizzle);
    for (uint32_t i = 0; i < rank; i++) {
        REQUIRE(box[i] >= 1 && box[i] <= 256, "box size %u is %u", i, box[i]);
        ((tensor_map *)map)->box[i] = (uint16_t)box[i];
    }
    ((tensor_map *)map)->swizzle = (uint8_t)swizzle;
    return interleave || fill || promotion > 3 ? INVALID_VALUE : SUCCESS;
}

int cuTensorMapEncodeIm2col(void *map, int type, uint32_t rank, uint64_t address,
                            const uint64_t *dims, const uint64_t *strides, const int *lower,
                            const int *upper, uint32_t channels, uint32_t pixels,
                            const uint32_t *steps, int interleave, int swizzle, int promotion,
                            int fill) {
    ORDINARY_CALL();
    check_tensor(map, type, rank, address, dims, strides, steps);
    check_row(channels * element_size(type), swizzle);
    REQUIRE(rank >= 3 && channels >= 1 && channels <= 256 && pixels >= 1 && pixels <= 1024,
            "the rank or the box is out of range");
    tensor_map *m = map;
    m->box[0] = (uint16_t)channels;
    m->box[1] = (uint16_t)pixels;
    m->swizzle = (uint8_t)swizzle;
    int limit = rank == 3 ? 1 << 15 : rank == 4 ? 1 << 7 : 1 << 4;
    for (uint32_t i = 0; i < rank - 2; i++) {
        REQUIRE(lower[i] >= -limit && lower[i] < limit && upper[i] >= -limit && upper[i] < limit,
                "corner %u is out of range", i);
        REQUIRE((int64_t)dims[i + 1] + upper[i] > lower[i], "the corners enclose nothing");
        m->lower[i] = (int16_t)lower[i];
        m->upper[i] = (int16_t)upper[i];
    }
    return interleave || fill || promotion > 3 ? INVALID_VALUE : SUCCESS;
}

typedef struct mbarrier {
    uint32_t phase : 1, count : 15, pending : 16;
    int32_t bytes;
} mbarrier;

void stand_in_barrier_init(uint32_t address, uint32_t count) {
    *(mbarrier *)shared_memory(address, sizeof(mbarrier)) = (mbarrier){0, count, count, 0};
}

void stand_in_barrier_update(uint32_t address, uint32_t arrivals, int32_t bytes) {
    mbarrier *b = shared_memory(address, sizeof *b);
    REQUIRE(b->count != 0x7fff && b->pending >= arrivals,
            "a barrier is not initialised, or has too many arrivals");
    b->pending -= arrivals;
    b->bytes += bytes;
    if (!b->pending && !b->bytes) *b = (mbarrier){!b->phase, b->count, b->count, 0};
}

void stand_in_barrier_wait(uint32_t address, uint32_t parity) {
    wait_while(shared_memory(address, sizeof(mbarrier)), 1, parity);
}

void stand_in_send(uint32_t to, const void *from, uint32_t size, uint32_t barrier) {
    memcpy(shared_memory(to, size), from, size);
    stand_in_barrier_update(barrier, 0, -(int32_t)size);
}

static uint32_t row_bytes(const tensor_map *m) {
    return m->box[0] * (uint32_t)m->strides[0];
}

static void copy_row(const tensor_map *m, const int *at, uint32_t address, bool stores) {
    REQUIRE(at[0] * m->strides[0] % 16 == 0, "a box starts between two runs of 16 bytes");
    char *row = m->data;
    bool is_inside = true;
    for (int i = 1; i < m->rank; i++) {
        is_inside &= (uint32_t)at[i] < m->dims[i];
        if (is_inside) row += (uint64_t)at[i] * m->strides[i];
    }
    int64_t length = is_inside ? (int64_t)(m->dims[0] * m->strides[0]) : 0;
    int64_t start = at[0] * (int64_t)m->strides[0];
    for (uint32_t end = address + row_bytes(m); address < end; address += 16, start += 16) {
        uint32_t flips = m->swizzle ? address >> 3 & ((16u << m->swizzle) - 16) : 0;
        char *run = shared_memory(address ^ flips, 16);
        size_t size = start < 0 || start >= length ? 0 : length - start < 16 ? length - start : 16;
        if (!stores) memset(run, 0, 16);
        if (!size) continue;
        check_global_access((uintptr_t)(row + start), size, stores);
        memcpy(stores ? row + start : run, stores ? run : row + start, size);
    }
}

/* Returns the bytes of the box. */
static int32_t copy_box(const tensor_map *m, const int *corner, uint32_t address, bool stores) {
    REQUIRE(address % 128 == 0, "a box is misaligned");
    int at[5];
    memcpy(at, corner, m->rank * sizeof *at);
    for (uint32_t bytes = 0;;) {
        copy_row(m, at, address + bytes, stores);
        bytes += row_bytes(m);
        int axis = 1;
        for (; axis < m->rank && (at[axis] += m->steps[axis]) >= corner[axis] + m->box[axis];
             axis++) {
            at[axis] = corner[axis];
        }
        if (axis == m->rank) return (int32_t)bytes;
    }
}

void stand_in_load_box(uint32_t to, const tensor_map *m, const int *corner, int rank,
                       uint32_t barrier) {
    REQUIRE(rank == m->rank, "the map has another rank");
    stand_in_barrier_update(barrier, 0, -copy_box(m, corner, to, false));
}

void stand_in_load_tap(uint32_t to, const tensor_map *m, int *at, const int *tap,
                       uint32_t barrier) {
    REQUIRE(m->rank == 4 && to % 128 == 0, "the map has another rank, or the box is misaligned");
    for (uint32_t pixel = 0; pixel < m->box[1]; pixel++) {
        copy_row(m, (int[]){at[0], at[1] + tap[0], at[2] + tap[1], at[3]},
                 to + pixel * row_bytes(m), false);
        int axis = 1;
        for (; axis < 3 && (at[axis] += m->steps[axis]) >= (int)m->dims[axis] + m->upper[axis - 1];
             axis++) {
            at[axis] = m->lower[axis - 1];
        }
        at[3] += axis == 3;
    }
    stand_in_barrier_update(barrier, 0, -(int32_t)(m->box[1] * row_bytes(m)));
}

enum { MAX_PENDING_STORES = 64 };

static struct {
    int count;
    struct {
        const tensor_map *map;
        int corner[4];
        uint32_t address;
    } at[MAX_PENDING_STORES];
} stores[MOST_THREADS];

void stand_in_store_box(const tensor_map *m, const int *corner, uint32_t from) {
    __auto_type own = &stores[thread_number()];
    REQUIRE(m->rank == 4 && own->count < MAX_PENDING_STORES, "a store is not as expected");
    own->at[own->count].map = m;
    own->at[own->count].address = from;
    memcpy(own->at[own->count++].corner, corner, sizeof own->at->corner);
}

void stand_in_await_stores(int pending) {
    __auto_type own = &stores[thread_number()];
    for (; own->count > pending; own->count--) {
        copy_box(own->at->map, own->at->corner, own->at->address, true);
        memmove(own->at, own->at + 1, (size_t)(own->count - 1) * sizeof *own->at);
    }
}

void check_no_stores_pending(void) {
    REQUIRE(!stores[thread_number()].count, "a thread ends before its stores have left");
}
