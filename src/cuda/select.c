#include "cuda/select.h"

#include "cuda/launch.h"
#include "cuda/plain/plain.h"
#include "ir/infer.h"
#include "ops/plugin.h"

static bool is_within_limits(const kiln_device *device, const kiln_cuda_recipe *recipe) {
    for (size_t i = 0; i < recipe->launches.count; i++) {
        if (!kiln_cuda_geometry_is_valid(&recipe->launches.at[i].geometry,
                                         device->target.shared_per_block)) {
            return false;
        }
    }
    uint64_t workspace = device->setup.workspace;
    return !workspace || kiln_cuda_workspace_with(device, recipe) <= workspace;
}

kiln_error *kiln_cuda_describe(const kiln_device *device, const kiln_step *step, kiln_arena *arena,
                               kiln_cuda_choice *choice) {
    kiln_cuda_recipe *recipe = &choice->recipe;
    *recipe = (kiln_cuda_recipe){.arena = arena};
    if (choice->origin == KILN_CUDA_FROM_PROVIDER) {
        device->provider->describe(&device->target, step, choice->tactic, recipe);
    } else {
        kiln_cuda_describe_plain(
            &(kiln_cuda_writer){.target = &device->target,
                                .step = step,
                                .recipe = recipe,
                                .is_generic = choice->origin == KILN_CUDA_FROM_GENERIC,
                                .node_number = device->tactics.positions[step->node->id] + 1});
    }
    kiln_text_free(&recipe->source);
    if (recipe->failed) return kiln_out_of_memory();
    if (!is_within_limits(device, recipe) || kiln_cuda_library_rejects(&device->library, recipe)) {
        recipe->is_declined = true;
    }
    return NULL;
}

int kiln_cuda_list_tactics(const kiln_device *device, const kiln_step *step,
                           kiln_cuda_tactic *out) {
    if (device->target.family == KILN_CUDA_GENERIC) return 0;
    return device->provider->list(&device->target, step, out);
}

static bool merges_claimed_step(const kiln_cuda_recipe *recipe) {
    for (size_t i = 0; i < recipe->merged.count; i++) {
        if (recipe->merged.at[i]->merged_into) return true;
    }
    return false;
}

/* Leaves `choice` declined unless it can run. */
static kiln_error *try_choice(const kiln_device *device, const kiln_step *step, kiln_arena *arena,
                              bool may_compile, kiln_cuda_choice *choice) {
    KILN_TRY(kiln_cuda_describe(device, step, arena, choice));
    kiln_cuda_recipe *recipe = &choice->recipe;
    if (merges_claimed_step(recipe) ||
        (!may_compile && !kiln_cuda_library_holds(&device->library, recipe))) {
        recipe->is_declined = true;
    }
    return NULL;
}

static kiln_error *try_provider(const kiln_device *device, const kiln_step *step, kiln_arena *arena,
                                kiln_cuda_choice *out) {
    kiln_cuda_tactic tactics[2 * KILN_CUDA_MAX_RECORDS + KILN_CUDA_MAX_TACTICS];
    int recorded = kiln_cuda_tactics_for(&device->tactics, step, tactics), count = recorded;
    out->origin = KILN_CUDA_FROM_PROVIDER;
    for (int i = 0; out->recipe.is_declined; i++) {
        if (i == recorded) count += kiln_cuda_list_tactics(device, step, tactics + recorded);
        if (i == count) break;
        out->tactic = tactics[i];
        KILN_TRY(try_choice(device, step, arena, i >= recorded && device->may_compile, out));
    }
    return NULL;
}

static kiln_error *explain_refusal(const kiln_device *device, const kiln_cuda_recipe *recipe) {
    uint64_t needed = kiln_cuda_workspace_with(device, recipe), cap = device->setup.workspace;
    if (cap && needed > cap) {
        return kiln_errorf(KILN_LIMIT_EXCEEDED,
                           "its leanest GPU kernel needs a workspace of %s, and the cap is %s; "
                           "raise it or use smaller inputs",
                           kiln_size_label(needed).text, kiln_size_label(cap).text);
    }
    return kiln_errorf(KILN_UNSUPPORTED, "no GPU kernel takes tensors of this size");
}

kiln_error *kiln_cuda_choose(kiln_device *device, const kiln_step *step, kiln_arena *arena,
                             kiln_cuda_choice *out) {
    *out = (kiln_cuda_choice){.recipe.is_declined = true};
    if (device->target.family != KILN_CUDA_GENERIC) {
        KILN_TRY(try_provider(device, step, arena, out));
        if (out->recipe.is_declined) {
            out->origin = KILN_CUDA_FROM_PLAIN;
            KILN_TRY(try_choice(device, step, arena, device->may_compile, out));
        }
    }
    if (out->recipe.is_declined) {
        out->origin = KILN_CUDA_FROM_GENERIC;
        KILN_TRY(try_choice(device, step, arena, true, out));
    }
    if (out->recipe.is_declined) return explain_refusal(device, &out->recipe);
    if (kiln_cuda_library_holds(&device->library, &out->recipe)) return NULL;
    return kiln_cuda_library_request(&device->library, &out->recipe, step->node, KILN_CUDA_NATIVE,
                                     out->origin != KILN_CUDA_FROM_PROVIDER);
}

static const char *name_of(kiln_arena *arena, const kiln_step *step,
                           const kiln_cuda_choice *choice) {
    const kiln_cuda_recipe *recipe = &choice->recipe;
    if (step->node->op == &kiln_op_plugin) return kiln_plugin_of(step->node->attrs)->name;
    if (!recipe->launches.count) return "in place";
    const char *entry = recipe->launches.at[recipe->launches.count - 1].entry;
    if (choice->origin == KILN_CUDA_FROM_PLAIN) return entry;
    if (choice->origin == KILN_CUDA_FROM_GENERIC) {
        return kiln_arena_printf(arena, "%s generic", entry);
    }
    return kiln_arena_printf(arena, "%s %llx", entry, (unsigned long long)choice->tactic);
}

static kiln_error *select_step(kiln_device *device, kiln_plan *plan, kiln_step *step) {
    kiln_cuda_choice *choice = KILN_NEW(&plan->memory, kiln_cuda_choice, 1);
    if (!choice) return kiln_out_of_memory();
    KILN_TRY(kiln_cuda_choose(device, step, &plan->memory, choice));
    const kiln_cuda_recipe *recipe = &choice->recipe;
    step->kernel = choice;
    step->kernel_name = name_of(&plan->memory, step, choice);
    step->scratch_size = recipe->scratch_size;
    for (size_t i = 0; i < recipe->merged.count; i++) recipe->merged.at[i]->merged_into = step;
    if (plan->is_tuning && !device->target.effort && choice->origin == KILN_CUDA_FROM_PROVIDER) {
        /* Another card of this architecture would estimate otherwise, and find no kernel. */
        kiln_cuda_record record = {kiln_cuda_step_size(step), {choice->tactic}, 1};
        KILN_TRY(kiln_cuda_tactics_add(&device->tactics, step->node, &record));
    }
    KILN_TRY(kiln_cuda_reserve_workspace(device, recipe));
    return kiln_cuda_library_keep(&device->library, recipe);
}

/* Last to first, so that a step that a later one merges is never described. */
static kiln_error *select_steps(kiln_device *device, kiln_plan *plan) {
    for (size_t s = 0; s < plan->steps.count; s++) {
        kiln_step *step = plan->steps.at[s];
        step->kernel = step->merged_into = NULL;
        step->scratch_size = 0;
    }
    for (size_t s = plan->steps.count; s-- > 0;) {
        kiln_step *step = plan->steps.at[s];
        if (step->merged_into) continue;
        KILN_TRY(kiln_error_at_node(select_step(device, plan, step), step->node));
    }
    return NULL;
}

kiln_error *kiln_cuda_select(kiln_device *device, kiln_plan *plan) {
    size_t failures;
    do {
        failures = device->library.failure_count;
        KILN_TRY(select_steps(device, plan));
        KILN_TRY(kiln_cuda_library_compile(&device->library));
    } while (device->library.failure_count != failures);
    return NULL;
}
