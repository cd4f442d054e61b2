/* Sums the taps that the host has listed for each cell of each resized axis. Needs T, RESULT,
 * AXES, WIDTH, IS_NEAREST, HAS_TWO_TAPS and resize_space, whose operands are the result, the source
 * along the axes that are not resized, and each resized axis's taps. */
#include "kernels/space.cuh"

typedef decltype(widen(T()) * 1.0f) R;

/* The three colours of a pixel share their taps, but make no vector. */
enum { PIECE = WIDTH == 3 ? 1 : WIDTH };

struct alignas(16) tap {
    i64 offset;
    R weight;
};

struct tap_tables {
    struct {
        i64 first, taps_per_cell;
    } at[AXES ? AXES : 1];
};

struct resizer {
    const T *x;
    const tap *taps[AXES ? AXES : 1];
    index_t counts[AXES ? AXES : 1];
    R sums[WIDTH];
};

template <int AXIS> struct tap_loop {
    DEVICE void run(resizer &r, index_t offset, R weight) {
        if (HAS_TWO_TAPS) {
            UNROLL for (int i = 0; i < 2; i++) follow(r, r.taps[AXIS][i], offset, weight);
            return;
        }
        _Pragma("unroll 1") for (index_t i = 0; i < r.counts[AXIS]; i++) {
            tap next = r.taps[AXIS][i];
            if (next.weight != 0) follow(r, next, offset, weight);
        }
    }
    DEVICE void follow(resizer &r, tap next, index_t offset, R weight) {
        tap_loop<AXIS + 1>::run(r, offset + (index_t)next.offset, weight * next.weight);
    }
};

/* A cell of weight 0 does not count, even if it is infinite. */
template <> struct tap_loop<AXES> {
    DEVICE void run(resizer &r, index_t offset, R weight) {
        UNROLL for (int first = 0; first < WIDTH; first += PIECE) {
            pack<T, PIECE> values = load<PIECE>(r.x + offset + first);
            UNROLL for (int i = 0; i < PIECE; i++) {
                if (weight != 0) r.sums[first + i] += weight * widen(values.at[i]);
            }
        }
    }
};

KERNEL(BLOCK)
resize(resize_space s, RESULT *y, const T *x, const tap *taps, tap_tables tables, f32 extrapolation,
       f32 gain, f32 offset) {
    index_t position = (index_t)start_item(), at[2 + AXES], nearest = 0;
    if (position >= s.count) return;
    s.locate(position, at);
    resizer r = {x + at[1]};
    bool is_inside = true;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        r.taps[axis] = taps + tables.at[axis].first + at[2 + axis];
        r.counts[axis] = (index_t)tables.at[axis].taps_per_cell;
        is_inside &= r.taps[axis]->offset >= 0;
        nearest += (index_t)r.taps[axis]->offset;
    }
    if (is_inside && !IS_NEAREST) tap_loop<0>::run(r, 0, 1);
    UNROLL for (int first = 0; first < WIDTH; first += PIECE) {
        pack<RESULT, PIECE> result;
        if (is_inside && IS_NEAREST) {
            result = load<PIECE>((const RESULT *)r.x + nearest + first); /* RESULT is T. */
        } else {
            UNROLL for (int i = 0; i < PIECE; i++) {
                R value = r.sums[first + i] * gain + offset;
                result.at[i] = narrow<RESULT>(is_inside ? value : (R)extrapolation);
            }
        }
        store(y + at[0] + first, result);
    }
}
