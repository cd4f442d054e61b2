/* Copies from global to shared memory: asynchronous from sm_80 on, else through registers. */
#pragma once

template <class To, class From> struct copier {
    template <int WIDTH> DEVICE void copy(To *to, const From *from, bool is_inside) {
        pack<From, WIDTH> values = {};
        if (is_inside) values = *(const pack<From, WIDTH> *)from;
        UNROLL for (int i = 0; i < WIDTH; i++) to[i] = narrow<To>(widen(values.at[i]));
    }
};

template <class T> struct copier<T, T> {
    template <int WIDTH> DEVICE void copy(T *to, const T *from, bool is_inside) {
#if __CUDA_ARCH__ >= 800
        constexpr int BYTES = WIDTH * sizeof(T);
        const u32 address = (u32)__cvta_generic_to_shared(to);
        if constexpr (BYTES == 16) {
#if __CUDACC_VER_MAJOR__ >= 12
            asm volatile("{.reg .pred skips; setp.eq.u32 skips, %2, 0;"
                         "cp.async.cg.shared.global [%0], [%1], 16, skips;}" ::"r"(address),
                         "l"(from), "r"((u32)is_inside));
#else
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                         "r"(is_inside ? 16 : 0));
#endif
            return;
        } else if constexpr (BYTES >= 4) {
            asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                         "n"(BYTES), "r"(is_inside ? BYTES : 0));
            return;
        }
#endif
        pack<T, WIDTH> values = {};
        if (is_inside) values = *(const pack<T, WIDTH> *)from;
        *(pack<T, WIDTH> *)to = values;
    }
};

/* Copies WIDTH elements, or writes zeroes without reading `from`. */
template <int WIDTH, class To, class From>
DEVICE void start_copy(To *to, const From *from, bool is_inside) {
    copier<To, From>::template copy<WIDTH>(to, from, is_inside);
}

DEVICE void close_copy_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits for all of this thread's groups but the last PENDING. */
template <int PENDING> DEVICE void await_copy_groups() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}
