/* The documented rules for tensor maps. */
#include "internal.h"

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
    }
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
    int limit = rank == 3 ? 1 << 15 : rank == 4 ? 1 << 7 : 1 << 4;
    for (uint32_t i = 0; i < rank - 2; i++) {
        REQUIRE(lower[i] >= -limit && lower[i] < limit && upper[i] >= -limit && upper[i] < limit,
                "corner %u is out of range", i);
        REQUIRE((int64_t)dims[i + 1] + upper[i] > lower[i], "the corners enclose nothing");
    }
    return interleave || fill || promotion > 3 ? INVALID_VALUE : SUCCESS;
}
