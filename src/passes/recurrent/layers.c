/* A loop that steps a stack of recurrent cells along a sequence is one RNN for each cell. The input
 * weights then multiply all steps at once, and nothing returns to the host between steps. */
#include "passes/rebatch/batcher.h"
#include "passes/recurrent/cells.h"
#include "passes/rules.h"

enum { MOST_CELLS = 8, MOST_CARRIED = 3 * MOST_CELLS };
enum { ALL_STEPS, LAST_H, LAST_C };

typedef struct layer {
    kiln_cell cell;
    kiln_value *results[3]; /* NULL until it is emitted. */
} layer;

typedef struct stack {
    kiln_builder *b;
    const kiln_node *loop;
    const kiln_region *body;
    layer layers[MOST_CELLS];
    int count;
    const kiln_value *mask; /* The condition under which a sample's state stands still, or not. */
    kiln_value *lengths;
} stack;

static bool is_iteration(const stack *s, const kiln_value *value) {
    return kiln_index_before_casts(value) == s->body->params.at[0];
}

/* Which operand of a Select is taken past a sample's length: 1, 2, or 0 if it tests no length. */
static int side_past_length(const stack *s, const kiln_node *select, kiln_value **out_lengths) {
    const kiln_value *mask = select->inputs[0];
    const kiln_node *reshape = kiln_producer_if(mask, KILN_OP_RESHAPE);
    if (!reshape || mask->type.rank != 2 || !kiln_dim_is(mask->type.dims[1], 1)) return 0;
    const kiln_node *test = reshape->inputs[0]->producer;
    kiln_fn fn = kiln_fn_of(test);
    if (fn != KILN_FN_LESS && fn != KILN_FN_LESS_EQUAL) return 0;
    int iteration = fn == KILN_FN_LESS_EQUAL;
    kiln_value *lengths = *out_lengths = test->inputs[1 - iteration];
    bool fits = is_iteration(s, test->inputs[iteration]) && kiln_is_outside(s->body, lengths) &&
                lengths->type.rank == 1;
    return fits ? 2 - iteration : 0;
}

/* What `value` is within a sample's length, if it is `idle` past it (0 if that is NULL). NULL
 * unless it is masked as the stack is. */
static kiln_value *unmasked(const stack *s, kiln_value *value, const kiln_value *idle) {
    const kiln_node *select = kiln_producer_if_fn(value, KILN_FN_SELECT);
    if (!s->mask) return value;
    if (!select || select->inputs[0] != s->mask) return NULL;
    kiln_value *lengths;
    int side = side_past_length(s, select, &lengths);
    const kiln_value *past = select->inputs[side];
    return (idle ? past == idle : kiln_is_scalar_equal(past, 0)) ? select->inputs[3 - side] : NULL;
}

static kiln_value *next_state(const stack *s, const kiln_value *param) {
    return unmasked(s, s->body->last->inputs[param->index], param);
}

static void find_layers(stack *s) {
    for (size_t i = 1; i < s->body->params.count; i++) {
        const kiln_node *select = kiln_producer_if_fn(s->body->last->inputs[i], KILN_FN_SELECT);
        kiln_value *lengths;
        if (!select || !side_past_length(s, select, &lengths)) continue;
        s->mask = select->inputs[0];
        s->lengths = lengths;
    }
    for (size_t i = 1; i < s->body->params.count && s->count < MOST_CELLS; i++) {
        kiln_value *param = s->body->params.at[i], *next = next_state(s, param);
        kiln_cell *cell = &s->layers[s->count].cell;
        s->count += next && kiln_match_cell(param, next, cell) &&
                    (!cell->c || next_state(s, cell->c_before) == cell->c);
    }
}

/* The tensor whose row for this iteration `value` is, or NULL. */
static kiln_value *sequence_read_by(const stack *s, const kiln_value *value) {
    const kiln_node *gather = kiln_producer_if(value, KILN_OP_GATHER);
    if (!gather || !is_iteration(s, gather->inputs[1])) return NULL;
    const kiln_gather_attrs *attrs = gather->attrs;
    bool fits = !attrs->axis && !attrs->to && kiln_is_outside(s->body, gather->inputs[0]);
    return fits ? gather->inputs[0] : NULL;
}

static const layer *layer_giving(const stack *s, const kiln_value *h) {
    for (int i = 0; i < s->count; i++) {
        if (s->layers[i].cell.h == h) return &s->layers[i];
    }
    return NULL;
}

static bool has_readable_inputs(const stack *s, const kiln_cell *cell) {
    const kiln_gate_terms *inputs = &cell->gates[0].inputs;
    for (int i = 0; i < inputs->count; i++) {
        const kiln_value *source = inputs->at[i].source;
        if (!layer_giving(s, source) && !sequence_read_by(s, source)) return false;
    }
    return true;
}

/* Where a result of the loop comes from. */
typedef struct origin {
    const layer *layer;
    int result;
} origin;

static bool is_index_equal(const kiln_value *value, double expected) {
    return kiln_is_scalar_equal(kiln_index_before_casts(value), expected);
}

/* A list collects every step's h, or has one place that keeps the last. */
static origin origin_of_list(const stack *s, const kiln_value *param) {
    const kiln_node *fresh = kiln_producer_if(s->loop->inputs[1 + param->index], KILN_OP_LIST_NEW);
    const kiln_node *write = s->body->last->inputs[param->index]->producer;
    if (!fresh || !write || write->op != &kiln_op_list_set || write->inputs[0] != param) {
        return (origin){0};
    }
    if (fresh->inputs[1]) {
        const kiln_node *fill = kiln_producer_if(fresh->inputs[1], KILN_OP_EXPAND);
        double element;
        if (!kiln_is_uniform(fill ? fill->inputs[0] : fresh->inputs[1], &element) || element != 0) {
            return (origin){0};
        }
    }
    const layer *source = layer_giving(s, unmasked(s, write->inputs[2], NULL));
    if (is_iteration(s, write->inputs[1])) return (origin){source, ALL_STEPS};
    bool keeps_last = !s->mask && fresh->inputs[0] && is_index_equal(fresh->inputs[0], 1) &&
                      is_index_equal(write->inputs[1], 0);
    return (origin){keeps_last ? source : NULL, LAST_H};
}

static origin origin_of(const stack *s, const kiln_value *param) {
    if (param->type.is_list) return origin_of_list(s, param);
    for (const layer *at = s->layers; at != s->layers + s->count; at++) {
        if (at->cell.h_before == param) return (origin){at, LAST_H};
        if (at->cell.c_before == param) return (origin){at, LAST_C};
    }
    return (origin){0};
}

/* ---- Emitting. ---- */

static kiln_value *emit_range(kiln_builder *b, kiln_value *x, int axis, int64_t first,
                              int64_t count) {
    return kiln_emit_folded(
        b, kiln_emit_slice(b, x, axis, kiln_dim_of(first), kiln_dim_of(first + count)));
}

static kiln_value *emit_joined(kiln_builder *b, const kiln_cell *cell, kiln_value *const *parts,
                               int axis) {
    return kiln_emit_folded(b, kiln_emit_concat(b, parts, kiln_rnn_gate_count(cell->kind), axis));
}

/* A term's weights as [width, K]. */
static kiln_value *emit_block(kiln_builder *b, const kiln_cell *cell, const kiln_gate_term *term) {
    int rows = term->is_transposed;
    kiln_value *block = emit_range(b, term->weights, !rows, term->column, cell->width);
    block = emit_range(b, block, rows, term->row, term->source->type.dims[1].value);
    return rows ? block : kiln_emit_folded(b, kiln_emit_move_axis(b, block, 0, 1));
}

static kiln_value *emit_bias(kiln_builder *b, const kiln_cell *cell, const kiln_gate_terms *terms) {
    kiln_dim width = kiln_dim_of(cell->width);
    kiln_value *zero = kiln_emit_scalar(b, cell->h->type.dtype, 0);
    kiln_value *sum = kiln_emit_folded(b, kiln_emit_expand(b, zero, &width, 1));
    for (int i = 0; i < terms->count; i++) {
        kiln_value *part = terms->at[i].source;
        kiln_dim count = kiln_dim_of(kiln_type_count(&part->type));
        part = kiln_emit_folded(b, kiln_emit_reshape(b, part, &count, 1));
        if (count.value > 1) part = emit_range(b, part, 0, terms->at[i].column, cell->width);
        sum = kiln_emit_folded(b, kiln_emit_binary(b, KILN_FN_ADD, sum, part));
    }
    return sum;
}

static void emit_layer(stack *s, layer *l);

/* What `source` is in all iterations. */
static kiln_value *emit_steps(stack *s, const kiln_value *source) {
    const layer *below = layer_giving(s, source);
    if (below) {
        emit_layer(s, &s->layers[below - s->layers]);
        return below->results[ALL_STEPS];
    }
    kiln_value *sequence = sequence_read_by(s, source), *trips = s->loop->inputs[0];
    if (kiln_dim_equal(kiln_type_element(&trips->type, 0), sequence->type.dims[0])) return sequence;
    return kiln_emit_take_first(s->b, sequence, 0,
                                kiln_emit_with_scalar(s->b, KILN_FN_MAX, trips, 0));
}

static kiln_value *emit_input(stack *s, const kiln_cell *cell, int index) {
    const kiln_gate_term *first = &cell->gates[0].inputs.at[index];
    kiln_value *steps = emit_steps(s, first->source), *parts[KILN_MOST_GATES];
    for (int g = 0; g < kiln_rnn_gate_count(cell->kind); g++) {
        const kiln_gate_term *term = &cell->gates[g].inputs.at[index];
        parts[g] = term->weights ? emit_block(s->b, cell, term)
                                 : emit_range(s->b, steps, 2, term->column, cell->width);
    }
    if (!first->weights) return emit_joined(s->b, cell, parts, 2);
    return KILN_EMIT(s->b, &kiln_op_matmul, &(kiln_matmul_attrs){.transpose_b = true}, steps,
                     emit_joined(s->b, cell, parts, 0));
}

/* A state or the lengths may have one row that serves the whole batch. */
static kiln_value *emit_for_batch(kiln_builder *b, kiln_value *value, const kiln_value *x) {
    if (!value || kiln_dim_equal(value->type.dims[0], x->type.dims[1])) return value;
    kiln_dim dims[] = {x->type.dims[1], kiln_dim_of(1)};
    return kiln_emit_expand(b, value, dims, value->type.rank);
}

static void emit_layer(stack *s, layer *l) {
    if (l->results[ALL_STEPS]) return;
    const kiln_cell *cell = &l->cell;
    kiln_builder *b = s->b;
    kiln_value *x = emit_input(s, cell, 0);
    for (int i = 1; i < cell->gates[0].inputs.count; i++) {
        x = kiln_emit_binary(b, KILN_FN_ADD, x, emit_input(s, cell, i));
    }
    kiln_value *blocks[KILN_MOST_GATES], *biases[KILN_MOST_GATES], *state_biases[KILN_MOST_GATES];
    for (int g = 0; g < kiln_rnn_gate_count(cell->kind); g++) {
        blocks[g] = emit_block(b, cell, &cell->gates[g].state);
        biases[g] = emit_bias(b, cell, &cell->gates[g].biases);
        state_biases[g] = emit_bias(b, cell, &cell->gates[g].state_biases);
    }
    kiln_value *const *initial = s->loop->inputs + 1;
    kiln_value *inputs[] = {
        kiln_emit_binary(b, KILN_FN_ADD, x, emit_joined(b, cell, biases, 0)),
        emit_joined(b, cell, blocks, 0),
        cell->kind == KILN_RNN_GRU_RESET_AFTER ? emit_joined(b, cell, state_biases, 0) : NULL,
        emit_for_batch(b, initial[cell->h_before->index], x),
        emit_for_batch(b, cell->c ? initial[cell->c_before->index] : NULL, x),
        emit_for_batch(b, s->lengths, x)};
    kiln_emit_node(b, &kiln_op_rnn, &(kiln_rnn_attrs){cell->kind}, inputs,
                   (int)KILN_COUNT_OF(inputs), l->results);
}

/* Places that the loop never wrote read as zeroes. */
static kiln_value *emit_list(kiln_builder *b, const kiln_node *fresh, origin from) {
    kiln_value *rows = from.layer->results[from.result], *length = fresh->inputs[0];
    if (from.result == LAST_H) {
        rows = kiln_emit_unsqueeze(b, rows, 0);
    } else if (length && !kiln_dim_equal(kiln_type_element(&length->type, 0), rows->type.dims[0])) {
        kiln_value *missing = kiln_emit_binary(b, KILN_FN_SUB, kiln_emit_cast(b, length, KILN_I64),
                                               kiln_emit_dim(b, rows->type.dims[0]));
        missing = kiln_emit_unsqueeze(b, kiln_emit_with_scalar(b, KILN_FN_MAX, missing, 0), 0);
        kiln_value *pads[] = {kiln_emit_ints(b, (int64_t[]){0, 0, 0}, 3), missing,
                              kiln_emit_ints(b, (int64_t[]){0, 0}, 2)};
        rows = KILN_EMIT(b, &kiln_op_pad, NULL, rows, kiln_emit_concat(b, pads, 3, 0));
    }
    return KILN_EMIT(b, &kiln_op_list_unstack, NULL, rows);
}

static kiln_error *recognise_layers(kiln_patch *patch, kiln_node *loop) {
    if (!loop->output_count || loop->output_count > MOST_CARRIED ||
        !kiln_loop_runs_every_trip(loop))
        return NULL;
    stack s = {patch->builder, loop, loop->regions[0]};
    origin origins[MOST_CARRIED];
    find_layers(&s);
    for (int i = 0; i < loop->output_count; i++) {
        origins[i] = origin_of(&s, s.body->params.at[1 + i]);
        if (!origins[i].layer || !has_readable_inputs(&s, &origins[i].layer->cell)) return NULL;
    }
    for (int i = 0; i < s.count; i++) emit_layer(&s, &s.layers[i]);
    KILN_TRY(kiln_builder_take_error(s.b));
    for (int i = 0; i < loop->output_count; i++) {
        kiln_value *result = loop->outputs[i]->type.is_list
                                 ? emit_list(s.b, loop->inputs[2 + i]->producer, origins[i])
                                 : origins[i].layer->results[origins[i].result];
        KILN_TRY(kiln_patch_replace(patch, loop->outputs[i], result));
    }
    return NULL;
}

const kiln_rule kiln_rule_recognise_recurrent_layers = {"recognise-recurrent-layers", KILN_OP_LOOP,
                                                        recognise_layers};
