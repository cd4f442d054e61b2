/* Printing, writing and comparing the results. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "console.h"
#include "trtexec/bindings.h"
#include "trtexec/log.h"

/* JSON has no NaN or infinity; these spellings are the ones that Python reads. */
static void print_values(const kiln_view *view, const char *separator, kiln_text *out) {
    for (int64_t i = 0, count = kiln_shape_count(&view->shape); i < count; i++) {
        if (i) kiln_text_puts(out, separator);
        double value = kiln_load_float(view->dtype, view->data, i);
        if (!kiln_is_float(view->dtype)) {
            kiln_text_printf(out, "%" PRId64, kiln_load_int(view->dtype, view->data, i));
        } else if (isfinite(value)) {
            kiln_text_printf(out, "%.9g", value);
        } else {
            kiln_text_puts(out, isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
        }
    }
}

static void dump_outputs(const trt_bindings *bindings) {
    trt_log('I', "Output Tensors:");
    for (size_t i = 0; i < bindings->output_count; i++) {
        kiln_view view = trt_view(&bindings->outputs[i]);
        kiln_text values = {0};
        print_values(&view, " ", &values);
        trt_log('I', "%s: (%s)\n%s", bindings->outputs[i].name, trt_dims_label(&view.shape).text,
                kiln_text_string(&values));
        kiln_text_free(&values);
    }
}

static kiln_error *export_outputs(const trt_bindings *bindings, const char *path) {
    kiln_text json = {0};
    kiln_text_puts(&json, "[");
    for (size_t i = 0; i < bindings->output_count; i++) {
        kiln_view view = trt_view(&bindings->outputs[i]);
        kiln_text_printf(&json, "%s\n  {\"name\": ", i ? "," : "");
        kiln_text_json_string(&json, bindings->outputs[i].name);
        kiln_text_printf(&json, ", \"dimensions\": \"%s\", \"values\": [",
                         view.shape.rank ? trt_dims_label(&view.shape).text : "");
        print_values(&view, ", ", &json);
        kiln_text_puts(&json, "]}");
    }
    kiln_text_puts(&json, "\n]\n");
    return cli_save_text(&json, path);
}

static kiln_error *save_raw(const trt_arguments *arguments, const kiln_tensor *tensor,
                            const char *path) {
    (void)arguments;
    kiln_view view = trt_view(tensor);
    return kiln_file_write(path, &(kiln_bytes){view.data, kiln_view_size(&view)}, 1);
}

static kiln_error *dump_raw(const kiln_tensor *tensor, const char *role) {
    static const char *const types[KILN_DTYPE_COUNT] = {
        [KILN_F32] = "fp32", [KILN_F16] = "fp16", [KILN_BF16] = "bf16"};
    kiln_text path = {0};
    for (const char *c = tensor->name; *c; c++) {
        kiln_text_append(&path, isalnum((unsigned char)*c) || strchr("._-,", *c) ? c : "_", 1);
    }
    kiln_text_printf(&path, ".%s", role);
    for (int i = 0; i < tensor->rank; i++) kiln_text_printf(&path, ".%" PRId64, tensor->shape[i]);
    kiln_text_printf(&path, ".%s.raw",
                     types[tensor->dtype] ? types[tensor->dtype] : kiln_dtype_name(tensor->dtype));
    kiln_error *error = path.failed ? kiln_out_of_memory() : save_raw(NULL, tensor, path.data);
    if (!error) trt_log('I', "Writing %s to %s", tensor->name, path.data);
    kiln_text_free(&path);
    return error;
}

static kiln_error *compare(const trt_arguments *arguments, const kiln_tensor *tensor,
                           const char *path) {
    kiln_bytes file;
    KILN_TRY(trt_map_raw(tensor, path, &file));
    double absolute = trt_number(arguments, "atol", 1e-5), worst = 0;
    double relative = trt_number(arguments, "rtol", 1e-5);
    int64_t count = (int64_t)(file.size / kiln_dtype_size(tensor->dtype)), wrong = 0;
    for (int64_t i = 0; i < count; i++) {
        double got = kiln_load_float(tensor->dtype, tensor->data, i);
        double want = kiln_load_float(tensor->dtype, file.data, i);
        if (got == want) continue;
        double distance = isnan(got - want) ? INFINITY : fabs(got - want);
        wrong += isinf(distance) || distance > absolute + relative * fabs(want);
        worst = fmax(worst, distance);
    }
    kiln_file_unmap(file);
    if (!wrong) return NULL;
    return CLI_MISTAKE("%" PRId64 " of the %" PRId64
                       " values of '%s' differ from '%s', by up to %g",
                       wrong, count, tensor->name, path, worst);
}

kiln_error *trt_report_outputs(trt_arguments *arguments, const trt_bindings *b) {
    const char *path = trt_value(arguments, "exportOutput");
    if (trt_value(arguments, "dumpOutput")) dump_outputs(b);
    if (path) KILN_TRY(export_outputs(b, path));
    if (trt_value(arguments, "dumpRawBindingsToFile")) {
        for (size_t i = 0; i < b->input_count; i++) KILN_TRY(dump_raw(&b->inputs[i], "input"));
        for (size_t i = 0; i < b->output_count; i++) KILN_TRY(dump_raw(&b->outputs[i], "output"));
    }
    KILN_TRY(trt_each_file(arguments, "saveDebugTensors", b->outputs, b->output_count, save_raw));
    return trt_each_file(arguments, "loadRefOutputs", b->outputs, b->output_count, compare);
}
