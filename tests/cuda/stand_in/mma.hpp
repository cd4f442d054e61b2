/* The host's form of matrix/mma.cuh. */
#pragma once

#ifdef BYTE_FACTORS
#define LEFT_FACTOR (BYTE_FACTORS + sizeof ".s32")
#else
#define LEFT_FACTOR ELEMENT
#endif

extern "C" {
void stand_in_mma(const char *type, void *sums, const u32 *a, u32 b_low, u32 b_high);
void stand_in_move_matrices(const u32 *registers, u32 row_address, bool stores, bool transposes);
}

DEVICE void load_matrices(u32 (&to)[4], u32 row_address) {
    stand_in_move_matrices(to, row_address, false, false);
}

DEVICE void load_transposed_matrices(u32 (&to)[4], u32 row_address) {
    stand_in_move_matrices(to, row_address, false, true);
}

template <class Sum> DEVICE void multiply_block(Sum *sums, const u32 (&a)[4], u32 low, u32 high) {
    stand_in_mma(LEFT_FACTOR, sums, a, low, high);
}

DEVICE f32 power_of_two(f32 exponent) {
    return exp2f(exponent);
}
