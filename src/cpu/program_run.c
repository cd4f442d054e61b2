/* Evaluating compiled programs. */
#include <math.h>
#include <stdalign.h>

#include "cpu/matrix.h"
#include "cpu/program.h"

/* In floats. With the pieces of the operands, the temporaries fit a first-level cache of 32 KiB. */
enum { TEMPORARY_SPACE = 4096, LARGEST_PIECE = 1024 };

/* Functions that are too rare in models to have vector code. So is POW. */
static float (*const by_element[KILN_FN_COUNT])(float) = {
    [KILN_FN_LOG1P] = log1pf, [KILN_FN_TAN] = tanf, [KILN_FN_ATAN] = atanf, [KILN_FN_ERFC] = erfcf};

#define LIST_FUNCTION(name, arity) [KILN_FN_##name] = true,
static const bool has_vector_code[KILN_FN_COUNT] = {KILN_MAPPED_FUNCTIONS(LIST_FUNCTION)};

bool kiln_cpu_evaluates(kiln_fn fn) {
    return has_vector_code[fn] || by_element[fn] || fn == KILN_FN_POW;
}

/* A rectangle of the result whose rows are evenly spaced in every tensor. */
typedef struct piece {
    const kiln_cpu_kernels *kernels;
    const kiln_cpu_program *program;
    void *const *tensors;
    int64_t offsets[KILN_CPU_MAX_TENSORS]; /* Of its first row. */
    int64_t column, rows, columns;
    float *temporaries;
    int64_t temporary_size, temporary_pitch;
} piece;

static int64_t first_index(const piece *p, int tensor) {
    return p->offsets[tensor] + p->column * p->program->tensors[tensor].strides[0];
}

static kiln_map_operand locate(const piece *p, kiln_cpu_place place) {
    if (place.kind == KILN_PLACE_TEMPORARY) {
        return (kiln_map_operand){p->temporaries + place.index * p->temporary_size,
                                  p->temporary_pitch};
    }
    if (place.kind != KILN_PLACE_TENSOR) {
        return (kiln_map_operand){&p->program->constants[place.index], 0, true};
    }
    const int64_t *strides = p->program->tensors[place.index].strides;
    const float *data = p->tensors[place.index];
    return (kiln_map_operand){data + first_index(p, place.index), strides[1], strides[0] == 0};
}

static void load_tensor(const piece *p, int index, kiln_map_operand to) {
    const struct kiln_cpu_tensor *tensor = &p->program->tensors[index];
    const int64_t size = (int64_t)kiln_dtype_size(tensor->dtype);
    const char *from = (const char *)p->tensors[index] + first_index(p, index) * size;
    if (tensor->strides[0] && tensor->strides[1] == p->columns && to.pitch == p->columns) {
        p->kernels->widen(tensor->dtype, from, (float *)to.data, p->rows * p->columns);
        return;
    }
    for (int64_t r = 0; r < p->rows; r++, from += tensor->strides[1] * size) {
        float *row = (float *)to.data + r * to.pitch;
        p->kernels->widen(tensor->dtype, from, row, tensor->strides[0] ? p->columns : 1);
        for (int64_t c = 1; !tensor->strides[0] && c < p->columns; c++) row[c] = row[0];
    }
}

static void store_tensor(const piece *p, int index, kiln_map_operand from) {
    const struct kiln_cpu_tensor *tensor = &p->program->tensors[index];
    for (int64_t r = 0; r < p->rows; r++) {
        const float *row = from.data + r * from.pitch;
        const int64_t first = first_index(p, index) + r * tensor->strides[1];
        if (kiln_dtype_size(tensor->dtype) == 1) {
            p->kernels->narrow(row, (uint8_t *)p->tensors[index] + first, p->columns);
        } else {
            uint16_t *to = (uint16_t *)p->tensors[index] + first;
            uint16_t (*narrow)(float) =
                tensor->dtype == KILN_F16 ? kiln_f32_to_f16 : kiln_f32_to_bf16;
            for (int64_t c = 0; c < p->columns; c++) to[c] = narrow(row[c]);
        }
    }
}

static float element(const kiln_map_operand *operand, int64_t row, int64_t column) {
    return operand->data[row * operand->pitch + (operand->is_broadcast ? 0 : column)];
}

static void map_by_element(kiln_fn fn, const kiln_map_block *block) {
    for (int64_t r = 0; r < block->rows; r++) {
        float *result = block->result + r * block->result_pitch;
        for (int64_t c = 0; c < block->columns; c++) {
            float x = element(&block->operands[0], r, c);
            result[c] =
                by_element[fn] ? by_element[fn](x) : powf(x, element(&block->operands[1], r, c));
        }
    }
}

static bool needs_conversion(const piece *p, kiln_cpu_place place) {
    return place.kind == KILN_PLACE_TENSOR && p->program->tensors[place.index].dtype != KILN_F32;
}

static void act(const piece *p, const kiln_cpu_action *action) {
    if (needs_conversion(p, action->result)) {
        store_tensor(p, action->result.index, locate(p, action->args[0]));
        return;
    }
    const kiln_map_operand result = locate(p, action->result);
    if (needs_conversion(p, action->args[0])) {
        load_tensor(p, action->args[0].index, result);
        return;
    }
    const kiln_map_block block = {
        {locate(p, action->args[0]), locate(p, action->args[1]), locate(p, action->args[2])},
        (float *)result.data,
        result.pitch,
        p->rows,
        p->columns};
    if (has_vector_code[action->fn]) {
        p->kernels->map((kiln_fn)action->fn, &block);
    } else {
        map_by_element((kiln_fn)action->fn, &block);
    }
}

/* Moves the piece to `row`, and returns how many evenly spaced rows start there. */
static int64_t seek(piece *p, int64_t row) {
    const kiln_cpu_program *program = p->program;
    int64_t run = 0;
    for (int axis = 1; axis < program->rank; axis++) {
        int64_t index = row % program->sizes[axis];
        row /= program->sizes[axis];
        if (axis == 1) run = program->sizes[1] - index;
        for (int t = 0; t < program->tensor_count; t++) {
            p->offsets[t] =
                (axis == 1 ? 0 : p->offsets[t]) + index * program->tensors[t].strides[axis];
        }
    }
    return run;
}

void kiln_cpu_evaluate(const kiln_cpu_kernels *kernels, const kiln_cpu_program *program,
                       void *const *tensors, kiln_range rows, kiln_range columns) {
    alignas(KILN_ALIGNMENT) float temporaries[TEMPORARY_SPACE];
    if (columns.first == columns.end) return;
    const int64_t room = kiln_min(TEMPORARY_SPACE / program->temporary_count, LARGEST_PIECE);
    piece p = {kernels, program, tensors, .temporaries = temporaries,
               .temporary_size = room / KILN_PANEL * KILN_PANEL};
    const int64_t width = kiln_min(columns.end - columns.first, p.temporary_size);
    p.temporary_pitch = kiln_cpu_whole_panels(width);
    const int64_t height = p.temporary_size / p.temporary_pitch;
    for (int64_t row = rows.first; row < rows.end; row += p.rows) {
        p.rows = kiln_min(kiln_min(seek(&p, row), height), rows.end - row);
        for (p.column = columns.first; p.column < columns.end; p.column += width) {
            p.columns = kiln_min(columns.end - p.column, width);
            for (int i = 0; i < program->action_count; i++) act(&p, &program->actions[i]);
        }
    }
}

typedef struct evaluation {
    const kiln_cpu_kernels *kernels;
    const kiln_cpu_program *program;
    void *const *tensors;
    int64_t pieces_per_row;
} evaluation;

static void evaluate_pieces(const void *argument, kiln_range pieces, int thread) {
    (void)thread;
    const evaluation *e = argument;
    const int64_t per_row = e->pieces_per_row, width = e->program->sizes[0];
    for (int64_t at = pieces.first; at < pieces.end;) {
        int64_t row = at / per_row, first = at % per_row;
        int64_t end = kiln_min(per_row, first + pieces.end - at);
        int64_t rows = end - first == per_row ? (pieces.end - at) / per_row : 1;
        kiln_range columns = {first * LARGEST_PIECE, kiln_min(end * LARGEST_PIECE, width)};
        kiln_cpu_evaluate(e->kernels, e->program, e->tensors, (kiln_range){row, row + rows},
                          columns);
        at += rows * (end - first);
    }
}

void kiln_cpu_evaluate_all(const kiln_cpu_job *job, const kiln_cpu_program *program,
                           void *const *tensors) {
    const int64_t width = program->sizes[0];
    const evaluation e = {job->machine->kernels, program, tensors,
                          kiln_ceil_div(width, LARGEST_PIECE)};
    const int64_t vectors = program->rows * kiln_ceil_div(width, KILN_PANEL);
    kiln_cpu_spread(job, evaluate_pieces, &e, program->rows * e.pieces_per_row,
                    vectors * 4 * (program->action_count + 1));
}
