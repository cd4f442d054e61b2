/* How TMA and wgmma lay matrices out in shared memory. */
#pragma once

/* Where TMA puts byte `offset` of an aligned box whose rows have ROW_BYTES: 32, 64 or 128. */
template <int ROW_BYTES> DEVICE u32 swizzle(u32 offset) {
    return offset ^ (offset >> 3 & (ROW_BYTES - 16));
}

/* The wgmma descriptor of such a box, read in groups of 8 rows that start GROUP_ROWS apart. The
 * swizzle goes by the address, so a matrix may start at any row. */
template <int ROW_BYTES, int GROUP_ROWS = 8> DEVICE u64 describe_box(u32 address) {
    constexpr u64 MODE = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
    return (address & 0x3ffff) >> 4 | 1 << 16 | (u64)(GROUP_ROWS * ROW_BYTES >> 4) << 32 |
           MODE << 62;
}

/* The descriptor of dense 8x8 blocks that start so many bytes apart, across and down. */
template <int ACROSS, int DOWN> DEVICE u64 describe_blocks(u32 address) {
    return (address & 0x3ffff) >> 4 | (ACROSS >> 4) << 16 | (u64)(DOWN >> 4) << 32;
}
