/* Constants and weights as matrices. */
#include "import/network/borrowed.h"

#include <string.h>

#include "ir/constant.h"

enum { MOST_LOANS_PER_ELEMENT = 8, WIDEST_ELEMENT = 4, NARROWEST_ELEMENT = 2 };

/* FNV-1a over float32 words. Engine files hold it, so it never changes. */
static uint64_t key_of(const kiln_lender *lender) {
    uint64_t key = (uint64_t)lender->columns;
    for (int64_t i = 0; i < lender->rows * lender->columns; i++) {
        float value = (float)kiln_load_float(lender->dtype, lender->data, i);
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        key = (key ^ bits) * 0x100000001b3;
    }
    return key;
}

static kiln_error *add_lenders(const kiln_value *constant, kiln_arena *arena, kiln_lenders *out) {
    kiln_view view = kiln_constant_view(constant);
    int64_t count = kiln_shape_count(&view.shape);
    if (!kiln_is_float(view.dtype) || view.shape.rank < 2 || !count) return NULL;
    if (constant->packing != KILN_PACKING_PLAIN) {
        view.data = kiln_arena_array(arena, kiln_view_size(&view), 1);
        if (!view.data) return kiln_out_of_memory();
        kiln_unpack(constant->packing, constant->weight->data, &view);
    }
    out->allowance += MOST_LOANS_PER_ELEMENT * count;
    /* Three axes are a one-dimensional convolution's, or a recurrent layer's stack of matrices. */
    for (int row_axes = 1; row_axes <= (view.shape.rank == 3 ? 2 : 1); row_axes++) {
        int64_t rows = kiln_shape_product(&view.shape, 0, row_axes);
        kiln_lender lender = {0, view.dtype, rows, count / rows, view.data};
        lender.key = key_of(&lender);
        KILN_TRY_PUSH(arena, &out->all, lender);
    }
    return NULL;
}

kiln_error *kiln_list_lenders(const kiln_graph *graph, kiln_arena *arena, kiln_lenders *out) {
    *out = (kiln_lenders){0};
    for (size_t size = WIDEST_ELEMENT; size >= NARROWEST_ELEMENT; size /= 2) {
        for (const kiln_weight *weight = graph->weights; weight; weight = weight->next) {
            for (const kiln_value *value = weight->values; value; value = value->next_view) {
                if (!value->use_count || kiln_dtype_size(value->type.dtype) != size) continue;
                KILN_TRY(add_lenders(value, arena, out));
            }
        }
    }
    return NULL;
}

double kiln_lent_element(const kiln_lender *lender, int64_t row, int64_t split, int64_t column) {
    if (split > 1) column = column % split * (lender->columns / split) + column / split;
    return kiln_load_float(lender->dtype, lender->data, row * lender->columns + column);
}

static void move_row(const kiln_borrower *b, int64_t row, char *values, bool is_setting) {
    const kiln_shape *shape = &b->view.shape;
    size_t run = (size_t)kiln_shape_product(shape, b->end_axis, shape->rank) *
                 kiln_dtype_size(b->view.dtype);
    size_t stride = run * (size_t)kiln_borrower_rows(b);
    size_t run_count = (size_t)kiln_shape_product(shape, 0, b->first_axis);
    for (size_t i = 0; i < run_count; i++, values += run) {
        char *in_weight = (char *)b->view.data + i * stride + (size_t)row * run;
        memcpy(is_setting ? in_weight : values, is_setting ? values : in_weight, run);
    }
}

void kiln_borrower_get_row(const kiln_borrower *b, int64_t row, void *out_values) {
    move_row(b, row, out_values, false);
}

void kiln_borrower_set_row(const kiln_borrower *b, int64_t row, void *values) {
    move_row(b, row, values, true);
}
