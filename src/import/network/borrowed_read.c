/* Giving a network back the weights that it borrows. */
#include <string.h>

#include "base/serial.h"
#include "import/network/borrowed.h"

typedef struct restorer {
    kiln_bytes in;
    kiln_lenders lenders;
    kiln_borrower weight;
    const kiln_lender *lender; /* With `lent_row`, what a row borrows unless it jumps. */
    int64_t lent_row;
} restorer;

static kiln_error *damaged(void) {
    return kiln_errorf(KILN_INVALID_ENGINE,
                       "the engine's weights do not fit its copy of its model; build it again");
}

static bool read_number(restorer *r, int64_t least, int64_t most, int64_t *out) {
    uint64_t number;
    if (!kiln_read_varint(&r->in, &number) || number > INT64_MAX) return false;
    *out = (int64_t)number;
    return *out >= least && *out <= most;
}

static bool read_layout(restorer *r) {
    kiln_borrower *b = &r->weight;
    int64_t dtype, rank, first, end;
    if (!read_number(r, 0, UINT8_MAX, &dtype) || !kiln_is_float((kiln_dtype)dtype) ||
        !read_number(r, 1, KILN_MAX_RANK, &rank)) {
        return false;
    }
    b->view = (kiln_view){(kiln_dtype)dtype, {(int)rank}};
    for (int axis = 0; axis < rank; axis++) {
        if (!read_number(r, 1, KILN_MAX_ELEMENTS, &b->view.shape.dims[axis])) return false;
    }
    if (!kiln_shape_is_valid(&b->view.shape) || !read_number(r, 0, rank - 1, &first) ||
        !read_number(r, first + 1, rank, &end) || !read_number(r, 1, INT64_MAX, &b->split)) {
        return false;
    }
    b->first_axis = (int)first;
    b->end_axis = (int)end;
    r->lenders.allowance -= kiln_shape_count(&b->view.shape);
    return r->lenders.allowance >= 0 && kiln_borrower_columns(b) % b->split == 0;
}

static bool read_jump(restorer *r, int64_t columns) {
    uint64_t key;
    if (!kiln_read_varint(&r->in, &key)) return false;
    for (size_t i = 0; i < r->lenders.all.count; i++) {
        r->lender = &r->lenders.all.at[i];
        if (r->lender->key != key || r->lender->columns != columns) continue;
        return read_number(r, 0, r->lender->rows - 1, &r->lent_row);
    }
    return false;
}

static bool read_bytes(restorer *r, void *out, size_t size) {
    kiln_bytes bytes;
    if (!kiln_read_span(&r->in, size, &bytes)) return false;
    memcpy(out, bytes.data, size);
    return true;
}

static bool read_row(restorer *r, void *out) {
    kiln_dtype dtype = r->weight.view.dtype;
    int64_t flags, columns = kiln_borrower_columns(&r->weight);
    size_t size = (size_t)columns * kiln_dtype_size(dtype);
    if (!read_number(r, 0, 2 * KILN_ROW_IS_SCALED - 1, &flags)) return false;
    if (flags == KILN_ROW_IS_ZERO) return memset(out, 0, size) != NULL;
    if (!(flags & KILN_ROW_IS_BORROWED)) return read_bytes(r, out, size);
    float scale = 1;
    if ((flags & KILN_ROW_JUMPS && !read_jump(r, columns)) || !r->lender ||
        r->lent_row >= r->lender->rows ||
        (flags & KILN_ROW_IS_SCALED && !read_bytes(r, &scale, sizeof scale))) {
        return false;
    }
    for (int64_t column = 0; column < columns; column++) {
        double lent = kiln_lent_element(r->lender, r->lent_row, r->weight.split, column);
        kiln_store_float(dtype, out, column, scale * lent);
    }
    return true;
}

static kiln_error *restore(restorer *r, kiln_network *network, kiln_arena *scratch) {
    kiln_bytes name;
    if (!kiln_read_bytes(&r->in, &name) || !read_layout(r)) return damaged();
    kiln_view *view = &r->weight.view;
    int64_t rows = kiln_borrower_rows(&r->weight);
    view->data = kiln_arena_array(scratch, kiln_view_size(view), 1);
    void *values = kiln_arena_array(scratch, kiln_view_size(view) / (size_t)rows, 1);
    kiln_tensor tensor = {.name = kiln_arena_string(scratch, (const char *)name.data, name.size),
                          .dtype = view->dtype,
                          .rank = view->shape.rank,
                          .shape = view->shape.dims,
                          .data = view->data};
    if (!view->data || !values || !tensor.name) return kiln_out_of_memory();
    r->lender = NULL;
    for (int64_t row = 0; row < rows; row++, r->lent_row++) {
        if (!read_row(r, values)) return damaged();
        kiln_borrower_set_row(&r->weight, row, values);
    }
    return kiln_network_set_weights(network, &tensor);
}

kiln_error *kiln_network_restore_weights(kiln_network *network, const kiln_graph *graph,
                                         kiln_bytes records) {
    kiln_arena arena = {0};
    restorer r = {records};
    kiln_error *error = kiln_list_lenders(graph, &arena, &r.lenders);
    while (!error && r.in.size) {
        kiln_arena scratch = {0};
        error = restore(&r, network, &scratch);
        kiln_arena_free(&scratch);
    }
    kiln_arena_free(&arena);
    return error;
}
