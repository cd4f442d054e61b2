/* Operators that compute each element on its own. */
#include "cuda/plain/map.h"

kiln_program kiln_cuda_program_of(const kiln_step *step, kiln_instruction *lone) {
    if (step->node->op->id == KILN_OP_POINTWISE) {
        return ((const kiln_pointwise_attrs *)step->node->attrs)->program;
    }
    const kiln_elementwise_attrs *attrs = step->node->attrs;
    *lone = (kiln_instruction){attrs->fn, step->outputs[0]->view.dtype, {0, 1, 2}};
    return (kiln_program){kiln_fn_arity(attrs->fn), 1, lone};
}

void kiln_cuda_write_pointwise(const kiln_cuda_writer *w) {
    kiln_instruction lone;
    kiln_program program = kiln_cuda_program_of(w->step, &lone);
    kiln_cuda_map map;
    kiln_cuda_map_start(w, &map);
    for (int i = 0; i < program.operand_count; i++) kiln_cuda_map_add(&map, w->step->inputs[i]);
    kiln_cuda_map_program(w, &map, &program, KILN_DTYPE_NONE);
    kiln_cuda_launch_map(w, &map, "pointwise");
}

void kiln_cuda_write_iota(const kiln_cuda_writer *w) {
    kiln_cuda_map map;
    kiln_cuda_map_start(w, &map);
    map.first_argument = "position";
    kiln_cuda_map_program(w, &map, &(kiln_program){0}, KILN_I64);
    kiln_cuda_launch_map(w, &map, "iota");
}

/* A replayed graph has the same parameters each time, so the seed advances in memory. */
void kiln_cuda_write_random(const kiln_cuda_writer *w) {
    int64_t count = kiln_shape_count(kiln_cuda_output_shape(w));
    kiln_cuda_buffer seed = kiln_cuda_scratch(w->recipe, sizeof(uint64_t));
    kiln_cuda_launch_blocks(w, "random", "next_seed", 1, 1);
    kiln_cuda_pass_address(w->recipe, (kiln_cuda_buffer){.kind = KILN_CUDA_BUFFER_STATUS});
    kiln_cuda_pass_address(w->recipe, seed);

    kiln_cuda_launch_items(w, "random", "random_uniform", count);
    kiln_cuda_pass_address(w->recipe, seed);
    kiln_cuda_pass_slot(w, w->step->outputs[0]);
    KILN_CUDA_PASS_SIZES(w, count);
}
