/* Attention with one warp for each query and a running softmax. Needs T and Mask. */
#include "kernels/functions.cuh"
#include "kernels/plain.cuh"

typedef wide<T> R;
enum { PER_LANE = 4 };

struct attention_shape {
    i64 batch, queries, heads, depth, keys, groups, value_depth, is_causal;
    i64 mask_strides[4];
};

template <class M> DEVICE R mask_term(M value) {
    return (R)widen(value);
}

DEVICE R mask_term(bool is_open) {
    return is_open ? 0 : -infinity();
}

KERNEL(BLOCK)
attention(T *y, const T *q, const T *k, const T *v, const Mask *mask, attention_shape s,
          f32 scale) {
    i64 sample = start_item() / WARP, lane = threadIdx.x % WARP;
    q += sample * s.depth;
    y += sample * s.value_depth;
    i64 head = split_off(sample, s.heads), query = split_off(sample, s.queries);
    if (sample >= s.batch) return;
    i64 first_row = sample * s.keys * s.groups + head / (s.heads / s.groups);
    i64 first_mask =
        sample * s.mask_strides[0] + head * s.mask_strides[1] + query * s.mask_strides[2];
    i64 seen = s.is_causal ? query + s.keys - s.queries + 1 : s.keys;

    for (i64 first = 0; first < s.value_depth; first += PER_LANE * WARP) {
        R peak = -infinity(), total = 0, sums[PER_LANE] = {};
        for (i64 key = 0; key < seen; key++) {
            i64 row = first_row + key * s.groups;
            R term = mask ? mask_term(mask[first_mask + key * s.mask_strides[3]]) : 0, score = 0;
            if (term == -infinity()) continue;
            for (i64 d = lane; d < s.depth; d += WARP) {
                score += widen(q[d]) * widen(k[row * s.depth + d]);
            }
            score = warp_sum(score) * scale + term;
            if (score == -infinity()) continue;
            R next_peak = larger(peak, score);
            R decay = fn_exp(peak - next_peak), weight = fn_exp(score - next_peak);
            peak = next_peak;
            total = total * decay + weight;
            UNROLL for (int i = 0; i < PER_LANE; i++) {
                i64 e = first + i * WARP + lane;
                if (e >= s.value_depth) break;
                sums[i] = sums[i] * decay + weight * widen(v[row * s.value_depth + e]);
            }
        }
        UNROLL for (int i = 0; i < PER_LANE; i++) {
            i64 e = first + i * WARP + lane;
            if (e < s.value_depth) y[e] = narrow<T>(total == 0 ? 0 : sums[i] / total);
        }
    }
}
