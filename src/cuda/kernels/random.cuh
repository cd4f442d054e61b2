/* Uniform numbers from the SplitMix64 sequence. */
#include "kernels/plain.cuh"

DEVICE u64 split_mix(u64 seed, u64 position) {
    u64 bits = seed + (position + 1) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    return bits ^ bits >> 31;
}

KERNEL(1) next_seed(run_status *status, u64 *seed) {
    start_kernel();
    *seed = split_mix(0, status->random_state++);
}

KERNEL(BLOCK) random_uniform(const u64 *seed, f32 *y, i64 count) {
    i64 i = start_item();
    if (i < count) y[i] = (f32)(split_mix(*seed, i) >> 40) * (1.0f / (1 << 24));
}
