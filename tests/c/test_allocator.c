/* The caller's allocator supplies a context's memory, and may refuse. */
#include "engines.h"

enum { SIDE = 12, CHANNELS = 32, COUNT = SIDE * SIDE * CHANNELS, MOST_BLOCKS = 32 };

typedef struct lender {
    int budget;    /* How many more blocks it gives. */
    size_t offset; /* Misaligns them. */
    char *blocks[MOST_BLOCKS];
    size_t sizes[MOST_BLOCKS];
    int lent;
} lender;

static void *lend(void *user, kiln_memory kind, size_t size, size_t alignment) {
    lender *l = user;
    CHECK(kind == KILN_MEMORY_HOST && size && l->lent < MOST_BLOCKS);
    if (!l->budget) return NULL;
    l->budget--;
    void *memory;
    CHECK(!posix_memalign(&memory, alignment, size + l->offset));
    memset(memory, 0xff, size);
    l->sizes[l->lent] = size;
    return l->blocks[l->lent++] = (char *)memory + l->offset;
}

static int block_of(const lender *l, const void *memory) {
    int i = 0;
    while (i < l->lent && (uintptr_t)memory - (uintptr_t)l->blocks[i] >= l->sizes[i]) i++;
    CHECK(i < l->lent);
    return i;
}

static void take_back(void *user, kiln_memory kind, void *memory) {
    lender *l = user;
    int i = block_of(l, memory);
    CHECK(kind == KILN_MEMORY_HOST && memory == l->blocks[i]);
    free(l->blocks[i] - l->offset);
    l->lent--;
    l->blocks[i] = l->blocks[l->lent];
    l->sizes[i] = l->sizes[l->lent];
}

/* Two convolutions that each double the picture. */
static kiln_error *open_quadrupler(kiln_engine_options options, kiln_engine **out_engine) {
    static float weights[CHANNELS][9][CHANNELS];
    for (int c = 0; c < CHANNELS; c++) weights[c][4][c] = 2;
    kiln_builder b = start_graph();
    kiln_value *y = add_input(&b, "x", KILN_F32, (kiln_shape){4, {1, SIDE, SIDE, CHANNELS}});
    kiln_view view = {KILN_F32, {4, {CHANNELS, 3, 3, CHANNELS}}, weights};
    kiln_conv_attrs attrs = {{{2, {1, 1}}, {2, {1, 1}}, {4}, KILN_PADDING_SAME_UPPER}, 1};
    for (int i = 0; i < 2; i++) {
        y = KILN_EMIT(&b, &kiln_op_conv, &attrs, y, kiln_emit_constant(&b, &view, KILN_BORROW));
    }
    kiln_engine *built = finish_engine_with(&b, &y, 1, &(kiln_build_options){0});
    static char file[1 << 18];
    size_t size;
    CHECK_OK(kiln_engine_serialize(built, file, sizeof file, &size));
    kiln_engine_release(built);
    options.struct_size = sizeof options;
    return kiln_engine_open_memory(file, size, &options, out_engine);
}

static kiln_context *context_with(lender *l) {
    kiln_engine *engine;
    CHECK_OK(open_quadrupler(
        (kiln_engine_options){
            .threads = 2, .allocate = lend, .release = take_back, .allocator_user = l},
        &engine));
    return context_of(engine);
}

static kiln_status run(kiln_context *context) {
    static float image[COUNT];
    for (int i = 0; i < COUNT; i++) image[i] = (float)(i % 7);
    kiln_tensor input = {NULL, image, (int64_t[]){1, SIDE, SIDE, CHANNELS}, 4, KILN_F32};
    kiln_error *error = kiln_context_run(context, NULL, &input, 1);
    kiln_status status = kiln_error_status(error);
    for (int i = 0; !error && i < COUNT; i++) {
        float difference = ((const float *)kiln_context_output(context, 0)->data)[i] - 4 * image[i];
        CHECK(difference > -1e-2f && difference < 1e-2f);
    }
    CHECK(!error || strstr(kiln_error_message(error), "the allocator"));
    kiln_error_free(error);
    return status;
}

static void test_each_request_may_be_refused(void) {
    int budget = 0;
    for (kiln_status first = KILN_OUT_OF_MEMORY; first != KILN_OK; budget++) {
        lender l = {budget};
        kiln_context *context = context_with(&l);
        first = run(context);
        CHECK(first == KILN_OK || first == KILN_OUT_OF_MEMORY);
        l.budget = MOST_BLOCKS;
        CHECK(run(context) == KILN_OK);
        block_of(&l, kiln_context_output(context, 0)->data);
        l.budget = 0;
        CHECK(run(context) == KILN_OK);
        kiln_context_destroy(context);
        CHECK(!l.lent);
    }
    CHECK(budget > 2);
}

static void test_misuse_is_refused(void) {
    lender l = {MOST_BLOCKS, 16};
    kiln_context *context = context_with(&l);
    CHECK(run(context) == KILN_INVALID_ARGUMENT && !l.lent);
    kiln_context_destroy(context);

    kiln_engine *engine;
    kiln_error *error = open_quadrupler((kiln_engine_options){.allocate = lend}, &engine);
    CHECK(kiln_error_status(error) == KILN_INVALID_ARGUMENT && !engine);
    kiln_error_free(error);
}

int main(void) {
    test_each_request_may_be_refused();
    test_misuse_is_refused();
    return 0;
}
