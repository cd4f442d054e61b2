/* The packings of weights. */
#include "ir/weight.h"

#include <string.h>

#include "base/integer.h"

enum { PANEL = 16 };

static size_t row_count(const kiln_shape *shape) {
    return shape->rank ? (size_t)shape->dims[0] : 1;
}

static size_t column_count(const kiln_shape *shape) {
    return (size_t)kiln_shape_product(shape, 1, shape->rank);
}

size_t kiln_packed_size(kiln_packing packing, kiln_dtype dtype, const kiln_shape *shape) {
    size_t rows = kiln_round_up(row_count(shape), packing == KILN_PACKING_PLAIN ? 1 : PANEL);
    size_t columns = kiln_round_up(
        column_count(shape), packing == KILN_PACKING_WORDS16 ? (size_t)kiln_word_length(dtype) : 1);
    return rows * columns * kiln_dtype_size(dtype);
}

/* Always inlined with a constant `size`, so that each copy is one move. */
static inline __attribute__((always_inline)) void
move_panels(char *plain, char *packed, size_t rows, size_t columns, size_t size, bool is_packing) {
    for (size_t first = 0; first < rows; first += PANEL) {
        size_t height = rows - first < PANEL ? rows - first : PANEL;
        char *panel = packed + first * columns * size;
        if (is_packing && height < PANEL) memset(panel, 0, PANEL * columns * size);
        for (size_t column = 0; column < columns; column++) {
            for (size_t row = 0; row < height; row++) {
                char *in_rows = plain + ((first + row) * columns + column) * size;
                char *in_panel = panel + (column * PANEL + row) * size;
                memcpy(is_packing ? in_panel : in_rows, is_packing ? in_rows : in_panel, size);
            }
        }
    }
}

static void move_words(char *plain, char *packed, size_t rows, size_t row_bytes, size_t word_bytes,
                       bool is_packing) {
    size_t panel_bytes = PANEL * kiln_round_up(row_bytes, word_bytes);
    if (is_packing) memset(packed, 0, kiln_round_up(rows, PANEL) / PANEL * panel_bytes);
    for (size_t row = 0; row < rows; row++, plain += row_bytes) {
        char *word = packed + row / PANEL * panel_bytes + row % PANEL * word_bytes;
        for (size_t at = 0; at < row_bytes; at += word_bytes, word += PANEL * word_bytes) {
            memcpy(is_packing ? word : plain + at, is_packing ? plain + at : word,
                   row_bytes - at < word_bytes ? row_bytes - at : word_bytes);
        }
    }
}

static void convert(kiln_packing packing, const kiln_view *plain, void *packed, bool is_packing) {
    size_t rows = row_count(&plain->shape), columns = column_count(&plain->shape);
    if (!rows || !columns) return;
    if (packing == KILN_PACKING_PLAIN) {
        memcpy(is_packing ? packed : plain->data, is_packing ? plain->data : packed,
               kiln_view_size(plain));
        return;
    }
    size_t size = kiln_dtype_size(plain->dtype);
    if (packing == KILN_PACKING_WORDS16) {
        move_words(plain->data, packed, rows, columns * size,
                   (size_t)kiln_word_length(plain->dtype) * size, is_packing);
        return;
    }
    switch (size) {
    case 1: move_panels(plain->data, packed, rows, columns, 1, is_packing); break;
    case 2: move_panels(plain->data, packed, rows, columns, 2, is_packing); break;
    case 4: move_panels(plain->data, packed, rows, columns, 4, is_packing); break;
    default: move_panels(plain->data, packed, rows, columns, 8, is_packing);
    }
}

void kiln_pack(kiln_packing packing, const kiln_view *plain, void *out) {
    convert(packing, plain, out, true);
}

void kiln_unpack(kiln_packing packing, const void *packed, const kiln_view *out_plain) {
    convert(packing, out_plain, (void *)packed, false);
}
