/* Reading and writing runs of columns: of a product's result, and of what broadcasts to it. */
#pragma once

template <int BYTES> struct words_of { typedef pack<u32, BYTES / 4> type; };
template <> struct words_of<2> { typedef u16 type; };
template <> struct words_of<1> { typedef u8 type; };

/* Moves as words, which the compiler would not use for 16-bit elements. */
template <int WIDTH, class T> DEVICE pack<T, WIDTH> load_run(const T *from, bool is_inside = true) {
    typedef typename words_of<WIDTH * sizeof(T)>::type words;
    words loaded = {};
    if (is_inside) loaded = *(const words *)from;
    return bit_cast<pack<T, WIDTH>>(loaded);
}

template <int WIDTH, class T> DEVICE void store_run(T *to, const f32 (&values)[WIDTH]) {
    typedef typename words_of<WIDTH * sizeof(T)>::type words;
    pack<T, WIDTH> rounded;
    UNROLL for (int i = 0; i < WIDTH; i++) rounded.at[i] = narrow<T>(values[i]);
    *(words *)to = bit_cast<words>(rounded);
}

#if __CUDA_ARCH__ >= 800
template <int WIDTH, class = char[WIDTH / 2 ? 1 : -1]>
DEVICE void store_run(f16 *to, const f32 (&values)[WIDTH]) {
    pack<u32, WIDTH / 2> pairs;
    UNROLL for (int i = 0; i < WIDTH / 2; i++) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;"
            : "=r"(pairs.at[i])
            : "f"(values[2 * i + 1]), "f"(values[2 * i]));
    }
    *(pack<u32, WIDTH / 2> *)to = pairs;
}
#endif

DEVICE void prefetch_constant(const void *data) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(data));
#endif
}

/* The host's kiln_row_map: where a row starts in a tensor that broadcasts along some axes. */
struct row_map {
    struct {
        divider inner, extent;
        i64 stride;
    } runs[2];

    METHOD i64 offset(u32 row) const {
        return row / runs[0].inner % runs[0].extent * runs[0].stride +
               row / runs[1].inner % runs[1].extent * runs[1].stride;
    }
};

enum row_access { ONE_ROW, EVERY_ROW, MAPPED_ROWS };

template <int WIDTH, row_access ACCESS, bool HAS_COLUMNS, class T>
DEVICE pack<T, WIDTH> load_operand(const T *data, const row_map &map, u32 row, u32 column) {
    if (ACCESS == EVERY_ROW) data += row * map.runs[0].stride;
    if (ACCESS == MAPPED_ROWS) data += map.offset(row);
    pack<T, WIDTH> values;
    if (HAS_COLUMNS) {
        values = load_run<WIDTH>(data + column);
    } else {
        UNROLL for (int i = 0; i < WIDTH; i++) values.at[i] = *data;
    }
    return values;
}

/* Stands for the bias of a node that has none. */
struct no_bias {};

template <int WIDTH, class T> DEVICE void add_bias(const T *bias, u32 column, f32 (&sums)[WIDTH]) {
    const pack<T, WIDTH> values = load_run<WIDTH>(bias + column);
    UNROLL for (int i = 0; i < WIDTH; i++) sums[i] += widen(values.at[i]);
}

template <int WIDTH> DEVICE void add_bias(const no_bias *, u32, f32 (&)[WIDTH]) {
}
