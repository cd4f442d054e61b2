/* The GPU's memory: one range that the host cannot touch, and in which no address is used twice. */
#include <sys/mman.h>

#include "internal.h"

enum { PAGE = 64 << 10, PAGE_COUNT = 1 << 20, ALIGNMENT = 256, POISON = 0xff };
#define LARGEST_ALLOCATION ((size_t)2 << 30)
/* Large allocations are for tests that run no kernel, so they are left untouched. */
#define LARGEST_POISONED ((size_t)16 << 20)

typedef struct allocation {
    uintptr_t begin, end;
    bool was_written_by_kernel;
} allocation;

static char *space;
static allocation **pages;
static size_t pages_used, bytes_in_use;

static void *reserve(size_t size, int protection) {
    void *memory = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(memory != MAP_FAILED, "the host is out of address space");
    return memory;
}

static bool is_on_device(uintptr_t address) {
    return space && address - (uintptr_t)space < (size_t)PAGE_COUNT * PAGE;
}

static char *host_pointer(uint64_t address) {
    return space + (address - (uintptr_t)space);
}

static allocation *find(uintptr_t address, size_t size) {
    allocation *a = is_on_device(address) ? pages[(address - (uintptr_t)space) / PAGE] : NULL;
    REQUIRE(a, "%zu bytes at %#zx are not allocated on the GPU", size, (size_t)address);
    REQUIRE(address >= a->begin && address + size <= a->end,
            "%zu bytes at offset %td lie outside an allocation of %zu", size,
            (ptrdiff_t)(address - a->begin), (size_t)(a->end - a->begin));
    return a;
}

void unlock_device_memory(void) {
    if (space) mprotect(space, pages_used * PAGE, PROT_READ | PROT_WRITE);
}

void lock_device_memory(void) {
    if (space) mprotect(space, pages_used * PAGE, PROT_NONE);
}

void check_device_range(uint64_t address, size_t size) {
    find(address, size);
}

void check_kernel_access(uintptr_t address, size_t size, bool writes, bool has_waited) {
    if (!is_on_device(address)) return;
    allocation *a = find(address, size);
    a->was_written_by_kernel |= writes;
    REQUIRE(has_waited || !a->was_written_by_kernel, "memory is touched before await_inputs()");
}

/* Each allocation is followed by a free page, and aligned to no more than the driver promises. */
int cuMemAlloc_v2(uint64_t *out, size_t size) {
    ORDINARY_CALL();
    size_t count = (ALIGNMENT + size + PAGE - 1) / PAGE;
    if (!size) return INVALID_VALUE;
    if (size > LARGEST_ALLOCATION || pages_used + count >= PAGE_COUNT) return OUT_OF_MEMORY;
    if (bytes_in_use + size > (size_t)setting("STAND_IN_MEMORY", INT64_MAX)) return OUT_OF_MEMORY;
    bytes_in_use += size;
    if (!space) {
        space = reserve((size_t)PAGE_COUNT * PAGE, PROT_NONE);
        pages = reserve(PAGE_COUNT * sizeof(void *), PROT_READ | PROT_WRITE);
    }
    allocation *a = reserve(sizeof *a, PROT_READ | PROT_WRITE);
    *out = (uintptr_t)space + pages_used * PAGE + ALIGNMENT;
    *a = (allocation){*out, *out + size};
    for (size_t i = 0; i < count; i++) pages[pages_used++] = a;
    pages_used++;
    live_objects++;
    unlock_device_memory();
    if (size <= LARGEST_POISONED) memset(host_pointer(*out), POISON, size);
    lock_device_memory();
    return SUCCESS;
}

int cuMemFree_v2(uint64_t address) {
    CALL(NEEDS_CONTEXT);
    allocation *a = find(address, 1);
    REQUIRE(address == a->begin, "the address is not the start of an allocation");
    size_t first = (address - (uintptr_t)space) / PAGE, end = first;
    while (pages[end] == a) pages[end++] = NULL;
    madvise(space + first * PAGE, (end - first) * PAGE, MADV_DONTNEED);
    bytes_in_use -= a->end - a->begin;
    munmap(a, sizeof *a);
    live_objects--;
    return SUCCESS;
}

int cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    ORDINARY_CALL();
    (void)flags;
    *out = malloc(size);
    live_objects += *out != NULL;
    return *out ? SUCCESS : OUT_OF_MEMORY;
}

int cuMemHostGetDevicePointer_v2(uint64_t *out, void *memory, unsigned flags) {
    ORDINARY_CALL();
    *out = (uintptr_t)memory;
    return flags ? INVALID_VALUE : SUCCESS;
}

int cuMemFreeHost(void *memory) {
    CALL(NEEDS_CONTEXT);
    free(memory);
    live_objects--;
    return SUCCESS;
}

int cuPointerGetAttributes(unsigned count, const int *ids, void **results, uint64_t address) {
    ORDINARY_CALL();
    REQUIRE(count == 2 && ids[0] == KILN_CU_POINTER_MEMORY_TYPE &&
                ids[1] == KILN_CU_POINTER_IS_MANAGED,
            "the attributes are unknown");
    *(unsigned *)results[0] = is_on_device(address) ? KILN_CU_DEVICE_MEMORY : 0;
    *(unsigned *)results[1] = 0;
    return SUCCESS;
}

static char *checked_pointer(uint64_t address, size_t size) {
    find(address, size);
    return host_pointer(address);
}

static int copy(void *to, const void *from, size_t size, const stream *s) {
    check_running_stream(s);
    unlock_device_memory();
    memcpy(to, from, size);
    lock_device_memory();
    return SUCCESS;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, const stream *s) {
    ORDINARY_CALL();
    REQUIRE(!is_on_device((uintptr_t)from), "the source is on the GPU");
    return copy(checked_pointer(to, size), from, size, s);
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, const stream *s) {
    ORDINARY_CALL();
    REQUIRE(!is_on_device((uintptr_t)to), "the target is on the GPU");
    return copy(to, checked_pointer(from, size), size, s);
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t size, const stream *s) {
    ORDINARY_CALL();
    REQUIRE(to + size <= from || from + size <= to, "the ranges overlap");
    return copy(checked_pointer(to, size), checked_pointer(from, size), size, s);
}

int cuMemsetD32Async(uint64_t to, unsigned value, size_t count, const stream *s) {
    ORDINARY_CALL();
    REQUIRE(to % sizeof value == 0, "the address is misaligned");
    check_running_stream(s);
    unsigned *words = (unsigned *)checked_pointer(to, count * sizeof value);
    unlock_device_memory();
    for (size_t i = 0; i < count; i++) words[i] = value;
    lock_device_memory();
    return SUCCESS;
}
