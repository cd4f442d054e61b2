/* The network that trtexec builds. */
#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "import/network/network.h"
#include "trtexec/source.h"

static kiln_error *list_values(trt_arguments *arguments, const char *flag, cli_words *out) {
    for (size_t i = 0; i < arguments->given.count; i++) {
        const trt_argument *given = &arguments->given.at[i];
        if (!strcmp(given->name, flag)) KILN_TRY(trt_split(&arguments->arena, given->value, out));
    }
    return NULL;
}

static kiln_error *parse_uff_input(kiln_arena *arena, const char *text, kiln_uff_input *out) {
    size_t length = strcspn(text, ",");
    char *name = kiln_arena_printf(arena, "%s", text);
    kiln_shape *shape = KILN_NEW(arena, kiln_shape, 1);
    if (!name || !shape) return kiln_out_of_memory();
    if (!name[length]) return CLI_MISTAKE("write NAME,C,H,W");
    name[length] = 0;
    for (char *comma = name + length + 1; (comma = strchr(comma, ','));) *comma = 'x';
    KILN_TRY(trt_parse_dims(name + length + 1, shape));
    *out = (kiln_uff_input){name, shape->dims, shape->rank};
    return NULL;
}

static kiln_error *parse_uff(trt_arguments *arguments, const cli_words *outputs,
                             kiln_network *network) {
    KILN_VEC(kiln_uff_input) inputs = {0};
    for (size_t i = 0; i < arguments->given.count; i++) {
        const trt_argument *given = &arguments->given.at[i];
        if (strcmp(given->name, "uffInput") != 0) continue;
        kiln_uff_input input = {0};
        KILN_TRY_NOTE(parse_uff_input(&arguments->arena, given->value, &input), "--uffInput=%s",
                      given->value);
        input.is_channels_last = trt_value(arguments, "uffNHWC");
        KILN_TRY_PUSH(&arguments->arena, &inputs, input);
    }
    const char *path = trt_value(arguments, "uff");
    kiln_bytes file;
    KILN_TRY(kiln_file_map(path, &file));
    kiln_error *error = kiln_network_parse_uff(network, file.data, file.size, inputs.at,
                                               inputs.count, cli_strings(outputs));
    kiln_file_unmap(file);
    return kiln_error_note(error, "%s", path);
}

/* With copies of the names and the shapes, since those that a network gives do not last. */
static kiln_error *describe(kiln_arena *arena, kiln_network *network, kiln_strings names,
                            kiln_tensor **out_tensors) {
    kiln_tensor *tensors = *out_tensors = KILN_NEW(arena, kiln_tensor, names.count);
    for (size_t i = 0; tensors && i < names.count; i++) {
        kiln_tensor *x = &tensors[i];
        KILN_TRY(kiln_network_tensor(network, names.at[i], x));
        x->name = kiln_arena_printf(arena, "%s", x->name);
        x->shape = kiln_arena_copy(arena, x->shape, (size_t)x->rank * sizeof *x->shape);
        if (!x->name || !x->shape) return kiln_out_of_memory();
    }
    return tensors ? NULL : kiln_out_of_memory();
}

static kiln_error *parse_format(const char *format, kiln_dtype *dtype) {
    static const char *const types[] = {
        [KILN_F32] = "fp32",  [KILN_F16] = "fp16",  [KILN_BF16] = "bf16", [KILN_I8] = "int8",
        [KILN_I32] = "int32", [KILN_I64] = "int64", [KILN_U8] = "uint8",  [KILN_BOOL] = "bool"};
    const char *colon = strchr(format, ':'), *layout = colon ? colon + 1 : format;
    while (layout && (strncmp(layout, "chw", 3) != 0 || (layout[3] && layout[3] != '+'))) {
        layout = strchr(layout, '+');
        if (layout) layout++;
    }
    if (!layout) return CLI_MISTAKE("Kiln's inputs and outputs are dense: write TYPE:chw");
    if (!colon) return NULL;
    for (kiln_dtype type = 0; type < KILN_COUNT_OF(types); type++) {
        if (!types[type] || strlen(types[type]) != (size_t)(colon - format)) continue;
        if (strncmp(types[type], format, strlen(types[type])) != 0) continue;
        if (type == KILN_I8 && kiln_is_float(*dtype)) {
            return CLI_MISTAKE("Kiln has no scaled INT8 inputs or outputs; use fp16 or fp32");
        }
        *dtype = type;
        return NULL;
    }
    return CLI_MISTAKE("the type must be fp32, fp16, bf16, int8, uint8, int32, int64 or bool");
}

static kiln_error *replace_name(kiln_arena *arena, kiln_strings *names, const char *old,
                                const char *new) {
    const char **copy = kiln_arena_copy(arena, names->at, names->count * sizeof *copy);
    for (size_t i = 0; copy && i < names->count; i++) {
        if (!strcmp(copy[i], old)) copy[i] = new;
    }
    names->at = copy;
    return copy ? NULL : kiln_out_of_memory();
}

/* The port keeps its name, and the model's layers get another for the tensor. */
static kiln_error *convert_port(kiln_arena *arena, kiln_network *network, const char *name,
                                bool is_input, kiln_dtype to) {
    const char *inner = kiln_arena_printf(arena, "%s (inner)", name);
    if (!inner) return kiln_out_of_memory();
    for (size_t i = 0; kiln_network_layer(network, i); i++) {
        kiln_layer layer = *kiln_network_layer(network, i);
        KILN_TRY(replace_name(arena, &layer.inputs, name, inner));
        KILN_TRY(replace_name(arena, &layer.outputs, name, inner));
        KILN_TRY(kiln_network_edit_layer(network, i, &layer));
    }
    int64_t code = kiln_onnx_code_of(to);
    kiln_layer cast = {
        name, "Cast", {is_input ? &name : &inner, 1}, {is_input ? &inner : &name, 1}};
    return kiln_network_add_layer(network, &cast,
                                  &(kiln_attribute){"to", KILN_ATTRIBUTE_INT, &code, 1}, 1);
}

static kiln_error *apply_formats(trt_arguments *arguments, kiln_network *network, bool is_input) {
    kiln_arena *arena = &arguments->arena;
    const char *flag = is_input ? "inputIOFormats" : "outputIOFormats";
    cli_words formats = {0};
    KILN_TRY(list_values(arguments, flag, &formats));
    if (!formats.count) return NULL;
    kiln_strings names = (is_input ? kiln_network_inputs : kiln_network_outputs)(network);
    if (formats.count != 1 && formats.count != names.count) {
        return CLI_MISTAKE("--%s needs one format, or one for each of %zu tensors", flag,
                           names.count);
    }
    kiln_tensor *ports;
    KILN_TRY(describe(arena, network, names, &ports));
    for (size_t i = 0; i < names.count; i++) {
        const char *format = formats.at[i % formats.count];
        kiln_dtype own = ports[i].dtype;
        KILN_TRY_NOTE(parse_format(format, &ports[i].dtype), "--%s=%s", flag, format);
        if (ports[i].dtype == own) continue;
        KILN_TRY(
            convert_port(arena, network, ports[i].name, is_input, is_input ? own : ports[i].dtype));
    }
    return is_input ? kiln_network_set_inputs(network, ports, names.count) : NULL;
}

static kiln_error *parse_model(trt_arguments *arguments, kiln_network *network) {
    cli_words outputs = {0};
    KILN_TRY(list_values(arguments, "output", &outputs));
    if (trt_value(arguments, "uff")) return parse_uff(arguments, &outputs, network);
    KILN_TRY(kiln_network_parse(network, trt_value(arguments, "onnx"), NULL, 0));
    return outputs.count ? kiln_network_set_outputs(network, cli_strings(&outputs)) : NULL;
}

static kiln_error *mark_debug_tensors(trt_arguments *arguments, kiln_network *network) {
    cli_words outputs = {0};
    kiln_strings own = kiln_network_outputs(network);
    for (size_t i = 0; i < own.count; i++) KILN_TRY_PUSH(&arguments->arena, &outputs, own.at[i]);
    KILN_TRY(list_values(arguments, "markDebug", &outputs));
    return kiln_network_set_outputs(network, cli_strings(&outputs));
}

kiln_error *trt_define_network(trt_arguments *arguments, kiln_network *network,
                               trt_inputs *out_inputs) {
    KILN_TRY(parse_model(arguments, network));
    KILN_TRY(apply_formats(arguments, network, true));
    KILN_TRY(apply_formats(arguments, network, false));
    KILN_TRY(mark_debug_tensors(arguments, network));
    kiln_strings names = kiln_network_inputs(network);
    kiln_tensor *tensors;
    KILN_TRY(describe(&arguments->arena, network, names, &tensors));
    kiln_port *ports = KILN_NEW(&arguments->arena, kiln_port, names.count);
    for (size_t i = 0; ports && i < names.count; i++) {
        const kiln_tensor *x = &tensors[i];
        ports[i] = (kiln_port){x->name, x->shape, x->shape, x->rank, x->dtype};
    }
    *out_inputs = (trt_inputs){ports, names.count};
    return ports ? NULL : kiln_out_of_memory();
}

static void print_values(const trt_dims *points, kiln_text *out) {
    for (int point = 0; point < TRT_POINTS; point++) {
        const kiln_shape *values = &points[point].numbers;
        for (int i = 0; i < values->rank; i++) {
            kiln_text_printf(out, "%s%" PRId64, i ? ", " : point ? "], [" : "[[", values->dims[i]);
        }
    }
    kiln_text_puts(out, "]]");
}

kiln_error *trt_note_shape_inputs(kiln_network *network, trt_inputs inputs,
                                  const trt_profiles *profiles) {
    kiln_text notes = {0};
    bool has_any = false;
    for (size_t p = 0; p < profiles->count; p++) {
        kiln_text_puts(&notes, p ? "}, {" : "{\"shape_inputs\": [{");
        for (size_t i = 0, listed = 0; i < inputs.count; i++) {
            if (!profiles->at[p][i]->are_values) continue;
            has_any = true;
            if (listed++) kiln_text_puts(&notes, ", ");
            kiln_text_json_string(&notes, inputs.at[i].name);
            kiln_text_puts(&notes, ": ");
            print_values(profiles->at[p][i], &notes);
        }
    }
    kiln_text_puts(&notes, "}]}");
    kiln_error *error = notes.failed ? kiln_out_of_memory() : NULL;
    if (!error && has_any) {
        error = kiln_network_add_metadata(network, "tensorkiln.compat.tensorrt", notes.data);
    }
    kiln_text_free(&notes);
    return error;
}
