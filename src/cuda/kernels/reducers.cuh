/* What kernels/reduce.cuh can compute. A reducer has a `state`: start() is that of nothing, of()
 * that of one element, join() that of two sets; finish() stores the `result` of `count` elements.
 */
#pragma once
#include "kernels/functions.cuh"
#include "kernels/plain.cuh"

/* kiln_reduction */
enum { SUM = 1, PRODUCT, MIN, MAX, MEAN };

template <class T> struct limits {
    typedef decltype(T() + i64()) total;
    DEVICE T highest() {
        return is_negative((T)-1) ? (T)(~0ull >> (65 - 8 * sizeof(T))) : (T)~0ull;
    }
    DEVICE T lowest() {
        return is_negative((T)-1) ? (T)(1ull << (8 * sizeof(T) - 1)) : (T)0;
    }
};

template <class T> struct float_limits {
    typedef T total;
    DEVICE T highest() {
        return infinity();
    }
    DEVICE T lowest() {
        return -infinity();
    }
};
template <> struct limits<f32> : float_limits<f32> {};
template <> struct limits<f64> : float_limits<f64> {};

template <class T, int KIND> struct fold {
    typedef limits<wide<T>> range;
    typedef typename range::total state;
    typedef T result;

    DEVICE state start() {
        return KIND == MIN ? range::highest() : KIND == MAX ? range::lowest() : KIND == PRODUCT;
    }
    DEVICE state of(T value, i64) {
        return widen(value);
    }
    DEVICE state join(state a, state b) {
        if (KIND == MIN) return fn_min(a, b);
        if (KIND == MAX) return fn_max(a, b);
        return KIND == PRODUCT ? fn_mul(a, b) : fn_add(a, b);
    }
    DEVICE void finish(result *out, i64, state total, i64 count) {
        *out = narrow<T>(KIND == MEAN ? fn_div(total, (state)count) : total);
    }
};

/* The position of the greatest or the smallest. NaN beats every number. */
template <class T, bool SMALLEST, bool LAST_OF_TIES> struct extreme {
    struct state {
        wide<T> value;
        i64 position;
    };
    typedef i64 result;

    DEVICE state start() {
        return state{wide<T>(), -1};
    }
    DEVICE state of(T value, i64 position) {
        return state{widen(value), position};
    }
    DEVICE bool beats(wide<T> a, wide<T> b) {
        return (SMALLEST ? a < b : a > b) || (a != a && b == b);
    }
    DEVICE state join(state a, state b) {
        if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
        if (beats(a.value, b.value)) return a;
        if (beats(b.value, a.value)) return b;
        return (a.position > b.position) == LAST_OF_TIES ? a : b;
    }
    DEVICE void finish(result *out, i64, state best, i64) {
        *out = larger<i64>(best.position, 0);
    }
};

/* The mean, and in the second plane the variance. Sums of squares would cancel. */
template <class T, bool ABOUT_ZERO> struct moments {
    typedef wide<T> result;
    struct state {
        result count, mean, squares;
    };

    DEVICE state start() {
        return state{0, 0, 0};
    }
    DEVICE state of(T element, i64) {
        result value = widen(element);
        return ABOUT_ZERO ? state{1, 0, value * value} : state{1, value, 0};
    }
    DEVICE state join(state a, state b) {
        result count = a.count + b.count, step = b.mean - a.mean;
        if (ABOUT_ZERO) return state{count, 0, a.squares + b.squares};
        result share = b.count / larger<result>(count, 1);
        return state{count, a.mean + step * share,
                     a.squares + b.squares + step * a.count * (step * share)};
    }
    DEVICE void finish(result *out, i64 plane, state all, i64 count) {
        out[0] = all.mean;
        out[plane] = all.squares / count;
    }
};

/* The greatest element, and in the second plane the sum of exp(element - greatest). */
template <class T> struct exponentials {
    typedef wide<T> result;
    struct state {
        result peak, sum;
    };

    DEVICE state start() {
        return state{-infinity(), 0};
    }
    DEVICE state of(T value, i64) {
        /* As in the definition, infinity makes the sum NaN. */
        return state{widen(value), widen(value) == infinity() ? 0 * widen(value) : 1};
    }
    DEVICE state join(state a, state b) {
        state high = a.peak > b.peak ? a : b, low = a.peak > b.peak ? b : a;
        result share = low.peak == -infinity() ? 0 : fn_exp(low.peak - high.peak);
        return state{high.peak, high.sum + low.sum * share};
    }
    DEVICE void finish(result *out, i64 plane, state all, i64) {
        out[0] = all.peak;
        out[plane] = all.sum;
    }
};
