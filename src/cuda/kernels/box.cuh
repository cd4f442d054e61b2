/* Boxes and their overlap. */
#pragma once

struct alignas(16) box {
    f32 top, left, bottom, right;

    /* Never fused with an addition, so that overlaps are the reference kernel's to the bit. */
    METHOD f32 area() const {
        return __fmul_rn(bottom - top, right - left);
    }
};

DEVICE f32 overlap(const box &a, const box &b) {
    f32 height = fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top);
    f32 width = fminf(a.right, b.right) - fmaxf(a.left, b.left);
    if (!(height > 0 && width > 0 && a.area() > 0 && b.area() > 0)) return 0;
    f32 common = __fmul_rn(height, width);
    return common / (a.area() + b.area() - common);
}

/* From any two opposite corners. */
template <class T> DEVICE box load_box(const T *corners) {
    f32 c[4];
    UNROLL for (int i = 0; i < 4; i++) c[i] = (f32)widen(corners[i]);
    return box{c[0] <= c[2] ? c[0] : c[2], c[1] <= c[3] ? c[1] : c[3], c[0] <= c[2] ? c[2] : c[0],
               c[1] <= c[3] ? c[3] : c[1]};
}
