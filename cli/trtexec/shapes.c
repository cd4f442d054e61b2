#include "trtexec/shapes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "inputs.h"
#include "ir/graph.h"
#include "trtexec/log.h"

enum { MOST_PROFILES = 1024 };
static const char *const point_flags[] = {"minShapes", "optShapes", "maxShapes"};

/* A build can open a batch that the model fixes at 1. */
static bool fits(const kiln_port *port, const kiln_shape *shape, bool is_building) {
    bool is_fitting = shape->rank == port->rank && kiln_shape_is_valid(shape);
    for (int axis = 0; is_fitting && axis < port->rank; axis++) {
        int64_t size = port->shape[axis];
        is_fitting = size < 0 || size == shape->dims[axis] || (is_building && !axis && size == 1);
    }
    return is_fitting;
}

static bool could_be_values(const kiln_port *port, const kiln_shape *numbers) {
    return (port->dtype == KILN_I32 || port->dtype == KILN_I64) && port->rank <= 1 &&
           numbers->rank == (port->rank ? port->shape[0] : 1);
}

static kiln_shape correction(const kiln_port *port, const kiln_shape *given) {
    static const int orders[][4] = {{0, 2, 3, 1}, {0, 3, 1, 2}};
    kiln_shape shape = {.rank = 4};
    for (size_t i = 0; given->rank == 4 && i < KILN_COUNT_OF(orders); i++) {
        for (int axis = 0; axis < 4; axis++) shape.dims[axis] = given->dims[orders[i][axis]];
        if (fits(port, &shape, true)) return shape;
    }
    shape = cli_shape_of(port->shape, port->rank);
    for (int axis = 0; axis < shape.rank; axis++) {
        int from = axis + given->rank - shape.rank;
        bool is_usable = from >= 0 && given->dims[from] >= 0;
        if (shape.dims[axis] < 0) shape.dims[axis] = is_usable ? given->dims[from] : 1;
    }
    return shape;
}

static kiln_error *take_dims(const kiln_port *port, const kiln_shape *numbers, bool is_building,
                             trt_dims *out) {
    *out = (trt_dims){true, could_be_values(port, numbers), *numbers};
    if (out->are_values || fits(port, numbers, is_building)) return NULL;
    kiln_shape declared = cli_shape_of(port->shape, port->rank), right = correction(port, numbers);
    bool needs_build = fits(port, numbers, true);
    return CLI_MISTAKE("input '%s' is %s, which %s does not fit; %s%s:%s%s", port->name,
                       trt_dims_label(&declared).text, trt_dims_label(numbers).text,
                       needs_build ? "build the engine again with --optShapes=" : "did you mean ",
                       port->name, trt_dims_label(needs_build ? numbers : &right).text,
                       needs_build ? "" : "?");
}

static kiln_error *unknown_input(kiln_arena *arena, const char *name, trt_inputs inputs) {
    const char **names = KILN_NEW(arena, const char *, inputs.count);
    if (!names) return kiln_out_of_memory();
    for (size_t i = 0; i < inputs.count; i++) names[i] = inputs.at[i].name;
    return kiln_error_note(kiln_unknown_name("input", name, names, inputs.count),
                           "Cannot find input tensor with name \"%s\" in the network inputs", name);
}

/* Input i's dims go to out[i * stride]. A name with a '*' yields to one without. */
static kiln_error *take_entry(kiln_arena *arena, const trt_entry *entry, trt_inputs inputs,
                              bool is_building, trt_dims *out, size_t stride) {
    kiln_shape numbers;
    KILN_TRY(trt_parse_dims(entry->value, &numbers));
    bool is_found = false;
    for (size_t i = 0; i < inputs.count; i++) {
        if (!trt_name_matches(entry->name, inputs.at[i].name)) continue;
        is_found = true;
        if (strchr(entry->name, '*') && out[i * stride].is_given) continue;
        KILN_TRY(take_dims(&inputs.at[i], &numbers, is_building, &out[i * stride]));
    }
    return is_found ? NULL : unknown_input(arena, entry->name, inputs);
}

static kiln_error *take_flag(kiln_arena *arena, const trt_argument *flag, trt_inputs inputs,
                             bool is_building, trt_dims *out, size_t stride) {
    trt_entries entries = {0};
    KILN_TRY_NOTE(trt_parse_entries(arena, flag->value, &entries), "--%s", flag->name);
    kiln_error *mistakes = NULL;
    for (int wild = 0; wild < 2; wild++) {
        for (size_t i = 0; i < entries.count; i++) {
            if (wild != (strchr(entries.at[i].name, '*') != NULL)) continue;
            kiln_error *error = take_entry(arena, &entries.at[i], inputs, is_building, out, stride);
            mistakes = kiln_error_join(mistakes, kiln_error_note(error, "--%s", flag->name));
        }
    }
    return mistakes;
}

static kiln_error *take_run_shapes(trt_arguments *arguments, trt_inputs inputs, bool is_building,
                                   trt_dims *out) {
    kiln_error *mistakes = NULL;
    for (size_t i = 0; i < arguments->given.count; i++) {
        const trt_argument *flag = &arguments->given.at[i];
        if (strcmp(flag->name, "shapes") != 0) continue;
        mistakes = kiln_error_join(mistakes,
                                   take_flag(&arguments->arena, flag, inputs, is_building, out, 1));
    }
    return mistakes;
}

/* Sizes that the model leaves open stay -1. */
static void take_batch(const trt_arguments *arguments, const kiln_port *port, trt_dims *points) {
    int64_t most = (int64_t)trt_number(arguments, "maxBatch", trt_number(arguments, "batch", 0));
    int64_t best = (int64_t)trt_number(arguments, "batch", (double)most);
    for (int point = 0; most && port->rank && point < TRT_POINTS; point++) {
        points[point] = (trt_dims){true, false, cli_shape_of(port->shape, port->rank)};
        points[point].numbers.dims[0] = point == TRT_MIN ? 1 : point == TRT_OPT ? best : most;
    }
}

static kiln_error *complete(const kiln_port *port, trt_dims *points) {
    static const int stand_ins[][2] = {{TRT_OPT, TRT_MAX}, {TRT_MAX, TRT_MIN}, {TRT_OPT, TRT_MIN}};
    for (int choice = 0; choice < 2; choice++) {
        for (int point = 0; point < TRT_POINTS; point++) {
            if (!points[point].is_given) points[point] = points[stand_ins[point][choice]];
        }
    }
    const kiln_shape *min = &points[TRT_MIN].numbers, *opt = &points[TRT_OPT].numbers;
    const kiln_shape *max = &points[TRT_MAX].numbers;
    for (int axis = 0; axis < opt->rank; axis++) {
        if (min->dims[axis] <= opt->dims[axis] && opt->dims[axis] <= max->dims[axis]) continue;
        return CLI_MISTAKE("input '%s' needs min <= opt <= max, but has %s, %s and %s", port->name,
                           trt_dims_label(min).text, trt_dims_label(opt).text,
                           trt_dims_label(max).text);
    }
    return NULL;
}

static kiln_error *reach_profile(kiln_arena *arena, size_t index, trt_inputs inputs,
                                 trt_profiles *profiles) {
    if (index >= MOST_PROFILES) return CLI_MISTAKE("--profile must be below %d", MOST_PROFILES);
    while (profiles->count <= index) {
        trt_profile profile = kiln_arena_array(arena, inputs.count, sizeof *profile);
        if (!profile) return kiln_out_of_memory();
        KILN_TRY_PUSH(arena, profiles, profile);
    }
    return NULL;
}

static kiln_error *take_points(trt_arguments *arguments, trt_inputs inputs, trt_profiles *out) {
    kiln_arena *arena = &arguments->arena;
    size_t current = 0;
    kiln_error *mistakes = reach_profile(arena, 0, inputs, out);
    for (size_t i = 0; i < arguments->given.count && current < out->count; i++) {
        const trt_argument *flag = &arguments->given.at[i];
        if (!strcmp(flag->name, "profile")) {
            current = (size_t)strtod(flag->value, NULL);
            mistakes = kiln_error_join(mistakes, reach_profile(arena, current, inputs, out));
        }
        for (int point = 0; point < TRT_POINTS; point++) {
            if (strcmp(flag->name, point_flags[point]) != 0) continue;
            trt_dims *first = &out->at[current][0][point];
            mistakes =
                kiln_error_join(mistakes, take_flag(arena, flag, inputs, true, first, TRT_POINTS));
        }
    }
    return mistakes;
}

kiln_error *trt_read_profiles(trt_arguments *arguments, trt_inputs inputs, trt_profiles *out) {
    trt_dims *run = KILN_NEW(&arguments->arena, trt_dims, inputs.count);
    if (!run) return kiln_out_of_memory();
    kiln_error *mistakes = take_points(arguments, inputs, out);
    KILN_TRY(kiln_error_join(mistakes, take_run_shapes(arguments, inputs, true, run)));
    for (size_t p = 0; p < out->count; p++) {
        for (size_t i = 0; i < inputs.count; i++) {
            trt_dims *points = out->at[p][i];
            if (!points[TRT_MIN].is_given && !points[TRT_OPT].is_given &&
                !points[TRT_MAX].is_given) {
                points[TRT_OPT] = run[i];
                if (!run[i].is_given) take_batch(arguments, &inputs.at[i], points);
            }
            KILN_TRY(complete(&inputs.at[i], points));
        }
    }
    return NULL;
}

kiln_error *trt_profile_specs(kiln_arena *arena, trt_profile profile, trt_inputs inputs,
                              kiln_strings *out) {
    cli_words specs = {0};
    for (size_t i = 0; i < inputs.count; i++) {
        const trt_dims *points = profile[i];
        if (!points->is_given || points->are_values) continue;
        const char *spec = kiln_arena_printf(arena, "%s=", inputs.at[i].name);
        for (int axis = 0; spec && axis < points->numbers.rank; axis++) {
            const char *joint = axis ? "x" : "";
            spec = points->numbers.dims[axis] < 0
                       ? kiln_arena_printf(arena, "%s%s?", spec, joint)
                       : kiln_arena_printf(arena, "%s%s%" PRId64 "..%" PRId64 "..%" PRId64, spec,
                                           joint, points[TRT_MIN].numbers.dims[axis],
                                           points[TRT_OPT].numbers.dims[axis],
                                           points[TRT_MAX].numbers.dims[axis]);
        }
        if (!spec) return kiln_out_of_memory();
        KILN_TRY_PUSH(arena, &specs, spec);
    }
    *out = cli_strings(&specs);
    return NULL;
}

/* True if a size had to be guessed. */
static bool choose_from_profile(const trt_arguments *arguments, const kiln_engine *engine,
                                size_t profile, size_t index, kiln_shape *out) {
    const kiln_port *port = kiln_engine_input(engine, index);
    int64_t unused[KILN_MAX_RANK];
    out->rank = port->rank;
    kiln_engine_profile(engine, profile, index, unused, out->dims, unused);
    bool has_batch = trt_value(arguments, "batch") || trt_value(arguments, "maxBatch");
    if (has_batch && port->rank) out->dims[0] = (int64_t)trt_number(arguments, "batch", 1);
    bool is_guess = false;
    for (int axis = 0; axis < port->rank; axis++) {
        is_guess |= out->dims[axis] < 0;
        if (out->dims[axis] < 0) out->dims[axis] = 1;
    }
    if (!is_guess) return false;
    trt_log('W',
            "Dynamic dimensions required for input: %s, but no shapes were provided. Automatically "
            "overriding shape to: %s",
            port->name, trt_dims_label(out).text);
    return true;
}

kiln_error *trt_choose_shapes(trt_arguments *arguments, const kiln_engine *engine,
                              const trt_profiles *built, trt_dims *out) {
    size_t count = kiln_engine_input_count(engine), profiles = kiln_engine_profile_count(engine);
    size_t profile = (size_t)trt_number(arguments, "useProfile", 0);
    if (profile >= profiles) {
        return CLI_MISTAKE("--useProfile: the engine has profiles 0 to %zu", profiles - 1);
    }
    kiln_port *ports = KILN_NEW(&arguments->arena, kiln_port, count);
    if (!ports) return kiln_out_of_memory();
    for (size_t i = 0; i < count; i++) ports[i] = *kiln_engine_input(engine, i);
    KILN_TRY(take_run_shapes(arguments, (trt_inputs){ports, count}, false, out));
    bool has_guessed = false;
    for (size_t i = 0; i < count; i++) {
        if (out[i].is_given) continue;
        if (built->count && built->at[profile][i][TRT_OPT].are_values) {
            out[i] = built->at[profile][i][TRT_OPT];
        } else {
            has_guessed |= choose_from_profile(arguments, engine, profile, i, &out[i].numbers);
        }
    }
    if (has_guessed) {
        trt_log('W', "That only decides what is timed: the engine is still dynamic. Choose other "
                     "sizes with --shapes.");
    }
    return NULL;
}
