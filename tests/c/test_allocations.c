/* A repeated run allocates nothing, control flow and lists included. */
#include <stdatomic.h>

#include "engines.h"

#ifdef KILN_SANITIZE
/* ASan allocates as a worker starts, which can be after the first run. */
static _Thread_local size_t allocations;
#else
static atomic_size_t allocations;
#endif

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-*):
 * these are the C library's and the sanitizer's own names. */
#ifdef KILN_SANITIZE
void __sanitizer_malloc_hook(const volatile void *memory, size_t size);
__attribute__((visibility("default"))) void __sanitizer_malloc_hook(const volatile void *memory,
                                                                    size_t size) {
    allocations += memory || size;
}
#else
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) {
    allocations++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    allocations++;
    return __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size) {
    allocations++;
    return __libc_realloc(memory, size);
}

int posix_memalign(void **out, size_t alignment, size_t size) {
    allocations++;
    *out = __libc_memalign(alignment, size);
    return !*out;
}
#endif
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-*) */

static void check_repeats(kiln_context *context, const kiln_tensor *input) {
    size_t at_start = allocations;
    CHECK_OK(kiln_context_run(context, NULL, input, 1));
    size_t after_first = allocations;
    CHECK(after_first > at_start);
    for (int i = 0; i < 20; i++) CHECK_OK(kiln_context_run(context, NULL, input, 1));
    CHECK(allocations == after_first);
    kiln_context_destroy(context);
}

static void test_control_flow(void) {
    kiln_builder b = start_graph();
    kiln_value *x = add_input(&b, "x", KILN_F32, (kiln_shape){1, {-1}});
    kiln_value *y = emit_running_sums(&b, emit_positives(&b, x));
    kiln_tensor input = float_vector((float[]){3, -1, 4, 1, 5, 9, -2}, (int64_t[]){7});
    check_repeats(context_of(finish_engine(&b, &y, 1)), &input);
}

static void test_optimised_convolutions(void) {
    enum { SIDE = 28, CHANNELS = 64 };
    static float weights[CHANNELS * 9 * CHANNELS] = {1}, image[SIDE * SIDE * CHANNELS];
    kiln_builder b = start_graph();
    kiln_value *y = add_input(&b, "x", KILN_F32, (kiln_shape){4, {-1, SIDE, SIDE, CHANNELS}});
    for (int64_t size = 1; size <= 3; size += 2) {
        kiln_view view = {KILN_F32, {4, {CHANNELS, size, size, CHANNELS}}, weights};
        kiln_conv_attrs attrs = {{{2, {1, 1}}, {2, {1, 1}}, {4}, KILN_PADDING_SAME_UPPER}, 1};
        y = KILN_EMIT(&b, &kiln_op_conv, &attrs, y, kiln_emit_constant(&b, &view, KILN_BORROW));
        y = kiln_emit_unary(&b, KILN_FN_RELU, y);
    }
    kiln_tensor input = {NULL, image, (int64_t[]){1, SIDE, SIDE, CHANNELS}, 4, KILN_F32};
    check_repeats(context_of(finish_engine_with(&b, &y, 1, &(kiln_build_options){.threads = 2})),
                  &input);
}

int main(void) {
    test_control_flow();
    test_optimised_convolutions();
    return 0;
}
