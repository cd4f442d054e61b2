/* The output pixels of a transposed convolution: see cells.h. Unless SPREADS, a cell is one pixel.
 */
#pragma once

struct cell_map {
    divider pixels, width, line_length;
    u32 height, first_late_y, first_late_x;
};

/* The pixel of each cell that a tile computes. */
struct cell_pixel {
    u32 index, y, x;

    /* Takes it out of the tile's number, so that tiles with the same input run together. */
    METHOD cell_pixel(const cell_map &cells, u32 &tile) : index(0), y(0), x(0) {
        if (!SPREADS) return;
        index = tile % cells.pixels, y = index / cells.width, x = index % cells.width;
        tile = tile / cells.pixels;
    }
    /* The windows of a cell's last pixels start one input later. */
    METHOD int delay_y(const cell_map &cells) const {
        return SPREADS && y >= cells.first_late_y;
    }
    METHOD int delay_x(const cell_map &cells) const {
        return SPREADS && x >= cells.first_late_x;
    }
    /* Counts the lines of cells in the result. */
    METHOD u32 cell_line(const cell_map &cells, u32 row) const {
        if (!SPREADS) return row;
        return (row / cells.line_length * cells.height + y) * cells.line_length.divisor +
               row % cells.line_length;
    }
    METHOD u32 output_row(const cell_map &cells, u32 row) const {
        return SPREADS ? cell_line(cells, row) * cells.width.divisor + x : row;
    }
};
