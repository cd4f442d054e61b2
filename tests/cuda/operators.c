/* The differential suite: every operator's GPU kernels against its reference kernel.
 *
 *   cuda_operators emulated|compiled|gpu [--seeds N] [--first-seed N] [--kernels FAMILY] [CASE]...
 *
 * Each engine is opened from its file, and runs at other sizes than it was tuned for; then with
 * nothing but its generic kernels; and last at its own sizes, until its CUDA graph is replayed. */
#include "cuda/device.h"
#include "sample.h"

typedef struct suite {
    test_mode mode;
    int first_seed, seeds;
    const char *kernels;
    char **names;
    int name_count, failures, engines;
    kiln_label title;
} suite;

static kiln_view output_view(const kiln_context *context, size_t index) {
    const kiln_tensor *tensor = kiln_context_output(context, index);
    kiln_view view = {tensor->dtype, {tensor->rank}, tensor->data};
    for (int i = 0; i < tensor->rank; i++) view.shape.dims[i] = tensor->shape[i];
    return view;
}

/* A result is no more exact than the narrowest tensor that led to it. */
static double tolerance_for(const sample *s, kiln_dtype result) {
    double tolerance = tolerance_of(result);
    for (size_t i = 0; i < s->input_count; i++) {
        kiln_dtype dtype = s->inputs[i].dtype;
        if (kiln_is_float(dtype) && tolerance_of(dtype) > tolerance)
            tolerance = tolerance_of(dtype);
    }
    return tolerance;
}

static bool outputs_match(const suite *t, const sample *s, const kiln_context *context,
                          const kiln_context *reference, const char *stage) {
    for (size_t i = 0; t->mode != MODE_COMPILED && i < s->output_count; i++) {
        kiln_view got = output_view(context, i), wanted = output_view(reference, i);
        int64_t at;
        if (worst_error(&got, &wanted, &at) <= tolerance_for(s, got.dtype)) continue;
        printf("FAILED %s, %s: output %zu, %s%s, has %.9g at %lld, not %.9g\n", t->title.text,
               stage, i, kiln_dtype_name(got.dtype), kiln_shape_label(&got.shape).text,
               kiln_load_float(got.dtype, got.data, at), (long long)at,
               kiln_load_float(got.dtype, wanted.data, at));
        return false;
    }
    return true;
}

static bool runs_match(const suite *t, kiln_engine *engine, kiln_context *reference,
                       const sample *s, int runs, const char *stage) {
    kiln_context *context;
    CHECK_OK(kiln_context_create(engine, &context));
    CHECK_OK(kiln_context_run(reference, NULL, s->inputs, s->input_count));
    bool match = true;
    for (int run = 0; match && run < runs; run++) {
        CHECK_OK(kiln_context_run(context, NULL, s->inputs, s->input_count));
        match = outputs_match(t, s, context, reference, stage);
    }
    kiln_context_destroy(context);
    return match;
}

static bool reopened_matches(const suite *t, const kiln_engine *engine, kiln_context *reference,
                             const sample *s, const char *kernels, const char *stage) {
    log_record log = {0};
    kiln_engine *opened;
    CHECK_OK(reopen(engine,
                    (kiln_engine_options){.kernels = kernels, .log = record_log, .log_user = &log},
                    &opened));
    bool match = runs_match(t, opened, reference, s, 1, stage);
    kiln_engine_release(opened);
    if (log.compilations || log.notices) {
        printf("FAILED %s, %s: it needed NVRTC. %s\n", t->title.text, stage, log.last_notice);
    }
    return match && !log.compilations && !log.notices;
}

static bool case_passes(const suite *t, const test_case *source, int seed) {
    sample tuned, other;
    make_sample(source, seed, 0, &tuned);
    make_sample(source, seed, 1, &other);
    log_record log = {0};
    kiln_engine *engine, *on_cpu;
    kiln_context *reference;
    CHECK_OK(
        engine_of(tuned.graph,
                  (kiln_build_options){
                      .device = "cuda", .kernels = t->kernels, .log = record_log, .log_user = &log},
                  &engine));
    CHECK_OK(engine_of(other.graph,
                       (kiln_build_options){.device = "cpu", .kernels = "reference", .threads = 1},
                       &on_cpu));
    tuned.graph = other.graph = NULL;
    CHECK_OK(kiln_context_create(on_cpu, &reference));
    bool passes = reopened_matches(t, engine, reference, &other, NULL, "other sizes");
    passes &= reopened_matches(t, engine, reference, &tuned, "generic", "generic kernels");
    /* Tuning runs on zeroes, so it misses the kernels that fit these planned inputs. */
    engine->device->may_compile = true;
    passes &= runs_match(t, engine, reference, &tuned, 3, "tuned sizes");
    /* A block on a Jetson Nano has half the registers of any other card's. */
    if (engine->device->target.architecture == 53) log.spills = 0;
    if (log.spills || strstr(log.last_notice, "left out")) {
        printf("FAILED %s: %d spills. %s\n", t->title.text, log.spills, log.last_notice);
        passes = false;
    }
    kiln_context_destroy(reference);
    kiln_engine_release(on_cpu);
    kiln_engine_release(engine);
    free_sample(&tuned);
    free_sample(&other);
    return passes;
}

static bool is_wanted(const suite *t, const char *name) {
    for (int i = 0; i < t->name_count; i++) {
        if (!strcmp(t->names[i], name)) return true;
    }
    return !t->name_count;
}

static void run_cases(suite *t, const test_case *cases) {
    for (; cases->name; cases++) {
        for (int n = 0; n < t->seeds && is_wanted(t, cases->name); n++) {
            t->title = (kiln_label){{0}};
            kiln_label_printf(&t->title, "%s, seed %d", cases->name, t->first_seed + n);
            printf("%s\n", t->title.text);
            t->failures += !case_passes(t, cases, t->first_seed + n);
            t->engines++;
        }
    }
}

int main(int count, char **words) {
    CHECK(count > 1);
    setvbuf(stdout, NULL, _IOLBF, 0);
    suite t = {.mode = start_mode(words[1]), .seeds = 1};
    if (t.mode == MODE_EMULATED) t.kernels = "simt";
    int next = 2;
    for (; next + 1 < count && words[next][0] == '-'; next += 2) {
        const char *flag = words[next], *value = words[next + 1];
        if (!strcmp(flag, "--kernels")) {
            t.kernels = value;
        } else {
            CHECK(!strcmp(flag, "--seeds") || !strcmp(flag, "--first-seed"));
            *(strcmp(flag, "--seeds") ? &t.first_seed : &t.seeds) = (int)strtol(value, NULL, 10);
        }
    }
    t.names = words + next;
    t.name_count = count - next;
    run_cases(&t, arithmetic_cases);
    run_cases(&t, movement_cases);
    run_cases(&t, layer_cases);
    run_cases(&t, selection_cases);
    printf("%d of %d engines passed\n", t.engines - t.failures, t.engines);
    return t.failures || !t.engines;
}
