/* Finding a network's weights among a graph's constants. */
#include <math.h>
#include <string.h>

#include "base/serial.h"
#include "import/network/borrowed.h"
#include "import/onnx/tensor.h"
#include "ir/constant.h"

/* A search reads every lender, so a weight that keeps missing soon stops searching. */
enum { LEAST_ELEMENTS = 256, PROBED_ROWS = 3, MOST_MISSES = 16, LEAST_COLUMNS = 8, ANY_SPLIT = 0 };

typedef struct place {
    const kiln_lender *lender; /* NULL if there is none. */
    int64_t row;
} place;

typedef struct finder {
    kiln_arena arena;
    kiln_lenders lenders;
    float *
        *ends; /* For each lender, the first and last element of each row: no split moves them. */
    kiln_borrower weight;
    void *row; /* The one that is looked for. */
    int64_t columns, largest_at;
    double largest;
} finder;

static double element(const finder *f, int64_t column) {
    return kiln_load_float(f->weight.view.dtype, f->row, column);
}

static void take_row(finder *f, int64_t row) {
    kiln_borrower_get_row(&f->weight, row, f->row);
    f->columns = kiln_borrower_columns(&f->weight);
    f->largest = 0;
    for (int64_t column = 0; column < f->columns; column++) {
        double magnitude = fabs(element(f, column));
        if (magnitude <= f->largest || isnan(f->largest)) continue;
        f->largest = magnitude;
        f->largest_at = column;
    }
}

/* Two roundings to the lender's type: an element's, and that of the element that gives the scale.
 */
static double relative_slack(kiln_dtype dtype) {
    static const double arithmetic = 0x1p-21;
    return (dtype == KILN_F16 ? 0x1.01p-10 : dtype == KILN_BF16 ? 0x1.01p-7 : 0) + arithmetic;
}

/* The step between the type's subnormal numbers. Only float16's are met in practice. */
static double absolute_slack(kiln_dtype dtype) {
    return dtype == KILN_F16 ? 0x1p-24 : 0;
}

static bool is_multiple(const finder *f, place p, int64_t split) {
    double scale =
        element(f, f->largest_at) / kiln_lent_element(p.lender, p.row, split, f->largest_at);
    double relative = relative_slack(p.lender->dtype);
    double absolute = fabs(scale) * absolute_slack(p.lender->dtype);
    if (!isnormal((float)scale) || absolute > relative * f->largest / 4) return false;
    for (int64_t column = 0; column < f->columns; column++) {
        double wanted = element(f, column);
        double error = fabs(wanted - scale * kiln_lent_element(p.lender, p.row, split, column));
        if (!(error <= relative * fabs(wanted) + absolute)) return false;
    }
    return true;
}

/* Exactly 1 for a row that was only rounded; else by least squares. */
static float scale_of(const finder *f, place p) {
    double products = 0, squares = 0;
    bool is_only_rounded = true;
    for (int64_t column = 0; column < f->columns; column++) {
        double lent = kiln_lent_element(p.lender, p.row, f->weight.split, column), rounded;
        products += lent * element(f, column);
        squares += lent * lent;
        if (!is_only_rounded) continue;
        kiln_store_float(p.lender->dtype, &rounded, 0, element(f, column));
        is_only_rounded = kiln_load_float(p.lender->dtype, &rounded, 0) == lent;
    }
    return is_only_rounded ? 1 : (float)(products / squares);
}

/* Sets the weight's split if it was open. */
static bool matches(finder *f, place p) {
    if (f->weight.split != ANY_SPLIT) return is_multiple(f, p, f->weight.split);
    for (int64_t low = 1; low * low <= f->columns && !f->weight.split; low++) {
        if (f->columns % low) continue;
        if (is_multiple(f, p, f->columns / low)) f->weight.split = f->columns / low;
        if (is_multiple(f, p, low)) f->weight.split = low;
    }
    return f->weight.split != ANY_SPLIT;
}

static place search(finder *f) {
    double first = element(f, 0), last = element(f, f->columns - 1);
    for (size_t i = 0; i < f->lenders.all.count; i++) {
        const kiln_lender *lender = &f->lenders.all.at[i];
        if (lender->columns != f->columns) continue;
        double relative = 2 * relative_slack(lender->dtype);
        double absolute = absolute_slack(lender->dtype) * (fabs(first) + fabs(last));
        for (int64_t row = 0; row < lender->rows; row++) {
            double one = first * f->ends[i][2 * row + 1], other = last * f->ends[i][2 * row];
            if (fabs(one - other) > relative * fabs(one) + absolute) continue;
            if (matches(f, (place){lender, row})) return (place){lender, row};
        }
    }
    return (place){0};
}

static bool finds_some_row(finder *f) {
    int64_t rows = kiln_borrower_rows(&f->weight);
    if (kiln_borrower_columns(&f->weight) < LEAST_COLUMNS) return false;
    for (int64_t probe = 0, row = 0; probe < PROBED_ROWS && row < rows; probe++) {
        do take_row(f, row++);
        while (f->largest == 0 && row < rows);
        if (f->largest > 0 && search(f).lender) return true;
        row += rows / PROBED_ROWS;
    }
    return false;
}

static bool find_layout(finder *f) {
    kiln_borrower *b = &f->weight;
    b->split = ANY_SPLIT;
    for (b->first_axis = 0; b->first_axis < b->view.shape.rank; b->first_axis++) {
        for (b->end_axis = b->first_axis + 1; b->end_axis <= b->view.shape.rank; b->end_axis++) {
            if (finds_some_row(f)) return true;
        }
    }
    return false;
}

static void write_loan(const finder *f, place p, bool jumps, kiln_text *out) {
    float scale = scale_of(f, p);
    kiln_write_varint(out, KILN_ROW_IS_BORROWED | (jumps ? KILN_ROW_JUMPS : 0) |
                               (scale != 1 ? KILN_ROW_IS_SCALED : 0));
    if (jumps) {
        kiln_write_varint(out, p.lender->key);
        kiln_write_varint(out, (uint64_t)p.row);
    }
    if (scale != 1) kiln_text_append(out, &scale, sizeof scale);
}

static void write_rows(finder *f, kiln_text *out) {
    place expected = {0};
    int misses = 0;
    for (int64_t row = 0; row < kiln_borrower_rows(&f->weight); row++, expected.row++) {
        take_row(f, row);
        if (f->largest == 0) {
            kiln_write_varint(out, KILN_ROW_IS_ZERO);
            continue;
        }
        bool follows =
            expected.lender && expected.row < expected.lender->rows && matches(f, expected);
        place found = follows ? expected : misses < MOST_MISSES ? search(f) : (place){0};
        if (found.lender) {
            write_loan(f, found, !follows, out);
            expected = found;
        } else {
            misses++;
            kiln_write_varint(out, 0);
            kiln_text_append(out, f->row,
                             (size_t)f->columns * kiln_dtype_size(f->weight.view.dtype));
        }
    }
}

static void write_weight(finder *f, const char *name, kiln_text *out) {
    const kiln_borrower *b = &f->weight;
    kiln_write_string(out, name);
    kiln_write_varint(out, b->view.dtype);
    kiln_write_varint(out, (uint64_t)b->view.shape.rank);
    for (int i = 0; i < b->view.shape.rank; i++) {
        kiln_write_varint(out, (uint64_t)b->view.shape.dims[i]);
    }
    kiln_write_varint(out, (uint64_t)b->first_axis);
    kiln_write_varint(out, (uint64_t)b->end_axis);
    kiln_write_varint(out, (uint64_t)b->split);
    write_rows(f, out);
}

static kiln_error *borrow(finder *f, kiln_network *network, kiln_weights_reader *reader,
                          const char *name, kiln_text *out) {
    kiln_onnx_initializer *stored = kiln_map_get(&network->weights, name, strlen(name));
    int64_t code = stored->is_sparse ? 0 : kiln_onnx_tensor_type(stored->message);
    kiln_dtype dtype = kiln_onnx_element_of(code)->dtype;
    if (!kiln_is_float(dtype) || kiln_onnx_code_of(dtype) != code || dtype == KILN_F64) return NULL;
    KILN_TRY(kiln_network_read_weights(network, reader, name, &f->weight.view));
    int64_t count = kiln_shape_count(&f->weight.view.shape);
    if (count < LEAST_ELEMENTS || count > f->lenders.allowance) return NULL;
    f->row = kiln_arena_array(&reader->arena, kiln_view_size(&f->weight.view), 1);
    if (!f->row) return kiln_out_of_memory();
    if (!find_layout(f)) return NULL;
    f->lenders.allowance -= count;
    write_weight(f, name, out);
    kiln_text empty = {0};
    kiln_encode_weights(name, &(kiln_view){dtype, {.rank = 1}}, &empty);
    return kiln_network_keep(network, &empty, &stored->message);
}

static kiln_error *note_ends(finder *f) {
    f->ends = KILN_NEW(&f->arena, float *, f->lenders.all.count);
    if (!f->ends) return kiln_out_of_memory();
    for (size_t i = 0; i < f->lenders.all.count; i++) {
        const kiln_lender *lender = &f->lenders.all.at[i];
        float *ends = f->ends[i] = KILN_NEW(&f->arena, float, 2 * (size_t)lender->rows);
        if (!ends) return kiln_out_of_memory();
        for (int64_t row = 0; row < lender->rows; row++) {
            ends[2 * row] = (float)kiln_lent_element(lender, row, 1, 0);
            ends[2 * row + 1] = (float)kiln_lent_element(lender, row, 1, lender->columns - 1);
        }
    }
    return NULL;
}

kiln_error *kiln_network_borrow_weights(kiln_network *network, const kiln_graph *graph,
                                        kiln_text *out) {
    finder f = {0};
    kiln_error *error = kiln_list_lenders(graph, &f.arena, &f.lenders);
    if (!error) error = note_ends(&f);
    for (size_t i = 0; !error && i < network->weight_names.count; i++) {
        kiln_weights_reader reader = {0};
        error = borrow(&f, network, &reader, network->weight_names.at[i], out);
        kiln_weights_reader_free(&reader);
    }
    kiln_arena_free(&f.arena);
    return error || !out->failed ? error : kiln_out_of_memory();
}
