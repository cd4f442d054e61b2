/* The host's kiln_cuda_space. Needs `index_t`: i32 or i64. */
#pragma once
#include "kernels/plain.cuh"

template <class Index> struct axis_size;

template <> struct axis_size<i32> {
    divider size;
    /* Returns the coordinate along this axis, and leaves the position among the axes before it. */
    METHOD i32 split(i32 &position) const {
        i32 whole = position;
        position = (u32)whole / size;
        return whole - position * size.divisor;
    }
};

template <> struct axis_size<i64> {
    i64 size;
    METHOD i64 split(i64 &position) const {
        return split_off(position, size);
    }
};

template <int RANK, int OPERANDS> struct space {
    index_t count;
    axis_size<index_t> axes[RANK];
    index_t strides[OPERANDS][RANK];

    METHOD void coordinates(index_t position, index_t (&out)[RANK]) const {
        UNROLL for (int axis = RANK - 1; axis > 0; axis--) out[axis] = axes[axis].split(position);
        out[0] = position;
    }

    METHOD void locate(index_t position, index_t (&offsets)[OPERANDS]) const {
        index_t at[RANK];
        coordinates(position, at);
        UNROLL for (int k = 0; k < OPERANDS; k++) {
            offsets[k] = 0;
            UNROLL for (int axis = 0; axis < RANK; axis++) offsets[k] +=
                at[axis] * strides[k][axis];
        }
    }

    METHOD index_t last_stride(int operand) const {
        return strides[operand][RANK - 1];
    }
};

/* The ways to read N neighbours along a space's last axis, whose stride is that of all N. */
template <int N, class T> DEVICE pack<T, N> load_dense(const T *first, index_t) {
    return load<N>(first);
}

template <int N, class T> DEVICE pack<T, N> load_repeated(const T *first, index_t) {
    pack<T, N> values;
    T value = *first;
    UNROLL for (int i = 0; i < N; i++) values.at[i] = value;
    return values;
}

template <int N, class T> DEVICE pack<T, N> load_strided(const T *first, index_t stride) {
    pack<T, N> values;
    UNROLL for (int i = 0; i < N; i++) values.at[i] = first[i * (stride / N)];
    return values;
}
