/* Builds an engine, saves it, opens it again and reads one handwritten digit with it.
 *
 *     cc classify.c $(pkg-config --cflags --libs kiln) -o classify
 *     ./classify ../digits/digits.onnx digits.engine
 */
#include <kiln/kiln.h>
#include <stdio.h>

static const char *const picture[8] = {
    " ###### ", "     ## ", "    ##  ", "  ##### ", "   ##   ", "   ##   ", "  ##    ", "  ##    ",
};

static void print_notice(void *user, kiln_log_level level, const char *message) {
    if (level == KILN_LOG_NOTICE) fprintf(user, "notice: %s\n", message);
}

static kiln_error *build(const char *model_path, const char *engine_path) {
    kiln_build_options options = {.struct_size = sizeof options};
    options.precision = KILN_PRECISION_FP16;
    options.log = print_notice;
    options.log_user = stderr;
    kiln_engine *engine;
    kiln_error *error = kiln_build(model_path, &options, &engine);
    if (!error) error = kiln_engine_save(engine, engine_path);
    kiln_engine_release(engine);
    return error;
}

static kiln_error *classify(kiln_context *context) {
    float pixels[64];
    for (int i = 0; i < 64; i++) pixels[i] = picture[i / 8][i % 8] == '#' ? 16 : 0;
    const int64_t shape[] = {1, 1, 8, 8};
    kiln_tensor input = {
        .name = "pixels", .data = pixels, .shape = shape, .rank = 4, .dtype = KILN_F32};
    kiln_error *error = kiln_context_run(context, NULL, &input, 1);
    if (error) return error;

    const kiln_tensor *output = kiln_context_output(context, 0);
    const float *probabilities = output->data;
    int best = 0;
    for (int digit = 1; digit < output->shape[1]; digit++) {
        if (probabilities[digit] > probabilities[best]) best = digit;
    }
    printf("digit %d, with probability %.2f\n", best, probabilities[best]);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s digits.onnx ENGINE\n", argv[0]);
        return 2;
    }
    kiln_engine *engine = NULL;
    kiln_context *context = NULL;
    kiln_error *error = build(argv[1], argv[2]);
    if (!error) error = kiln_engine_open(argv[2], NULL, &engine);
    if (!error) error = kiln_context_create(engine, &context);
    if (!error) error = classify(context);
    kiln_context_destroy(context);
    kiln_engine_release(engine);
    if (!error) return 0;
    fprintf(stderr, "%s\n", kiln_error_message(error));
    kiln_error_free(error);
    return 1;
}
