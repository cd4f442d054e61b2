/* Copies up to eight parts into their columns of the result. Needs UNIT_BYTES; sizes are units. */
#include "kernels/plain.cuh"

typedef words<UNIT_BYTES>::type unit;
typedef const unit *source;
enum { PARTS = 8 };

struct concat_part {
    i64 first_block, width, pitch, column;
};

struct concat_parts {
    concat_part at[PARTS];
};

KERNEL(BLOCK)
concat(concat_parts parts, i64 rows, i64 pitch, unit *y, source x0, source x1, source x2, source x3,
       source x4, source x5, source x6, source x7) {
    i64 row = start_item();
    const source sources[PARTS] = {x0, x1, x2, x3, x4, x5, x6, x7};
    concat_part part = parts.at[0];
    source x = x0;
    UNROLL for (int i = 1; i < PARTS; i++) {
        if (blockIdx.x < parts.at[i].first_block) continue;
        part = parts.at[i];
        x = sources[i];
    }
    row -= part.first_block * BLOCK;
    i64 column = split_off(row, part.width);
    if (row < rows) y[row * pitch + part.column + column] = x[row * part.pitch + column];
}
