/* A block hands out the elements of a sequence in batches, best first. Each batch is found by a
 * radix search for a threshold, and sorted in shared memory. */
#pragma once
#include "kernels/plain.cuh"

/* Unsigned keys in the values' order. NaN is greatest, and the two zeroes are equal. */
template <class Key, class Float> DEVICE Key float_key(Float value) {
    const Key sign = (Key)1 << (8 * sizeof(Key) - 1), bits = bit_cast<Key>(value);
    return value != value ? ~(Key)0 : value < 0 ? ~bits : bits | sign;
}

DEVICE u32 key_of(f32 value) {
    return float_key<u32>(value);
}

DEVICE u64 key_of(f64 value) {
    return float_key<u64>(value);
}

DEVICE u64 key_of(i64 value) {
    return (u64)value ^ 1ull << 63;
}

DEVICE u64 key_of(u64 value) {
    return value;
}

DEVICE u32 key_of(u32 value) {
    return value;
}

DEVICE u32 key_of(i32 value) {
    return (u32)value ^ 1u << 31;
}

/* A key and the complement of an index: greater is better, and no two are equal. */
template <class Key> struct ranked {
    enum { DIGITS = sizeof(Key) + sizeof(u32) };
    Key key;
    u32 order;

    METHOD u32 index() const {
        return ~order;
    }
    METHOD bool operator<(const ranked &other) const {
        return key < other.key || (key == other.key && order < other.order);
    }
    /* Byte `at`, counted from the most significant. */
    METHOD u32 digit(int at) const {
        int shift = 8 * (DIGITS - 1 - at);
        return (shift < 32 ? order >> shift : (u32)(key >> (shift - 32))) & 0xff;
    }
    METHOD ranked with_digit(int at, u32 value) const {
        int shift = 8 * (DIGITS - 1 - at);
        if (shift < 32) return ranked{key, order | value << shift};
        return ranked{key | (Key)value << (shift - 32), order};
    }
};

/* Lives in shared memory, and every thread of the block calls it alike. A `Sequence` has a `length`
 * and `bool get(u32 index, Key &key)`, which is false for an element that takes no part. */
template <class Key, int CAPACITY> struct ranking {
    typedef ranked<Key> item;
    enum { BINS = 256, IN_FLIGHT = 4 };
    item batch[CAPACITY];
    u32 bins[BINS], count, chosen_bin, above_bin;

    template <class Sequence, class Visit>
    METHOD void visit_between(const Sequence &sequence, item low, item high, Visit visit) {
        for (u32 first = threadIdx.x; first < sequence.length; first += IN_FLIGHT * blockDim.x) {
            item items[IN_FLIGHT];
            bool takes_part[IN_FLIGHT];
            UNROLL for (int n = 0; n < IN_FLIGHT; n++) {
                u32 index = first + n * blockDim.x;
                items[n].order = ~index;
                takes_part[n] = sequence.get(smaller(index, sequence.length - 1), items[n].key) &&
                                index < sequence.length;
            }
            UNROLL for (int n = 0; n < IN_FLIGHT; n++) {
                if (takes_part[n] && !(items[n] < low) && !(high < items[n])) visit(items[n]);
            }
        }
    }

    /* Chooses the highest bin that makes `wanted` together with those above it, or else bin 0. */
    METHOD void choose_bin(u32 wanted) {
        enum { PER_LANE = BINS / WARP };
        if (threadIdx.x >= WARP) return;
        int top = BINS - 1 - threadIdx.x * PER_LANE;
        u32 own = 0;
        UNROLL for (int i = 0; i < PER_LANE; i++) own += bins[top - i];
        u32 above = own;
        UNROLL for (u32 step = 1; step < WARP; step *= 2) {
            u32 earlier = __shfl_up_sync(WHOLE_WARP, above, step);
            above += threadIdx.x >= step ? earlier : 0;
        }
        above -= own;
        for (int bin = top; bin > top - PER_LANE && above < wanted; above += bins[bin--]) {
            if (above + bins[bin] < wanted && bin) continue;
            chosen_bin = bin;
            above_bin = above;
        }
    }

    /* A bound that at most `room` of the items up to `best` reach, but `wanted` if there are. */
    template <class Sequence>
    METHOD item find_threshold(const Sequence &sequence, item best, u32 wanted, u32 room) {
        item low = {0, 0}, high = best;
        u32 above = 0, inside = sequence.length;
        for (int at = 0; above + inside > room; at++) {
            __syncthreads();
            for (u32 bin = threadIdx.x; bin < BINS; bin += blockDim.x) bins[bin] = 0;
            __syncthreads();
            visit_between(sequence, low, high,
                          [&](item one) { atomicAdd(&bins[one.digit(at)], 1u); });
            __syncthreads();
            choose_bin(wanted - above);
            __syncthreads();
            above += above_bin;
            inside = bins[chosen_bin];
            item end = low = low.with_digit(at, chosen_bin);
            for (int later = at + 1; later < item::DIGITS; later++)
                end = end.with_digit(later, 0xff);
            high = smaller(high, end);
        }
        return low;
    }

    /* A bitonic sort, best first. */
    METHOD void sort(u32 size) {
        u32 padded = 1;
        while (padded < size) padded *= 2;
        for (u32 i = size + threadIdx.x; i < padded; i += blockDim.x) batch[i] = item{0, 0};
        for (u32 run = 2; run <= padded; run *= 2) {
            for (u32 gap = run / 2; gap; gap /= 2) {
                __syncthreads();
                for (u32 pair = threadIdx.x; pair < padded / 2; pair += blockDim.x) {
                    u32 i = 2 * pair - (pair & (gap - 1));
                    item a = batch[i], b = batch[i + gap];
                    if ((a < b) != !(i & run)) continue;
                    batch[i] = b;
                    batch[i + gap] = a;
                }
            }
        }
        __syncthreads();
    }

    DEVICE item everything() {
        return item{~(Key)0, ~0u};
    }

    /* Fills `batch` with the best items up to `best`, lowers `best` to just below them, and returns
     * their number: less than `wanted`, which is in 1..CAPACITY / 2, only if no more are left. */
    template <class Sequence>
    METHOD u32 next_batch(const Sequence &sequence, item &best, u32 wanted) {
        u32 room = WARP;
        while (room < 2 * wanted) room *= 2;
        item low = find_threshold(sequence, best, wanted, room);
        __syncthreads();
        if (!threadIdx.x) count = 0;
        __syncthreads();
        visit_between(sequence, low, best, [&](item one) { batch[atomicAdd(&count, 1u)] = one; });
        __syncthreads();
        u32 size = count;
        sort(size);
        if (size) best = item{batch[size - 1].key, batch[size - 1].order - 1};
        return size;
    }
};
