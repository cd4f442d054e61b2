/* Needs T, Y, SPATIAL_RANK, POOLING and WIDTH. With FIXED_KERNEL, the window's sizes, all of a
 * thread's loads are in flight together. */
#include "kernels/reducers.cuh"
#include "kernels/space.cuh"
#include "kernels/window.cuh"

/* kiln_pool_kind, and then ArgMaxPool. */
enum { GREATEST, AVERAGE, AVERAGE_PADDED, GREATEST_POSITION };
enum { IS_AVERAGE = POOLING == AVERAGE || POOLING == AVERAGE_PADDED };
typedef fold<T, IS_AVERAGE ? SUM : MAX> reducer;

DEVICE index_t kernel_size(const window &axes, int axis) {
#ifdef FIXED_KERNEL
    const int sizes[] = {FIXED_KERNEL};
    return sizes[axis];
#else
    return (index_t)axes.at[axis].kernel;
#endif
}

struct pool_cell {
    index_t pixel = 0;
    bool is_inside = true, is_in_padding = true;

    METHOD pool_cell(const window &axes, const index_t *result_at, index_t tap) {
        index_t pixels = 1;
        UNROLL for (int i = SPATIAL_RANK - 1; i >= 0; i--) {
            const window_axis &axis = axes.at[i];
            index_t size = (index_t)axis.source_size;
            index_t cell = result_at[i] * (index_t)axis.stride - (index_t)axis.front +
                           tap % kernel_size(axes, i) * (index_t)axis.dilation;
            tap /= kernel_size(axes, i);
            is_inside &= cell >= 0 && cell < size;
            is_in_padding &= cell < size + (index_t)axis.back;
            pixel += is_inside ? cell * pixels : 0;
            pixels *= size;
        }
    }
};

KERNEL(BLOCK) pool(space<SPATIAL_RANK + 2, 1> results, Y *y, const T *x, window axes, i64 pitch) {
    index_t item = (index_t)start_item(), at[SPATIAL_RANK + 2], offset[1], taps = 1, pixels = 1;
    if (item >= results.count) return;
    results.coordinates(item, at);
    results.locate(item, offset);
    UNROLL for (int i = 0; i < SPATIAL_RANK; i++) {
        taps *= kernel_size(axes, i);
        pixels *= (index_t)axes.at[i].source_size;
    }
    x += at[0] * pixels * (index_t)pitch + at[SPATIAL_RANK + 1] * WIDTH;

    reducer::state states[WIDTH];
    index_t positions[WIDTH], counted = 0;
    pack<T, WIDTH> nothing;
    UNROLL for (int i = 0; i < WIDTH; i++) {
        nothing.at[i] = narrow<T>(states[i] = reducer::start());
        positions[i] = -1;
    }
#ifdef FIXED_KERNEL
    UNROLL
#endif
    for (index_t tap = 0; tap < taps; tap++) {
        pool_cell cell(axes, at + 1, tap);
        counted += POOLING == AVERAGE_PADDED ? cell.is_in_padding : cell.is_inside;
        pack<T, WIDTH> values =
            cell.is_inside ? load<WIDTH>(x + cell.pixel * (index_t)pitch) : nothing;
        UNROLL for (int i = 0; i < WIDTH; i++) {
            reducer::state value = widen(values.at[i]);
            bool beats = value > states[i] || (value != value && states[i] == states[i]);
            if (cell.is_inside && (beats || positions[i] < 0)) positions[i] = cell.pixel;
            states[i] = reducer::join(states[i], value);
        }
    }
    pack<Y, WIDTH> result;
    UNROLL for (int i = 0; i < WIDTH; i++) {
        if (IS_AVERAGE) states[i] = fn_div(states[i], (reducer::state)larger<index_t>(counted, 1));
        result.at[i] = POOLING == GREATEST_POSITION ? narrow<Y>(larger<index_t>(positions[i], 0))
                                                    : narrow<Y>(states[i]);
    }
    store(y + offset[0], result);
}
