#include "inputs.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "console.h"
#include "import/request.h"
#include "npy.h"
#include "source.h"

kiln_shape cli_shape_of(const int64_t *sizes, int32_t rank) {
    kiln_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++) shape.dims[axis] = sizes[axis];
    return shape;
}

kiln_view cli_output_view(const kiln_context *context, size_t index) {
    const kiln_tensor *output = kiln_context_output(context, index);
    return (kiln_view){output->dtype, cli_shape_of(output->shape, output->rank), output->data};
}

/* The FILE of NAME=FILE, or all of a bare FILE. Both may hold '=' themselves. */
static const char *file_of(const char *assignment) {
    const char *first = strchr(assignment, '=');
    for (const char *sign = first; sign; sign = strchr(sign + 1, '=')) {
        if (!access(sign + 1, F_OK)) return sign + 1;
    }
    return first && access(assignment, F_OK) ? first + 1 : assignment;
}

kiln_error *cli_check_input_files(const cli_options *options) {
    kiln_error *mistakes = NULL;
    for (size_t i = 0; i < options->inputs.count; i++) {
        const char *path = file_of(options->inputs.at[i]);
        if (!access(path, R_OK)) continue;
        kiln_error *error = kiln_file_error("open", path);
        const char *hint = *path == '~' ? " (the shell does not expand this ~; use $HOME)" : "";
        mistakes = kiln_error_join(mistakes, kiln_error_note(error, "--input%s", hint));
    }
    return mistakes;
}

static kiln_error *start_inputs(const kiln_engine *engine, cli_inputs *out) {
    *out = (cli_inputs){.engine = engine, .count = kiln_engine_input_count(engine)};
    out->arrays = KILN_NEW(&out->arena, kiln_view, out->count);
    return out->arrays ? NULL : kiln_out_of_memory();
}

static kiln_error *allocate(kiln_arena *arena, kiln_view *array) {
    if (!kiln_shape_is_valid(&array->shape)) {
        return CLI_MISTAKE("the shape %s is too large", kiln_shape_label(&array->shape).text);
    }
    array->data = kiln_arena_array(arena, kiln_view_size(array), 1);
    return array->data ? NULL : kiln_out_of_memory();
}

kiln_error *cli_convert_input(kiln_arena *arena, const kiln_port *port, const kiln_log *log,
                              kiln_view *array) {
    bool is_float = array->dtype == KILN_F64 && kiln_is_float(port->dtype);
    bool is_integer = array->dtype == KILN_I64 && kiln_is_integer(port->dtype);
    if (array->dtype == port->dtype || !(is_float || is_integer)) return NULL;
    kiln_view converted = {port->dtype, array->shape};
    KILN_TRY(allocate(arena, &converted));
    for (int64_t i = 0, count = kiln_shape_count(&array->shape); i < count; i++) {
        if (is_float) {
            kiln_store_float(port->dtype, converted.data, i, ((const double *)array->data)[i]);
            continue;
        }
        int64_t value = ((const int64_t *)array->data)[i];
        kiln_store_int(port->dtype, converted.data, i, value);
        if (kiln_load_float(port->dtype, converted.data, i) == (double)value) continue;
        return CLI_MISTAKE("input '%s' is %s, which cannot hold the array's value %lld", port->name,
                           kiln_dtype_name(port->dtype), (long long)value);
    }
    kiln_logf(log, KILN_LOG_NOTICE, "input '%s' is %s, and was converted to %s", port->name,
              kiln_dtype_name(array->dtype), kiln_dtype_name(port->dtype));
    *array = converted;
    return NULL;
}

static kiln_error *find_input(cli_inputs *inputs, const char *assignment, const char *path,
                              size_t *out_index) {
    if (path == assignment) {
        *out_index = 0;
        if (inputs->count == 1) return NULL;
        return CLI_MISTAKE("the model has %zu inputs, so write NAME=%s", inputs->count, path);
    }
    char *name = kiln_arena_string(&inputs->arena, assignment, (size_t)(path - 1 - assignment));
    return name ? kiln_engine_find_input(inputs->engine, name, out_index) : kiln_out_of_memory();
}

static kiln_error *read_input(cli_inputs *inputs, const char *assignment, bool *is_named) {
    const char *path = file_of(assignment);
    size_t index = 0;
    KILN_TRY_NOTE(find_input(inputs, assignment, path, &index), "--input");
    const kiln_port *port = kiln_engine_input(inputs->engine, index);
    if (is_named[index]) return CLI_MISTAKE("--input: '%s' is given more than once", port->name);
    is_named[index] = true;
    KILN_TRY(cli_npy_read(&inputs->arena, path, &inputs->arrays[index]));
    return kiln_error_note(
        cli_convert_input(&inputs->arena, port, &cli_log, &inputs->arrays[index]), "%s", path);
}

kiln_error *cli_read_inputs(const cli_options *options, const kiln_engine *engine, bool needs_all,
                            cli_inputs *out) {
    KILN_TRY(start_inputs(engine, out));
    bool *is_named = KILN_NEW(&out->arena, bool, out->count);
    if (!is_named) return kiln_out_of_memory();
    kiln_error *mistakes = NULL;
    for (size_t i = 0; i < options->inputs.count; i++) {
        mistakes = kiln_error_join(mistakes, read_input(out, options->inputs.at[i], is_named));
    }
    for (size_t i = 0; needs_all && i < out->count; i++) {
        if (is_named[i]) continue;
        const kiln_port *port = kiln_engine_input(engine, i);
        kiln_shape shape = cli_shape_of(port->shape, port->rank);
        mistakes = kiln_error_join(
            mistakes,
            CLI_MISTAKE("input '%s' (%s%s) is missing: add --input %s=FILE.npy", port->name,
                        kiln_dtype_name(port->dtype), kiln_shape_label(&shape).text, port->name));
    }
    return mistakes;
}

/* Floats lie in [0, 1) and bytes cover their range. Other integers are 1, which is valid as a
 * token, a mask, a count and most indices. Booleans are false. */
static void fill(const kiln_view *array, uint64_t seed) {
    for (int64_t i = 0, count = kiln_shape_count(&array->shape); i < count; i++) {
        uint64_t bits = kiln_hash(&i, sizeof i, seed);
        double value = kiln_is_float(array->dtype) ? (double)(bits >> 40) * 0x1p-24
                       : array->dtype == KILN_U8   ? (double)(bits >> 56)
                                                   : array->dtype != KILN_BOOL;
        kiln_store_float(array->dtype, array->data, i, value);
    }
}

/* Puts a --shape's sizes in `shapes`, which holds one for each input. */
static kiln_error *apply_shape(const cli_inputs *inputs, const kiln_shape_request *request,
                               kiln_shape *shapes) {
    size_t index;
    KILN_TRY(kiln_engine_find_input(inputs->engine, request->name, &index));
    const kiln_port *port = kiln_engine_input(inputs->engine, index);
    kiln_shape declared = cli_shape_of(port->shape, port->rank);
    bool fits = request->rank == port->rank;
    for (int axis = 0; fits && axis < port->rank; axis++) {
        int64_t size = request->sizes[axis].best;
        if (size >= 0) shapes[index].dims[axis] = size;
        fits = size < 0 || port->shape[axis] < 0 || size == port->shape[axis];
    }
    if (!fits) {
        return CLI_MISTAKE("%s does not fit input '%s', which is %s", request->spec, port->name,
                           kiln_shape_label(&declared).text);
    }
    const kiln_view *given = &inputs->arrays[index];
    if (given->dtype && !kiln_shape_equal(&given->shape, &shapes[index])) {
        kiln_logf(&cli_log, KILN_LOG_NOTICE, "input '%s' runs at its file's shape, %s", port->name,
                  kiln_shape_label(&given->shape).text);
    }
    return NULL;
}

static kiln_error *apply_shapes(const cli_options *options, const cli_inputs *inputs,
                                kiln_shape *shapes) {
    kiln_build_options build = cli_build_options(options);
    kiln_import_request request = {0};
    kiln_error *mistakes = kiln_import_request_init(&request, &build);
    for (size_t i = 0; i < request.shapes.count; i++) {
        kiln_error *error = apply_shape(inputs, &request.shapes.at[i], shapes);
        mistakes = kiln_error_join(mistakes, kiln_error_note(error, "--shape"));
    }
    kiln_import_request_free(&request);
    return mistakes;
}

static void close_open_sizes(const kiln_port *port, kiln_shape *shape) {
    bool is_guess = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] >= 0) continue;
        shape->dims[axis] = 1;
        is_guess |= axis > 0;
    }
    if (!is_guess) return;
    kiln_logf(&cli_log, KILN_LOG_NOTICE,
              "input '%s' has open sizes, and is taken as %s: choose them with --shape %s=DIMS",
              port->name, kiln_shape_label(shape).text, port->name);
}

kiln_error *cli_invent_inputs(const cli_options *options, cli_inputs *inputs) {
    kiln_shape *shapes = KILN_NEW(&inputs->arena, kiln_shape, inputs->count);
    if (!shapes) return kiln_out_of_memory();
    for (size_t i = 0; i < inputs->count; i++) {
        const kiln_port *port = kiln_engine_input(inputs->engine, i);
        shapes[i] = cli_shape_of(port->shape, port->rank);
        for (int axis = 0; axis < port->rank; axis++) {
            if (port->shape[axis] < 0) shapes[i].dims[axis] = port->tuned_shape[axis];
        }
    }
    KILN_TRY(apply_shapes(options, inputs, shapes));
    for (size_t i = 0; i < inputs->count; i++) {
        if (inputs->arrays[i].dtype) continue;
        const kiln_port *port = kiln_engine_input(inputs->engine, i);
        close_open_sizes(port, &shapes[i]);
        inputs->arrays[i] = (kiln_view){port->dtype, shapes[i]};
        KILN_TRY_NOTE(allocate(&inputs->arena, &inputs->arrays[i]), "input '%s'", port->name);
        fill(&inputs->arrays[i], i);
    }
    return NULL;
}

kiln_error *cli_rebatch_inputs(const cli_inputs *inputs, int64_t batch, cli_inputs *out) {
    KILN_TRY(start_inputs(inputs->engine, out));
    for (size_t i = 0; i < inputs->count; i++) {
        const kiln_port *port = kiln_engine_input(inputs->engine, i);
        const kiln_view *from = &inputs->arrays[i];
        kiln_view *to = &out->arrays[i];
        *to = *from;
        if (port->rank && port->shape[0] < 0) to->shape.dims[0] = batch;
        KILN_TRY(allocate(&out->arena, to));
        size_t have = kiln_view_size(from), want = kiln_view_size(to);
        for (size_t done = 0; have && done < want; done += have) {
            memcpy((char *)to->data + done, from->data, have < want - done ? have : want - done);
        }
    }
    return NULL;
}

kiln_tensor *cli_input_tensors(cli_inputs *inputs) {
    kiln_tensor *tensors = KILN_NEW(&inputs->arena, kiln_tensor, inputs->count);
    for (size_t i = 0; tensors && i < inputs->count; i++) {
        const kiln_view *array = &inputs->arrays[i];
        tensors[i] = (kiln_tensor){.data = array->data,
                                   .shape = array->shape.dims,
                                   .rank = array->shape.rank,
                                   .dtype = array->dtype};
    }
    return tensors;
}
