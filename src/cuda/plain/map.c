#include "cuda/plain/map.h"

#include "ops/evaluate.h"

enum { ACCESS_BYTES = 16, MOST_BYTES_PER_THREAD = 32 };

void kiln_cuda_map_start(const kiln_cuda_writer *w, kiln_cuda_map *out) {
    *out = (kiln_cuda_map){.space.shape = *kiln_cuda_output_shape(w)};
    kiln_cuda_map_add(out, w->step->outputs[0]);
}

int64_t *kiln_cuda_map_add(kiln_cuda_map *map, const kiln_slot *slot) {
    int k = map->space.operand_count++;
    map->operands[k] = (kiln_cuda_operand){kiln_cuda_slot(slot), slot->view.dtype};
    kiln_cuda_slot_strides(slot, map->space.shape.rank, map->space.strides[k]);
    return map->space.strides[k];
}

void kiln_cuda_map_program(const kiln_cuda_writer *w, const kiln_cuda_map *map,
                           const kiln_program *program, kiln_dtype first) {
    kiln_dtype dtypes[KILN_CUDA_MAX_OPERANDS] = {first};
    for (int k = 1; k < map->space.operand_count; k++) {
        dtypes[first ? k : k - 1] = map->operands[k].dtype;
    }
    kiln_cuda_write_program(&w->recipe->source, "compute", program, dtypes);
}

static bool is_dense(const kiln_cuda_map *map, int k, int width) {
    const kiln_cuda_operand *operand = &map->operands[k];
    size_t bits = ACCESS_BYTES | (size_t)operand->buffer.offset;
    if (operand->buffer.slot) bits |= kiln_cuda_alignment(operand->buffer.slot);
    size_t bytes = (size_t)width * kiln_dtype_size(operand->dtype);
    return kiln_cuda_space_has_vectors(&map->space, k, width) &&
           (bits & -bits) >= (bytes < ACCESS_BYTES ? bytes : ACCESS_BYTES);
}

/* The result moves as whole vectors. An operand that cannot is read element by element. */
static int choose_width(const kiln_cuda_writer *w, const kiln_cuda_map *map) {
    if (w->is_generic || map->first_argument) return 1;
    int64_t width = ACCESS_BYTES / (int64_t)kiln_dtype_size(map->operands[0].dtype);
    for (int k = 1; k < map->space.operand_count; k++) {
        width = kiln_min(width,
                         MOST_BYTES_PER_THREAD / (int64_t)kiln_dtype_size(map->operands[k].dtype));
    }
    if (map->space.operand_count > KILN_CUDA_MAX_OPERANDS / 2) width = kiln_min(width, 4);
    while (width > 1 && !is_dense(map, 0, (int)width)) width /= 2;
    return (int)width;
}

static const char *way_to_load(const kiln_cuda_map *map, int k, int width) {
    if (width == 1 || is_dense(map, k, width)) return "dense";
    return map->space.strides[k][map->space.shape.rank - 1] ? "strided" : "repeated";
}

static void write_kernel(const kiln_cuda_writer *w, const kiln_cuda_map *map, const char *entry,
                         int width) {
    int count = map->space.operand_count;
    const char *result = kiln_cuda_type(map->operands[0].dtype);
    kiln_cuda_define_space(w, "map_space", &map->space);
    kiln_cuda_printf(w, "KERNEL(BLOCK) %s(map_space s, %s *y", entry, result);
    for (int k = 1; k < count; k++) {
        kiln_cuda_printf(w, ", const %s *x%d", kiln_cuda_type(map->operands[k].dtype), k);
    }
    kiln_cuda_printf(w,
                     "%s%s) {\n"
                     "index_t position = (index_t)start_item(), at[%d];\n"
                     "if (position >= s.count) return;\n"
                     "s.locate(position, at);\n",
                     map->parameters ? ", " : "", map->parameters ? map->parameters : "", count);
    for (int k = 1; k < count; k++) {
        kiln_cuda_printf(w, "auto v%d = load_%s<%d>(x%d + at[%d], s.last_stride(%d));\n", k,
                         way_to_load(map, k, width), width, k, k, k);
    }
    kiln_cuda_printf(w,
                     "pack<%s, %d> result;\n"
                     "UNROLL for (int i = 0; i < %d; i++) result.at[i] = narrow<%s>(compute(%s",
                     result, width, width, result, map->first_argument ? map->first_argument : "");
    for (int k = 1; k < count; k++) {
        kiln_cuda_printf(w, "%swiden(v%d.at[i])", k > 1 || map->first_argument ? ", " : "", k);
    }
    kiln_cuda_printf(w, "));\nstore(y + at[0], result);\n}\n");
}

void kiln_cuda_launch_map(const kiln_cuda_writer *w, kiln_cuda_map *map, const char *entry) {
    kiln_cuda_space *space = &map->space;
    kiln_cuda_space_simplify(w, space);
    int width = choose_width(w, map);
    bool is_wide = kiln_cuda_define_index(w, kiln_cuda_space_reach(space));
    write_kernel(w, map, entry, width);
    kiln_cuda_space_vectorize(space, width);
    kiln_cuda_launch_items(w, NULL, entry, kiln_shape_count(&space->shape));
    kiln_cuda_pass_space(w, space, is_wide);
    for (int k = 0; k < space->operand_count; k++) {
        kiln_cuda_pass_address(w->recipe, map->operands[k].buffer);
    }
}

void kiln_cuda_launch_product(const kiln_cuda_writer *w, kiln_cuda_map *map,
                              const kiln_program *epilogue, const char *entry) {
    kiln_cuda_writer generic = *w;
    generic.is_generic = true;
    for (int i = KILN_FIRST_EPILOGUE_INPUT; i < w->step->node->input_count; i++) {
        kiln_cuda_map_add(map, w->step->inputs[i]);
    }
    kiln_cuda_map_program(w, map, epilogue, kiln_sum_dtype(w->step->inputs[0]->view.dtype));
    kiln_cuda_launch_map(&generic, map, entry);
    for (int i = 0; i < KILN_FIRST_EPILOGUE_INPUT; i++) kiln_cuda_pass_slot(w, w->step->inputs[i]);
}
