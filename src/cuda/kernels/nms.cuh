/* One block for each image and class. Needs Corner, Score and MAY_BE_SOFT. */
#include "kernels/box.cuh"
#include "kernels/functions.cuh"
#include "kernels/ranking.cuh"

enum { WORDS = BLOCK / WARP };
typedef ranking<u32, BLOCK> score_ranking;

struct nms_shape {
    i64 boxes, classes, boxes_per_place, limit;
};

struct candidates {
    const Corner *corners;
    const Score *scores;
    i64 corner_stride, score_stride;
    u32 length;
    bool has_minimum;
    f32 minimum;

    METHOD f32 score(u32 index) const {
        return (f32)widen(scores[index * score_stride]);
    }
    METHOD bool qualifies(f32 value) const {
        return has_minimum ? value > minimum : value == value;
    }
    METHOD bool get(u32 index, u32 &key) const {
        f32 value = score(index);
        key = key_of(value);
        return qualifies(value);
    }
    METHOD box box_at(u32 index) const {
        return load_box(corners + index * corner_stride);
    }
};

/* Thread t stands for the batch's box t, and `rivals` has a bit for each better box that overlaps
 * it. Every round settles at least the best open box, and most batches need only a few. Leaves the
 * verdicts in `kept`. */
DEVICE bool settle(bool is_open, const u32 (&rivals)[WORDS], u32 *kept) {
    for (bool is_kept = is_open;;) {
        u32 votes = __ballot_sync(WHOLE_WARP, is_kept), threats = 0;
        if (threadIdx.x % WARP == 0) kept[threadIdx.x / WARP] = votes;
        __syncthreads();
        UNROLL for (int word = 0; word < WORDS; word++) threats |= rivals[word] & kept[word];
        bool was_kept = is_kept;
        is_kept = is_open && !threats;
        if (!__syncthreads_count(is_kept != was_kept)) return is_kept;
    }
}

DEVICE u32 suppress(const candidates &all, f32 iou, u32 limit, i64 *indices, Score *scores) {
    __shared__ score_ranking ranks;
    __shared__ box boxes[BLOCK];
    __shared__ u32 kept[WORDS];
    score_ranking::item best = ranks.everything();
    u32 count = 0, me = threadIdx.x;
    for (u32 size = BLOCK; count < limit && size >= BLOCK / 2;) {
        size = ranks.next_batch(all, best, BLOCK / 2);
        bool is_open = me < size;
        u32 index = is_open ? ranks.batch[me].index() : 0, rivals[WORDS] = {};
        box own = boxes[me] = all.box_at(index);
        for (u32 i = 0; is_open && i < count; i++) {
            is_open = !(overlap(own, all.box_at((u32)indices[i])) > iou);
        }
        __syncthreads();
        UNROLL for (u32 word = 0; word < WORDS; word++) {
            for (u32 bit = 0; is_open && bit < WARP && word * WARP + bit < me; bit++) {
                rivals[word] |= (u32)(overlap(own, boxes[word * WARP + bit]) > iou) << bit;
            }
        }
        bool is_kept = settle(is_open, rivals, kept);
        u32 place = count + __popc(kept[me / WARP] & ((1u << me % WARP) - 1));
        UNROLL for (u32 word = 0; word < WORDS; word++) {
            place += word < me / WARP ? __popc(kept[word]) : 0;
            count += __popc(kept[word]);
        }
        if (is_kept && place < limit) {
            indices[place] = index;
            scores[place] = narrow<Score>(all.score(index));
        }
    }
    return smaller(count, limit);
}

/* The greatest of every thread's `value`. */
DEVICE u64 block_maximum(u64 value) {
    __shared__ u64 of_warps[WORDS];
    UNROLL for (int step = WARP / 2; step; step /= 2) {
        value = larger(value, __shfl_xor_sync(WHOLE_WARP, value, step));
    }
    __syncthreads();
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    UNROLL for (int word = 0; word < WORDS; word++) value = larger(value, of_warps[word]);
    return value;
}

/* Each kept box lowers the scores of those it overlaps. NaN in `decayed` marks a box that is out.
 */
DEVICE u32 suppress_softly(const candidates &all, f32 sigma, u32 limit, f32 *decayed, i64 *indices,
                           Score *scores) {
    const f32 out = bit_cast<f32>(0x7fc00000u);
    box last = {};
    for (u32 count = 0; count < limit; count++) {
        u64 best = 0;
        for (u32 i = threadIdx.x; i < all.length; i += BLOCK) {
            f32 score = count ? decayed[i] : all.score(i), shared = overlap(all.box_at(i), last);
            score *= expf(-0.5f / sigma * shared * shared);
            decayed[i] = all.qualifies(score) ? score : out;
            if (all.qualifies(score)) best = larger(best, (u64)key_of(score) << 32 | ~i);
        }
        best = block_maximum(best);
        if (!best) return count;
        u32 index = ~(u32)best;
        last = all.box_at(index);
        if (index % BLOCK != threadIdx.x) continue;
        indices[count] = index;
        scores[count] = narrow<Score>(decayed[index]);
        decayed[index] = out;
    }
    return limit;
}

KERNEL(BLOCK)
nms(i64 *indices, Score *kept_scores, i64 *counts, const Corner *corners, const Score *scores,
    const f32 *iou, const f32 *minimum, const f32 *sigma, f32 *decayed, nms_shape s) {
    start_kernel();
    i64 image = blockIdx.x, label = split_off(image, s.classes);
    candidates all = {
        corners + 4 * (image * s.boxes * s.boxes_per_place + (s.boxes_per_place > 1 ? label : 0)),
        scores + image * s.boxes * s.classes + label,
        4 * s.boxes_per_place,
        s.classes,
        (u32)s.boxes,
        minimum != nullptr,
        minimum ? *minimum : 0};
    indices += blockIdx.x * s.limit;
    kept_scores += blockIdx.x * s.limit;
    u32 count = MAY_BE_SOFT && *sigma > 0
                    ? suppress_softly(all, *sigma, (u32)s.limit, decayed + blockIdx.x * s.boxes,
                                      indices, kept_scores)
                    : suppress(all, *iou, (u32)s.limit, indices, kept_scores);
    for (u32 place = count + threadIdx.x; place < s.limit; place += BLOCK) {
        indices[place] = 0;
        kept_scores[place] = narrow<Score>(0);
    }
    if (!threadIdx.x) counts[blockIdx.x] = count;
}
