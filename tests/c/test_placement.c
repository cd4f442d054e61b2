/* Tensors that are alive together never share memory, and the others do. */
#include "check.h"
#include "runtime/placement.h"

static size_t draw(size_t limit) {
    static uint64_t counter;
    counter++;
    return kiln_hash(&counter, sizeof counter, 11) % limit;
}

/* A chain in which each step also reads the result of one of the few steps before. */
static void make_chain(kiln_plan *plan, const kiln_node *node, size_t length) {
    for (size_t i = 0; i < length; i++) {
        kiln_step *step = KILN_NEW(&plan->memory, kiln_step, 1);
        kiln_slot *slot = KILN_NEW(&plan->memory, kiln_slot, 1);
        kiln_slot **operands = KILN_NEW(&plan->memory, kiln_slot *, 3);
        CHECK(step && slot && operands);
        *slot = (kiln_slot){.size = 1 + draw(5000), .producer = step};
        *step = (kiln_step){node, operands, operands + 2, .scratch_size = draw(2) * draw(3000)};
        operands[0] = i ? plan->slots.at[i - 1] : NULL;
        operands[1] = i > 6 ? plan->slots.at[i - 1 - draw(6)] : NULL;
        operands[2] = slot;
        CHECK(KILN_PUSH(&plan->memory, &plan->slots, slot));
        CHECK(KILN_PUSH(&plan->memory, &plan->steps, step));
    }
}

/* Plays the plan: each step marks what it writes, and finds its inputs as they were left. */
static void play(const kiln_plan *plan) {
    uint8_t *arena = malloc(plan->arena_size);
    CHECK(arena);
    for (size_t s = 0; s < plan->steps.count; s++) {
        const kiln_step *step = plan->steps.at[s];
        const kiln_slot *output = step->outputs[0];
        CHECK(output->offset % KILN_SLOT_ALIGNMENT == 0);
        CHECK(output->offset + output->size <= plan->arena_size);
        CHECK(step->scratch_offset + step->scratch_size <= plan->arena_size);
        memset(arena + output->offset, 1 + step->index % 255, output->size);
        memset(arena + step->scratch_offset, 0, step->scratch_size);
        for (int i = 0; i < 2; i++) {
            const kiln_slot *input = step->inputs[i];
            for (size_t at = 0; input && at < input->size; at++) {
                CHECK(arena[input->offset + at] == 1 + input->producer->index % 255);
            }
        }
    }
    free(arena);
}

int main(void) {
    const kiln_node node = {.input_count = 2, .output_count = 1};
    const size_t lengths[] = {1, 40, 600, 3000};
    for (size_t i = 0; i < KILN_COUNT_OF(lengths); i++) {
        kiln_plan plan = {0};
        make_chain(&plan, &node, lengths[i]);
        CHECK_OK(kiln_plan_place(&plan));
        CHECK(plan.arena_size < 50000);
        play(&plan);
        kiln_arena_free(&plan.memory);
    }
    return 0;
}
