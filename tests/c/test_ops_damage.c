/* Damages valid uses of each operator at random. Whatever the shape rule still accepts, the
 * reference kernel must run within its buffers (which the sanitizers watch) and write in full. */
#include <malloc.h>
#include <math.h>

#include "ir/infer.h"
#include "ops_cases.h"

enum { TRIALS_PER_CASE = 1500, LARGEST_BUFFER = 1 << 16 };

static uint64_t draws;

static int64_t below(int64_t limit) {
    draws++;
    return (int64_t)(kiln_hash(&draws, sizeof draws, 7) % (uint64_t)limit);
}

static double odd_number(void) {
    static const double extremes[] = {NAN,    INFINITY, -INFINITY, 0x1p63, -0x1p63, 0x1p40,
                                      0x1p24, 1e-30,    0.4,       -0.6,   70,      2147483647};
    return below(3) ? (double)(below(9) - 3) : extremes[below(KILN_COUNT_OF(extremes))];
}

static int64_t odd_integer(void) {
    double number = odd_number();
    return kiln_load_int(KILN_F64, &number, 0);
}

typedef struct trial {
    const kiln_op_def *op;
    char *attrs;
    written_operand operands[MOST_OPERANDS];
    int count;
    kiln_view inputs[MOST_OPERANDS], outputs[KILN_MAX_OUTPUTS];
} trial;

static void damage_program(kiln_program *program) {
    if (!program->length) return;
    kiln_instruction *instruction = (kiln_instruction *)program->code + below(program->length);
    switch (below(4)) {
    case 0: instruction->fn = (kiln_fn)below(KILN_FN_COUNT); break;
    case 1: instruction->dtype = (kiln_dtype)below(KILN_DTYPE_COUNT); break;
    case 2: instruction->args[below(3)] = (int32_t)below(5); break;
    default: program->operand_count = (int32_t)below(4);
    }
}

static void damage_attrs(const trial *t) {
    if (!t->op->attrs.count) return;
    const kiln_attr_field *field = &t->op->attrs.fields[below((int64_t)t->op->attrs.count)];
    void *place = t->attrs + field->offset;
    kiln_ints *ints = place;
    switch (field->kind) {
    case KILN_ATTR_INT: *(int32_t *)place = (int32_t)below(below(2) ? 7 : KILN_FN_COUNT); break;
    case KILN_ATTR_BOOL: *(bool *)place = below(2); break;
    case KILN_ATTR_FLOAT: *(float *)place = (float)odd_number(); break;
    case KILN_ATTR_INTS:
        if (!below(5)) ints->count = (int)below(5);
        ints->at[below(ints->count + 1)] = odd_integer();
        break;
    default: damage_program(place);
    }
}

static void damage(trial *t) {
    written_operand *operand = &t->operands[below(t->count)];
    kiln_shape *shape = &operand->view.shape;
    kiln_dtype old = operand->view.dtype, dtype = (kiln_dtype)below(KILN_DTYPE_COUNT);
    switch (below(8)) {
    case 0: operand->view.dtype = dtype; break;
    case 1:
        for (int i = 0; i < t->count; i++) {
            if (t->operands[i].view.dtype == old) t->operands[i].view.dtype = dtype;
        }
        break;
    case 2: shape->rank = (int)below(6); break;
    case 3: shape->dims[below(shape->rank + 1)] = below(5); break;
    case 4:
    case 5: operand->values[below(4)] = odd_number(); break;
    default: damage_attrs(t);
    }
}

static void begin_trial(trial *t, const op_case *c, kiln_arena *arena) {
    int64_t sizes['z' + 1];
    for (int letter = 'a'; letter <= 'z'; letter++) sizes[letter] = below(6);
    *t = (trial){c->op, kiln_attrs_copy(arena, c->op, c->attrs)};
    t->count = parse_operands(c->operands, t->operands);
    for (written_operand *operand = t->operands; operand < t->operands + t->count; operand++) {
        for (int i = 0; i < operand->view.shape.rank; i++) {
            if (operand->names[i][0])
                operand->view.shape.dims[i] = sizes[(int)operand->names[i][0]];
        }
        bool is_wild = !below(4);
        for (int i = 0; !operand->is_constant && i < KILN_SMALL_COUNT; i++) {
            operand->values[i] = is_wild ? odd_number() : (double)below(5) / 4;
        }
    }
    for (int64_t left = below(4); left > 0; left--) damage(t);
}

/* Exactly `size` bytes, so that the sanitizers notice one more. */
static void *filled(size_t size, int byte) {
    void *data = memalign(KILN_ALIGNMENT, size);
    CHECK(data || !size);
    return size ? memset(data, byte, size) : data;
}

static bool is_accepted(trial *t) {
    kiln_builder b = new_builder();
    kiln_value *inputs[MOST_OPERANDS];
    for (int i = 0; i < t->count; i++) {
        kiln_view *view = &t->inputs[i];
        *view = t->operands[i].view;
        view->data = filled(kiln_view_size(view), 0);
        for (int64_t j = 0; view->dtype && j < kiln_shape_count(&view->shape); j++) {
            kiln_store_float(view->dtype, view->data, j,
                             t->operands[i].values[j % KILN_SMALL_COUNT]);
        }
        inputs[i] = view->dtype ? kiln_emit_constant(&b, view, KILN_COPY) : NULL;
    }
    kiln_node *node = kiln_node_create(b.region, NULL, t->op, t->attrs, inputs, t->count,
                                       t->op->output_count, "");
    t->count = node->input_count;
    kiln_error *error = kiln_attrs_check(t->op, t->attrs);
    if (!error) error = kiln_node_infer(node);
    bool accepted = !error;
    for (int i = 0; accepted && i < node->output_count; i++) {
        t->outputs[i].dtype = node->outputs[i]->type.dtype;
        CHECK(kiln_type_is_static(&node->outputs[i]->type, &t->outputs[i].shape));
    }
    kiln_error_free(error);
    kiln_graph_destroy(b.graph);
    return accepted;
}

/* A digest of the outputs, which start out as `byte`; 0 if the kernel did not run or finish. */
static uint64_t run_kernel(trial *t, int byte) {
    size_t total = 0;
    for (int i = 0; i < t->op->output_count; i++) total += kiln_view_size(&t->outputs[i]);
    if (!total || total > LARGEST_BUFFER) return 0;
    kiln_call call = {t->attrs, t->inputs, t->count, t->outputs};
    size_t scratch_size = t->op->scratch_size ? t->op->scratch_size(&call) : 0;
    CHECK(scratch_size <= 64 * (size_t)LARGEST_BUFFER);
    call.scratch = filled(scratch_size, byte);
    for (int i = 0; i < t->op->output_count; i++) {
        t->outputs[i].data = filled(kiln_view_size(&t->outputs[i]), byte);
    }
    kiln_error *error = t->op->reference(&call);
    uint64_t digest = 1;
    for (int i = 0; i < t->op->output_count; i++) {
        digest = kiln_hash(t->outputs[i].data, kiln_view_size(&t->outputs[i]), digest);
        free(t->outputs[i].data);
    }
    free(call.scratch);
    if (!error) return digest;
    CHECK_FAILS(error, "out of range");
    return 0;
}

int main(void) {
    int finished = 0; /* Trials of the current operator. */
    for (const op_case *c = valid_cases; c < valid_cases + KILN_COUNT_OF(valid_cases); c++) {
        if (c == valid_cases || c->op != c[-1].op) finished = 0;
        for (int n = 0; n < TRIALS_PER_CASE; n++) {
            kiln_arena arena = {0};
            trial t;
            begin_trial(&t, c, &arena);
            if (is_accepted(&t)) {
                uint64_t digest = run_kernel(&t, 0x11);
                check_at(digest == run_kernel(&t, 0xee) || c->op == &kiln_op_random, c->op->name, n,
                         "the outputs depend on what the memory held");
                finished += digest != 0;
            }
            for (int i = 0; i < t.count; i++) free(t.inputs[i].data);
            kiln_arena_free(&arena);
        }
        check_at(finished > TRIALS_PER_CASE / 100, c->op->name, finished, "too few trials ran");
    }
    return 0;
}
