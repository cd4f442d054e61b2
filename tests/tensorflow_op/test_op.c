/* test_tensorflow_op LIBRARY DEVICE: two segments that share a matrix run as KilnEngineOp nodes. */
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <unistd.h>

#include "check.h"
#include "kiln/kiln.h"
#include "shim.h"

enum { WIDTH = 64, SKIPPED = 77 };

static float weight(int row, int column) {
    return sinf((float)(row * WIDTH + column * column));
}

static float sample(int64_t row, int column) {
    return cosf((float)(7 * row + (int64_t)column * column));
}

static float product(int64_t row, int column) {
    float sum = 0;
    for (int k = 0; k < WIDTH; k++) sum += sample(row, k) * weight(k, column);
    return sum;
}

/* first = relu(a w); second = b w; best = argmax(second) */
static kiln_error *build_engine(const char *device, kiln_engine **out_engine) {
    char *text;
    size_t size;
    FILE *graph = open_memstream(&text, &size);
    CHECK(graph);
    for (const char *name = "ab"; *name; name++) {
        fprintf(graph,
                "node { name: '%c' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } }"
                " attr { key: 'shape' value { shape { dim { size: -1 } dim { size: %d } } } } }\n",
                *name, WIDTH);
    }
    fprintf(graph,
            "node { name: 'w' op: 'Const' attr { key: 'value' value { tensor { dtype: DT_FLOAT"
            " tensor_shape { dim { size: %d } dim { size: %d } }",
            WIDTH, WIDTH);
    for (int i = 0; i < WIDTH * WIDTH; i++)
        fprintf(graph, " float_val: %.9g", weight(i / WIDTH, i % WIDTH));
    fputs(" } } } }\n"
          "node { name: 'axis' op: 'Const' attr { key: 'value' value { tensor { dtype: DT_INT32 "
          "int_val: 1 } } } }\n"
          "node { name: 'aw' op: 'MatMul' input: 'a' input: 'w' }\n"
          "node { name: 'first' op: 'Relu' input: 'aw' }\n"
          "node { name: 'second' op: 'MatMul' input: 'b' input: 'w' }\n"
          "node { name: 'best' op: 'ArgMax' input: 'second' input: 'axis' }\n",
          graph);
    fclose(graph);
    const char *const outputs[] = {"first", "second", "best"};
    kiln_build_options options = {sizeof options, device, .outputs = {outputs, 3}};
    if (strcmp(device, "cpu") != 0) options.effort = KILN_EFFORT_NONE;
    kiln_error *error = kiln_build_memory(text, size, &options, out_engine);
    free(text);
    return error;
}

typedef struct node {
    tf_construction attrs;
    void *kernel;
} node;

static node make_node(tf_construction attrs) {
    return (node){attrs, shim_runner.create(&attrs)};
}

static tf_status open_engine(tf_tensor engine) {
    tf_construction attrs = {"id"};
    tf_call call = {&attrs, engine};
    void *kernel = shim_opener.create(&attrs);
    shim_opener.compute(kernel, &call);
    shim_opener.destroy(kernel);
    CHECK(call.open_handles == 0);
    return call.failure;
}

static tf_call run(const node *n, int64_t rows, int columns) {
    float *x = malloc((size_t)(rows * columns + 1) * sizeof *x);
    CHECK(x);
    for (int64_t i = 0; i < rows * columns; i++) x[i] = sample(i / columns, (int)(i % columns));
    tf_call call = {&n->attrs, {SHIM_FLOAT, 2, {rows, columns}, x}};
    shim_runner.compute(n->kernel, &call);
    free(x);
    CHECK(call.open_handles == 0);
    return call;
}

static void check_status(tf_status status, int code, const char *part) {
    check_at(status.code == code && strstr(status.message, part), __FILE__, __LINE__,
             status.message);
}

static void check_run(const node *n, int64_t rows) {
    tf_call call = run(n, rows, WIDTH);
    check_status(call.failure, TF_OK, "");
    CHECK(call.outputs[0].rank == 2 && call.outputs[0].dims[0] == rows &&
          call.outputs[0].dims[1] == WIDTH);
    const float *y = call.outputs[0].data;
    const int64_t *best = call.outputs[1].data;
    for (int64_t i = 0; i < rows * WIDTH; i++) {
        float expected = product(i / WIDTH, (int)(i % WIDTH));
        CHECK(fabsf(y[i] - (best ? expected : fmaxf(expected, 0))) < 1e-3f);
        CHECK(!best || y[i] <= y[i - i % WIDTH + best[i / WIDTH]]);
    }
    free(call.outputs[0].data);
    free(call.outputs[1].data);
}

static void *run_both(void *argument) {
    static const int64_t batches[] = {3, 0, 70, 1};
    const node *nodes = argument;
    for (int i = 0; i < 8; i++) check_run(&nodes[i % 2], batches[i / 2]);
    return NULL;
}

static void test_segments_share_one_engine(tf_tensor engine) {
    node nodes[] = {
        make_node((tf_construction){"id", "a", {"first"}, {SHIM_FLOAT}, 1}),
        make_node((tf_construction){"id", "b", {"second", "best"}, {SHIM_FLOAT, SHIM_INT64}, 2})};
    check_status(run(&nodes[0], 1, WIDTH).failure, TF_FAILED_PRECONDITION, "KilnOpenEngine");
    check_status(open_engine(engine), TF_OK, "");
    check_status(run(&nodes[1], 1, WIDTH + 1).failure, TF_INVALID_ARGUMENT, "input 'b'");
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, run_both, nodes) == 0);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    shim_runner.destroy(nodes[0].kernel);
    check_run(&nodes[1], 2);
    shim_runner.destroy(nodes[1].kernel);
}

int main(int count, char **words) {
    CHECK(count == 3);
    kiln_engine *engine;
    kiln_error *error = build_engine(words[2], &engine);
    if (kiln_error_status(error) == KILN_DEVICE_ERROR && !getenv("KILN_REQUIRE_GPU")) {
        kiln_error_free(error);
        return SKIPPED;
    }
    CHECK_OK(error);
    char path[] = "/tmp/kiln-op-XXXXXX";
    static char bytes[1 << 22];
    CHECK(close(mkstemp(path)) == 0);
    CHECK_OK(kiln_engine_save(engine, path));
    kiln_engine_release(engine);
    FILE *file = fopen(path, "rb");
    CHECK(file);
    tf_tensor contents = {SHIM_UINT8, 1, {(int64_t)fread(bytes, 1, sizeof bytes, file)}, bytes};
    tf_tensor name = {TF_STRING, .data = &(tf_string){path, strlen(path)}};
    fclose(file);

    CHECK(dlopen(words[1], RTLD_NOW) && shim_runner.compute);
    test_segments_share_one_engine(contents);
    setenv("KILN_TF_DEVICE", words[2],
           true); /* A device that is named is never left for another. */
    test_segments_share_one_engine(name);
    unlink(path);
    check_status(open_engine(name), TF_NOT_FOUND, path);
    contents.dims[0] /= 2;
    check_status(open_engine(contents), TF_DATA_LOSS, "cut");
    printf("KilnEngineOp passes on %s\n", words[2]);
    return 0;
}
