#include "passes/recurrent/cells.h"

/* Bounds the walk through one gate's sum. */
enum { MOST_STEPS = 32 };

/* A cell's width of columns of a matrix. */
typedef struct columns {
    kiln_value *of;
    int64_t first;
} columns;

typedef struct reader {
    const kiln_cell *cell;
    kiln_gate *gate;
    int steps;
    kiln_value *reset; /* The reset gate, once the sum has shown one. */
    bool resets_after, is_under_reset;
} reader;

static int64_t width_of(const kiln_value *value) {
    const kiln_type *type = &value->type;
    if (type->rank == 0) return 1;
    return kiln_dim_is_constant(type->dims[type->rank - 1]) ? type->dims[type->rank - 1].value : -1;
}

static columns before_slices(columns part) {
    kiln_range range;
    while (kiln_slice_range(part.of->producer, &range) && range.axis == part.of->type.rank - 1) {
        part = (columns){part.of->producer->inputs[0], part.first + range.begin};
    }
    return part;
}

/* What `fn` was applied to, to give `value`. Its `of` is NULL if it was not. */
static columns before_activation(const kiln_cell *cell, kiln_value *value, kiln_fn fn) {
    columns part = before_slices((columns){value});
    const kiln_node *activation = kiln_producer_if_fn(part.of, fn);
    bool fits = activation && width_of(value) == cell->width;
    return (columns){fits ? activation->inputs[0] : NULL, part.first};
}

/* The other factor, if `value` is a product with a sigmoid gate. */
static kiln_value *gated(const kiln_cell *cell, const kiln_value *value, kiln_value **out_gate) {
    const kiln_node *product = kiln_producer_if_fn(value, KILN_FN_MUL);
    for (int side = 0; product && side < 2; side++) {
        if (!before_activation(cell, product->inputs[side], KILN_FN_SIGMOID).of) continue;
        *out_gate = product->inputs[side];
        return product->inputs[1 - side];
    }
    return NULL;
}

static bool add_term(kiln_gate_terms *terms, kiln_gate_term term) {
    if (terms->count == KILN_MOST_GATE_TERMS) return false;
    terms->at[terms->count++] = term;
    return true;
}

static bool read_source(reader *r, kiln_gate_term term) {
    kiln_value *reset = NULL, *h = r->cell->h_before;
    if (term.source != h && gated(r->cell, term.source, &reset) != h) {
        return !r->is_under_reset && width_of(term.source) > 0 && add_term(&r->gate->inputs, term);
    }
    if (r->gate->state.source || !term.weights || (reset && r->reset)) return false;
    if (r->resets_after && !r->is_under_reset) return false;
    if (reset) r->reset = reset;
    r->gate->state = term;
    return true;
}

/* The passes copy blocks of the weights, so no node but those of loops may need them whole. */
static bool only_loops_read(const kiln_value *weights) {
    KILN_EACH_USE (use, weights) {
        const kiln_node *owner = use->node->parent->owner;
        if (!owner || owner->op != &kiln_op_loop) return false;
    }
    return true;
}

static bool read_sum(reader *r, columns part);

static bool read_product(reader *r, const kiln_node *product, int64_t column) {
    const kiln_matmul_attrs *attrs = product->attrs;
    kiln_value *weights = product->inputs[1];
    if (attrs->transpose_a || attrs->epilogue.length || weights->type.rank != 2 ||
        !kiln_is_constant(weights) || !only_loops_read(weights)) {
        return false;
    }
    if (product->inputs[2] && !read_sum(r, (columns){product->inputs[2], column})) return false;
    kiln_gate_term term = {product->inputs[0], weights, attrs->transpose_b, 0, column};
    const kiln_node *concat = kiln_producer_if(term.source, KILN_OP_CONCAT);
    if (!concat || ((const kiln_axis_attrs *)concat->attrs)->axis != 1) return read_source(r, term);
    for (int i = 0; i < concat->input_count; i++) {
        term.source = concat->inputs[i];
        if (!read_source(r, term)) return false;
        term.row += width_of(term.source);
    }
    return true;
}

static bool read_reset_product(reader *r, kiln_value *reset, kiln_value *scaled) {
    if (r->reset || r->gate->state.source) return false;
    r->reset = reset;
    r->resets_after = r->is_under_reset = true;
    bool is_read = read_sum(r, (columns){scaled});
    r->is_under_reset = false;
    return is_read;
}

static bool read_sum(reader *r, columns part) {
    const kiln_value *h = r->cell->h_before;
    int64_t width = width_of(part.of), count = kiln_type_count(&part.of->type);
    bool is_bias = kiln_is_outside(h->region, part.of) && count == width;
    if (++r->steps > MOST_STEPS || part.of->type.dtype != h->type.dtype) return false;
    if (!(is_bias && count == 1) && part.first + r->cell->width > width) return false;
    if (is_bias) {
        return add_term(r->is_under_reset ? &r->gate->state_biases : &r->gate->biases,
                        (kiln_gate_term){part.of, .column = part.first});
    }
    part = before_slices(part);
    const kiln_node *node = part.of->producer;
    if (part.of->type.rank != 2 || kiln_is_outside(h->region, part.of)) return false;
    if (kiln_fn_of(node) == KILN_FN_ADD) {
        return read_sum(r, (columns){node->inputs[0], part.first}) &&
               read_sum(r, (columns){node->inputs[1], part.first});
    }
    if (kiln_producer_if(part.of, KILN_OP_MATMUL)) return read_product(r, node, part.first);
    kiln_value *reset, *scaled = gated(r->cell, part.of, &reset);
    if (scaled) return read_reset_product(r, reset, scaled);
    return read_source(r, (kiln_gate_term){part.of, .column = part.first});
}

/* Reads gate `index` from its activated `value`. */
static bool read_any_gate(kiln_cell *cell, int index, kiln_value *value, kiln_fn fn, reader *out) {
    columns sum = before_activation(cell, value, fn);
    cell->gates[index] = (kiln_gate){0};
    *out = (reader){cell, &cell->gates[index]};
    return sum.of && read_sum(out, sum) && out->gate->state.source && out->gate->inputs.count;
}

static bool read_gate(kiln_cell *cell, int index, kiln_value *value, kiln_fn fn) {
    reader r;
    return read_any_gate(cell, index, value, fn, &r) && !r.reset;
}

/* h = o * tanh(c), where c = f * c_before + i * tanh(...) */
static bool match_lstm(kiln_cell *cell) {
    enum { IN, OUT, FORGET, CANDIDATE };
    kiln_value *gates[3], *squashed = gated(cell, cell->h, &gates[OUT]);
    const kiln_node *tanh = kiln_producer_if_fn(squashed, KILN_FN_TANH);
    const kiln_node *sum = tanh ? kiln_producer_if_fn(tanh->inputs[0], KILN_FN_ADD) : NULL;
    for (int side = 0; sum && side < 2; side++) {
        kiln_value *kept = gated(cell, sum->inputs[side], &gates[FORGET]);
        kiln_value *added = gated(cell, sum->inputs[1 - side], &gates[IN]);
        if (!kept || !added || kept->producer || kept == cell->h_before ||
            kept->region != cell->h_before->region) {
            continue;
        }
        cell->kind = KILN_RNN_LSTM;
        cell->c_before = kept;
        cell->c = sum->outputs[0];
        for (int i = IN; i <= FORGET; i++) {
            if (!read_gate(cell, i, gates[i], KILN_FN_SIGMOID)) return false;
        }
        return read_gate(cell, CANDIDATE, added, KILN_FN_TANH);
    }
    return false;
}

/* The other factor, if `value` is a product with 1 - `gate`. */
static kiln_value *gated_by_rest(const kiln_value *value, const kiln_value *gate) {
    const kiln_node *product = kiln_producer_if_fn(value, KILN_FN_MUL);
    for (int side = 0; product && side < 2; side++) {
        const kiln_node *rest = kiln_producer_if_fn(product->inputs[side], KILN_FN_SUB);
        if (rest && kiln_is_scalar_equal(rest->inputs[0], 1) && rest->inputs[1] == gate) {
            return product->inputs[1 - side];
        }
    }
    return NULL;
}

/* h = z * h_before + (1 - z) * tanh(...) */
static bool match_gru(kiln_cell *cell) {
    enum { UPDATE, RESET, CANDIDATE };
    const kiln_node *sum = kiln_producer_if_fn(cell->h, KILN_FN_ADD);
    for (int side = 0; sum && side < 2; side++) {
        kiln_value *update = NULL;
        if (gated(cell, sum->inputs[side], &update) != cell->h_before) continue;
        kiln_value *candidate = gated_by_rest(sum->inputs[1 - side], update);
        reader r;
        if (!candidate || !read_any_gate(cell, CANDIDATE, candidate, KILN_FN_TANH, &r)) continue;
        cell->kind = r.resets_after ? KILN_RNN_GRU_RESET_AFTER : KILN_RNN_GRU;
        return r.reset && read_gate(cell, UPDATE, update, KILN_FN_SIGMOID) &&
               read_gate(cell, RESET, r.reset, KILN_FN_SIGMOID);
    }
    return false;
}

static bool gates_share_inputs(const kiln_cell *cell) {
    const kiln_gate_terms *first = &cell->gates[0].inputs;
    for (int g = 1; g < kiln_rnn_gate_count(cell->kind); g++) {
        const kiln_gate_terms *inputs = &cell->gates[g].inputs;
        if (inputs->count != first->count) return false;
        for (int i = 0; i < first->count; i++) {
            if (inputs->at[i].source != first->at[i].source) return false;
            if (!inputs->at[i].weights != !first->at[i].weights) return false;
        }
    }
    return true;
}

bool kiln_match_cell(kiln_value *h_before, kiln_value *h, kiln_cell *out) {
    const kiln_type *type = &h_before->type;
    if (type->is_list || type->rank != 2 || !kiln_is_float(type->dtype)) return false;
    *out = (kiln_cell){KILN_RNN_TANH, width_of(h_before), h_before, h};
    if (out->width < 1) return false;
    bool is_cell = read_gate(out, 0, h, KILN_FN_TANH) || match_lstm(out) || match_gru(out);
    return is_cell && gates_share_inputs(out);
}
