#include "trtexec/bindings.h"

#include <string.h>

#include "base/file.h"
#include "inputs.h"
#include "ir/graph.h"
#include "trtexec/log.h"

kiln_view trt_view(const kiln_tensor *tensor) {
    return (kiln_view){tensor->dtype, cli_shape_of(tensor->shape, tensor->rank), tensor->data};
}

static kiln_error *act_on_entry(trt_arguments *arguments, const trt_entry *entry,
                                const kiln_tensor *tensors, size_t count, trt_file_fn *act) {
    cli_words others = {0};
    for (size_t i = 0; i < count; i++) {
        if (trt_name_matches(entry->name, tensors[i].name)) {
            KILN_TRY(act(arguments, &tensors[i], entry->value));
        } else {
            KILN_TRY_PUSH(&arguments->arena, &others, tensors[i].name);
        }
    }
    return others.count < count ? NULL : kiln_unknown_name("tensor", entry->name, others.at, count);
}

kiln_error *trt_each_file(trt_arguments *arguments, const char *flag, const kiln_tensor *tensors,
                          size_t count, trt_file_fn *act) {
    trt_entries entries = {0};
    kiln_error *mistakes = trt_entries_of(arguments, flag, &entries);
    for (size_t i = 0; i < entries.count; i++) {
        kiln_error *error = act_on_entry(arguments, &entries.at[i], tensors, count, act);
        mistakes = kiln_error_join(mistakes, kiln_error_note(error, "--%s", flag));
    }
    return mistakes;
}

kiln_error *trt_map_raw(const kiln_tensor *tensor, const char *path, kiln_bytes *out) {
    KILN_TRY(kiln_file_map(path, out));
    kiln_view view = trt_view(tensor);
    size_t size = out->size, wanted = kiln_view_size(&view);
    if (size == wanted) return NULL;
    bool is_npy = size > 6 && !memcmp(out->data, "\x93NUMPY", 6);
    kiln_file_unmap(*out);
    return CLI_MISTAKE("Unexpected file size for input file: '%s' has %zu bytes, but '%s' is %s of "
                       "%s, which is %zu; write it with array.astype('%s').tofile()%s",
                       path, size, tensor->name, trt_dims_label(&view.shape).text,
                       kiln_dtype_name(view.dtype), wanted, kiln_dtype_name(view.dtype),
                       is_npy ? ", since a .npy file has a header" : "");
}

static kiln_error *load_input(const trt_arguments *arguments, const kiln_tensor *tensor,
                              const char *path) {
    (void)arguments;
    kiln_bytes file;
    KILN_TRY(trt_map_raw(tensor, path, &file));
    if (file.size) memcpy(tensor->data, file.data, file.size);
    kiln_file_unmap(file);
    return NULL;
}

static void invent(const kiln_view *view, uint64_t seed, bool has_safe_integers) {
    uint64_t state = kiln_hash(&seed, sizeof seed, 0);
    for (int64_t i = 0, count = kiln_shape_count(&view->shape); i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U; /* Knuth's generator. */
        int64_t byte = (int64_t)(state >> 56);
        if (kiln_is_float(view->dtype)) {
            kiln_store_float(view->dtype, view->data, i, (double)(state >> 40) * 0x1p-23 - 1);
        } else if (kiln_is_signed_integer(view->dtype)) {
            kiln_store_int(view->dtype, view->data, i, has_safe_integers ? 1 : byte - 128);
        } else {
            kiln_store_int(view->dtype, view->data, i, view->dtype == KILN_BOOL ? byte & 1 : byte);
        }
    }
}

static kiln_error *fill_inputs(trt_arguments *arguments, const trt_dims *dims,
                               const trt_bindings *bindings, bool has_safe_integers) {
    for (size_t i = 0; i < bindings->input_count; i++) {
        kiln_view view = trt_view(&bindings->inputs[i]);
        invent(&view, i, has_safe_integers);
        for (int k = 0; dims[i].are_values && k < dims[i].numbers.rank; k++) {
            kiln_store_int(view.dtype, view.data, k, dims[i].numbers.dims[k]);
        }
    }
    return trt_each_file(arguments, "loadInputs", bindings->inputs, bindings->input_count,
                         load_input);
}

/* Gives the tensor memory and a shape of its own. */
static kiln_error *allocate(kiln_arena *arena, kiln_tensor *tensor, const char *role) {
    kiln_view view = trt_view(tensor);
    if (!kiln_shape_is_valid(&view.shape)) return CLI_MISTAKE("'%s' is too large", tensor->name);
    tensor->shape = kiln_arena_copy(arena, view.shape.dims, sizeof view.shape.dims);
    tensor->data = kiln_arena_array(arena, kiln_view_size(&view), 1);
    trt_log('I', "%s binding for %s with dimensions %s is created.", role, tensor->name,
            trt_dims_label(&view.shape).text);
    return tensor->shape && tensor->data ? NULL : kiln_out_of_memory();
}

static kiln_error *first_run(trt_arguments *arguments, kiln_context *context, const trt_dims *dims,
                             const trt_bindings *b) {
    KILN_TRY(fill_inputs(arguments, dims, b, false));
    kiln_error *error = kiln_context_run(context, NULL, b->inputs, b->input_count);
    if (kiln_error_status(error) == KILN_INVALID_ARGUMENT) {
        /* TensorRT does not check indices, so trtexec gets away with any integers. */
        kiln_error_free(error);
        KILN_TRY(fill_inputs(arguments, dims, b, true));
        error = kiln_context_run(context, NULL, b->inputs, b->input_count);
        if (!error) trt_log('W', "Random integers do not suit this model, so they are all 1.");
    }
    for (size_t i = 0; !error && i < b->output_count; i++) {
        kiln_view result = cli_output_view(context, i);
        b->outputs[i] = *kiln_context_output(context, i);
        error = allocate(&arguments->arena, &b->outputs[i], "Output");
        if (!error && result.data) memcpy(b->outputs[i].data, result.data, kiln_view_size(&result));
    }
    return error;
}

kiln_error *trt_bind(trt_arguments *arguments, kiln_engine *engine, const trt_profiles *built,
                     trt_bindings *out) {
    kiln_arena *arena = &arguments->arena;
    out->input_count = kiln_engine_input_count(engine);
    out->output_count = kiln_engine_output_count(engine);
    out->inputs = KILN_NEW(arena, kiln_tensor, out->input_count);
    out->outputs = KILN_NEW(arena, kiln_tensor, out->output_count);
    trt_dims *dims = KILN_NEW(arena, trt_dims, out->input_count);
    if (!out->inputs || !out->outputs || !dims) return kiln_out_of_memory();
    KILN_TRY(trt_choose_shapes(arguments, engine, built, dims));
    for (size_t i = 0; i < out->input_count; i++) {
        const kiln_port *port = kiln_engine_input(engine, i);
        const int64_t *shape = dims[i].are_values ? port->shape : dims[i].numbers.dims;
        out->inputs[i] = (kiln_tensor){port->name, NULL, shape, port->rank, port->dtype};
        KILN_TRY(allocate(arena, &out->inputs[i], "Input"));
    }
    kiln_context *context;
    KILN_TRY(kiln_context_create(engine, &context));
    kiln_error *error = first_run(arguments, context, dims, out);
    kiln_context_destroy(context);
    if (kiln_error_status(error) != KILN_INVALID_ARGUMENT || trt_value(arguments, "loadInputs"))
        return error;
    return kiln_error_join(error, CLI_MISTAKE("The model does not run on these inputs; give sizes "
                                              "with --shapes, or data with --loadInputs"));
}
