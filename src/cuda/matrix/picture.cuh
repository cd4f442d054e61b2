/* An operand of the steps before a stem convolution. See picture.h. */
#pragma once

struct picture_strides {
    i64 image, y, x, channel;
};

template <class T> struct picture_operand {
    const T *data;
    picture_strides strides;

    METHOD T at(int image, int y, int x, int channel) const {
        /* A base that all threads share and 32 bits of offset make one instruction. */
        const char *plane =
            (const char *)(data + image * strides.image + channel * strides.channel);
        return *(const T *)(plane + (y * (u32)strides.y + x * (u32)strides.x) * (u32)sizeof(T));
    }
};
