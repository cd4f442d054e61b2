#include "trtexec/trtexec.h"

#include <string.h>

#include "command.h"
#include "console.h"
#include "destination.h"
#include "trtexec/log.h"
#include "trtexec/source.h"
#include "trtexec/timing.h"

/* Scripts look for the name of the test. The brackets say what runs it. */
static void print_status(const char *status, int argc, char **argv) {
    printf("&&&& %s TensorRT.trtexec [Kiln v%s] #", status, kiln_version());
    for (int i = 0; i < argc; i++) {
        cli_print(" ");
        cli_print(argv[i]);
    }
    cli_print("\n");
    fflush(stdout);
}

static kiln_error *check_arguments(const trt_arguments *arguments) {
    static const char *const written[] = {"saveEngine", "exportOutput", "exportTimes",
                                          "exportProfile", "exportLayerInfo"};
    const char *onnx = trt_value(arguments, "onnx"), *uff = trt_value(arguments, "uff");
    const char *engine = trt_value(arguments, "loadEngine");
    double percentiles[TRT_MOST_PERCENTILES];
    kiln_error *mistakes = trt_read_percentiles(arguments, percentiles, &(int){0});
    if (!engine && !onnx == !uff) {
        mistakes = kiln_error_join(
            mistakes, CLI_MISTAKE("%s: give one of --onnx=FILE, --uff=FILE and --loadEngine=FILE",
                                  onnx ? "There are two models" : "Model missing"));
    }
    if (trt_number(arguments, "useDLACore", -1) >= 0 && !trt_value(arguments, "allowGPUFallback")) {
        mistakes = kiln_error_join(
            mistakes, CLI_MISTAKE("--useDLACore is refused without --allowGPUFallback"));
    }
    for (size_t i = 0; i < KILN_COUNT_OF(written); i++) {
        const char *path = trt_value(arguments, written[i]);
        kiln_error *error = path ? cli_check_destination(path, onnx ? onnx : uff) : NULL;
        if (path && !error && strcmp(written[i], "saveEngine") != 0)
            error = cli_check_destination(path, engine);
        mistakes = kiln_error_join(mistakes, kiln_error_note(error, "--%s", written[i]));
    }
    return mistakes;
}

static kiln_error *infer(trt_arguments *arguments, kiln_engine *engine,
                         const trt_profiles *profiles) {
    char *summary;
    KILN_TRY(kiln_engine_describe(engine, KILN_DESCRIBE_SUMMARY, &summary));
    trt_log('I', "%s", summary);
    kiln_description_free(summary);
    KILN_TRY(trt_report_layers(arguments, engine));
    if (trt_value(arguments, "skipInference")) {
        trt_log('I', "Skipped inference phase since --skipInference is added.");
        return NULL;
    }
    trt_bindings bindings;
    trt_trace trace = {0};
    KILN_TRY(trt_bind(arguments, engine, profiles, &bindings));
    if (!strcmp(kiln_engine_device(engine), "cpu")) {
        trt_log('I', "The engine runs on the CPU: \"GPU\" times are the CPU's, with no transfers.");
    }
    trt_log('I', "Starting inference");
    KILN_TRY(trt_measure(arguments, engine, &bindings, &trace));
    KILN_TRY(trt_report_times(arguments, &trace));
    KILN_TRY(trt_report_profile(arguments, engine, &bindings));
    return trt_report_outputs(arguments, &bindings);
}

static kiln_error *run(trt_arguments *arguments) {
    trt_profiles profiles = {0};
    kiln_engine *engine = NULL;
    kiln_error *error = trt_open_source(arguments, &profiles, &engine);
    error = error ? kiln_error_join(error, CLI_MISTAKE("Engine set up failed"))
                  : infer(arguments, engine, &profiles);
    kiln_engine_release(engine);
    return error;
}

int cli_trtexec(int argc, char **argv, int first_flag) {
    trt_arguments arguments = {0};
    print_status("RUNNING", argc, argv);
    kiln_error *error = trt_parse_arguments(argv + first_flag, argc - first_flag, &arguments);
    int status = 0;
    if (argc == first_flag || trt_value(&arguments, "help")) {
        trt_print_help();
    } else {
        if (trt_value(&arguments, "verbose")) trt_log_be_verbose();
        error = kiln_error_join(error, check_arguments(&arguments));
        trt_drop_idle_flags(&arguments);
        if (!error) error = run(&arguments);
        if (error) trt_log('E', "%s", kiln_error_message(error));
        print_status(error ? "FAILED" : "PASSED", argc, argv);
        status = error ? CLI_FAILURE : 0;
    }
    kiln_error_free(error);
    kiln_arena_free(&arguments.arena);
    return status;
}
