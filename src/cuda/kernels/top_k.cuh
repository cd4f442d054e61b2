/* One block for each line. Needs T and SMALLEST. */
#include "kernels/ranking.cuh"

typedef decltype(key_of(widen(T()))) key_type;
enum { CAPACITY = 2048 };

struct line_shape {
    i64 length, k, stride;
};

struct line_keys {
    const T *x;
    i64 stride;
    u32 length;

    METHOD bool get(u32 index, key_type &key) const {
        key = key_of(widen(x[index * stride]));
        if (SMALLEST) key = ~key;
        return true;
    }
};

KERNEL(1024) top_k(T *values, i64 *indices, const T *x, line_shape s) {
    __shared__ ranking<key_type, CAPACITY> ranks;
    start_kernel();
    i64 outer = blockIdx.x, inner = split_off(outer, s.stride);
    line_keys keys = {x + outer * s.length * s.stride + inner, s.stride, (u32)s.length};
    ranked<key_type> best = ranks.everything();
    for (u32 done = 0, k = (u32)s.k; done < k;) {
        u32 size = ranks.next_batch(keys, best, smaller<u32>(k - done, CAPACITY / 2));
        for (u32 i = threadIdx.x; i < size && done + i < k; i += blockDim.x) {
            i64 place = (outer * k + done + i) * s.stride + inner;
            indices[place] = ranks.batch[i].index();
            values[place] = keys.x[ranks.batch[i].index() * s.stride];
        }
        done += size;
    }
}
