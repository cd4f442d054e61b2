/* Detect. `find_best_scores` notes each box's best score. Then one block for each image takes a
 * floor that some hundred boxes reach, sorts the candidates above it, and judges them a warp's
 * worth at a time. Only if those do not fill the result does it search all the scores. */
#include "kernels/box.cuh"
#include "kernels/functions.cuh"
#include "kernels/ranking.cuh"

enum { THREADS = WARP * WARP, ROOM = 2 * THREADS, SHORTLISTED_BOXES = 256, LOADS_IN_FLIGHT = 8 };
typedef ranking<u32, ROOM> score_ranking;
typedef score_ranking::item item;

struct detect_shape {
    i64 images, boxes, classes, boxes_per_place, most_kept;
    i64 limit, limit_per_class, most_turns, most_turns_per_class, across_classes;
    i64 eligible_strides[3], visible_strides[3];
};

struct mask {
    const bool *flags;
    u32 box_stride, class_stride;

    METHOD bool allows(u32 index, u32 label) const {
        return !flags || flags[index * box_stride + label * class_stride];
    }
};

DEVICE mask mask_of(const bool *flags, i64 image, i64 image_stride, i64 boxes, i64 classes) {
    return mask{flags ? flags + image * image_stride : nullptr, (u32)boxes, (u32)classes};
}

/* One image's pairs of class and box, in the order that breaks ties. */
struct candidates {
    const f32 *scores;
    mask eligible;
    u32 boxes, classes, length;
    f32 minimum;

    /* 0, which is no score's key, for a pair that is no candidate. */
    METHOD u32 key_at(u32 index, u32 label) const {
        f32 score = scores[index * classes + label];
        return score > minimum && eligible.allows(index, label) ? key_of(score) : 0;
    }
    METHOD bool get(u32 pair, u32 &key) const {
        return (key = key_at(pair % boxes, pair / boxes)) != 0;
    }
};

DEVICE candidates candidates_of(const f32 *scores, const bool *eligible, f32 minimum,
                                const detect_shape &s, i64 image) {
    return candidates{scores + image * s.boxes * s.classes,
                      mask_of(eligible, image, s.eligible_strides[0], s.eligible_strides[1],
                              s.eligible_strides[2]),
                      (u32)s.boxes,
                      (u32)s.classes,
                      (u32)(s.boxes * s.classes),
                      minimum};
}

struct best_scores {
    const u32 *keys;
    u32 length;

    METHOD bool get(u32 index, u32 &key) const {
        return (key = keys[index]) != 0;
    }
};

/* LANES threads for each box. */
KERNEL(BLOCK)
find_best_scores(u32 *best, const f32 *scores, const bool *eligible, f32 minimum, detect_shape s) {
    enum { LANES = 8 };
    i64 row = start_item() / LANES, image = row, index = split_off(image, larger(s.boxes, (i64)1));
    bool exists = row < s.images * s.boxes;
    candidates all = candidates_of(scores, eligible, minimum, s, exists ? image : 0);
    u32 key = 0;
    _Pragma("unroll 4") for (u32 label = threadIdx.x % LANES; exists && label < all.classes;
                             label += LANES) {
        key = larger(key, all.key_at((u32)index, label));
    }
    UNROLL for (int step = LANES / 2; step; step /= 2) {
        key = larger(key, __shfl_xor_sync(WHOLE_WARP, key, step));
    }
    if (exists && threadIdx.x % LANES == 0) best[row] = key;
}

/* Sorts the candidates that reach a floor into the batch, and lowers `next` to just below it.
 * Gives none, and leaves `next` alone, if they are too many. */
DEVICE u32 shortlist(score_ranking &ranks, const candidates &all, best_scores best, item &next) {
    __shared__ u32 rows[2 * SHORTLISTED_BOXES], row_count;
    u32 floor = ranks.find_threshold(best, next, SHORTLISTED_BOXES, 2 * SHORTLISTED_BOXES).key;
    floor = larger(floor, 1u);
    __syncthreads();
    if (!threadIdx.x) row_count = ranks.count = 0;
    __syncthreads();
    for (u32 index = threadIdx.x; index < best.length; index += THREADS) {
        if (best.keys[index] < floor) continue;
        u32 place = atomicAdd(&row_count, 1u);
        if (place < 2 * SHORTLISTED_BOXES) rows[place] = index;
    }
    __syncthreads();
    if (row_count > 2 * SHORTLISTED_BOXES) return 0;
    u32 pairs = row_count * all.classes;
    for (u32 first = threadIdx.x; first < pairs; first += LOADS_IN_FLIGHT * THREADS) {
        item found[LOADS_IN_FLIGHT];
        UNROLL for (int n = 0; n < LOADS_IN_FLIGHT; n++) {
            u32 pair = smaller(first + n * THREADS, pairs - 1);
            u32 index = rows[pair / all.classes], label = pair % all.classes;
            found[n] = item{all.key_at(index, label), ~(label * all.boxes + index)};
        }
        UNROLL for (int n = 0; n < LOADS_IN_FLIGHT; n++) {
            if (first + n * THREADS >= pairs || found[n].key < floor) continue;
            u32 place = atomicAdd(&ranks.count, 1u);
            if (place < ROOM) ranks.batch[place] = found[n];
        }
    }
    __syncthreads();
    u32 size = ranks.count;
    if (size > ROOM) return 0;
    ranks.sort(size);
    next = item{floor - 1, ~0u};
    return size;
}

/* What is decided so far. It lives in shared memory, and only the first warp changes it. */
struct verdicts {
    u32 turns, kept, found;
    u32 suppressed, kept_of_class[WARP], rivals[WARP], classmates[WARP];
};

struct entrant {
    box shape;
    u32 index, label;
    f32 score;
    bool is_visible;
};

struct image_state {
    box *kept_boxes;
    u32 *kept_labels, *turns_of_class;
    i64 *indices, *labels;
    f32 *scores;
};

/* Lane l of every warp stands for entrant l. Warp w compares them with entrant w, and with every
 * 32nd kept box. */
DEVICE void compare(verdicts &v, const image_state &state, const entrant *entrants, f32 iou,
                    bool across_classes) {
    u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, classmates = 0;
    const box own = entrants[lane].shape;
    const u32 label = entrants[lane].label;
    bool is_suppressed = false;
    for (u32 k = warp; k < v.kept; k += WARP) {
        bool is_classmate = state.kept_labels[k] == label;
        box other = state.kept_boxes[k];
        classmates += is_classmate;
        is_suppressed |= (is_classmate || across_classes) && overlap(own, other) > iou;
    }
    if (classmates) atomicAdd(&v.kept_of_class[lane], classmates);
    bool is_classmate = lane < warp && entrants[warp].label == label;
    bool is_rival =
        lane < warp && (is_classmate || across_classes) && overlap(entrants[warp].shape, own) > iou;
    u32 suppressed = __ballot_sync(WHOLE_WARP, is_suppressed);
    u32 rivals = __ballot_sync(WHOLE_WARP, is_rival);
    u32 earlier_classmates = __ballot_sync(WHOLE_WARP, is_classmate);
    if (lane) return;
    if (suppressed) atomicOr(&v.suppressed, suppressed);
    v.rivals[warp] = rivals;
    v.classmates[warp] = earlier_classmates;
}

/* A verdict depends on earlier lanes only, so every round settles at least one more. */
DEVICE void judge(verdicts &v, const image_state &state, const entrant &own, u32 count,
                  const detect_shape &s) {
    u32 lane = threadIdx.x, earlier = (1u << lane) - 1;
    u32 rivals = v.rivals[lane], classmates = v.classmates[lane],
        kept_before = v.kept_of_class[lane];
    u32 place = v.kept, row = v.found, turns = v.turns, kept = 0;
    bool is_open = lane < count && !(v.suppressed >> lane & 1) && turns + lane < s.most_turns;
    if (s.most_turns_per_class) {
        is_open &= state.turns_of_class[own.label] + __popc(classmates) < s.most_turns_per_class;
    }
    for (u32 last = ~0u;; last = kept) {
        kept = __ballot_sync(WHOLE_WARP,
                             is_open && !(rivals & last) &&
                                 kept_before + __popc(classmates & last) < s.limit_per_class);
        if (kept == last) break;
    }
    bool is_kept = kept >> lane & 1;
    u32 shown = __ballot_sync(WHOLE_WARP, is_kept && own.is_visible);
    if (s.most_turns_per_class && lane < count) atomicAdd(&state.turns_of_class[own.label], 1u);
    v.kept_of_class[lane] = 0;
    if (!lane) {
        v.turns = turns + count;
        v.kept = place + __popc(kept);
        v.found = row + __popc(shown);
        v.suppressed = 0;
    }
    place += __popc(kept & earlier);
    row += __popc(shown & earlier);
    if (!is_kept) return;
    state.kept_boxes[place] = own.shape;
    state.kept_labels[place] = own.label;
    if (!own.is_visible || row >= s.limit) return;
    state.indices[row] = own.index;
    state.labels[row] = own.label;
    state.scores[row] = own.score;
}

DEVICE bool goes_on(const verdicts &v, const detect_shape &s) {
    return v.found < s.limit && v.kept < s.most_kept && v.turns < s.most_turns;
}

KERNEL(THREADS)
detect(i64 *indices, i64 *labels, f32 *kept_scores, i64 *counts, const f32 *corners,
       const f32 *scores, const bool *eligible, const bool *visible, const u32 *best,
       box *kept_boxes, u32 *kept_labels, u32 *turns_of_class, f32 minimum, f32 iou,
       detect_shape s) {
    enum { STAGED = THREADS / 2 };
    __shared__ score_ranking ranks;
    __shared__ entrant entrants[STAGED];
    __shared__ verdicts v;
    start_kernel();
    const i64 image = blockIdx.x, kept_room = s.most_kept + WARP;
    const candidates all = candidates_of(scores, eligible, minimum, s, image);
    const mask shows =
        mask_of(visible, image, s.visible_strides[0], s.visible_strides[1], s.visible_strides[2]);
    const image_state state = {kept_boxes + image * kept_room,     kept_labels + image * kept_room,
                               turns_of_class + image * s.classes, indices + image * s.limit,
                               labels + image * s.limit,           kept_scores + image * s.limit};
    corners += 4 * image * s.boxes * s.boxes_per_place;
    for (u32 label = threadIdx.x; label < all.classes; label += THREADS)
        state.turns_of_class[label] = 0;
    if (threadIdx.x < WARP) v.kept_of_class[threadIdx.x] = 0;
    if (!threadIdx.x) v.turns = v.kept = v.found = v.suppressed = 0;

    item next = ranks.everything();
    u32 size = shortlist(ranks, all, best_scores{best + image * s.boxes, all.boxes}, next);
    for (bool has_more = next.key != 0;; has_more = size >= ROOM / 2) {
        for (u32 first = 0; first < size && goes_on(v, s); first += WARP) {
            if (first % STAGED == 0 && threadIdx.x < STAGED) {
                u32 pair = ranks.batch[smaller(first + threadIdx.x, size - 1)].index();
                u32 index = pair % all.boxes, label = pair / all.boxes;
                i64 place = s.boxes_per_place > 1 ? (i64)index * all.classes + label : index;
                entrants[threadIdx.x] =
                    entrant{load_box(corners + 4 * place), index, label,
                            all.scores[index * all.classes + label], shows.allows(index, label)};
            }
            __syncthreads();
            const entrant *group = entrants + first % STAGED;
            compare(v, state, group, iou, s.across_classes);
            __syncthreads();
            if (threadIdx.x < WARP)
                judge(v, state, group[threadIdx.x], smaller(size - first, (u32)WARP), s);
            __syncthreads();
        }
        if (!has_more || !goes_on(v, s)) break;
        size = ranks.next_batch(all, next, ROOM / 2);
    }
    for (u32 row = v.found + threadIdx.x; row < s.limit; row += THREADS) {
        state.indices[row] = state.labels[row] = 0;
        state.scores[row] = 0;
    }
    if (!threadIdx.x) counts[image] = smaller((i64)v.found, s.limit);
}
