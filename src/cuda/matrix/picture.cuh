/* An operand of the steps before a stem convolution. See picture.h. */
#pragma once

struct picture_strides {
    i64 image, y, x, channel;
};

template <class T> struct picture_operand {
    const T *data;
    picture_strides strides;

    METHOD T at(int image, int y, int x, int channel) const {
        const T *start = data + image * strides.image;
        return start[y * (u32)strides.y + x * (u32)strides.x + channel * (u32)strides.channel];
    }
};
