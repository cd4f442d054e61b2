/* Building for a GPU that is not there. Kernels are chosen by their estimates and compiled, and the
 * tuning runs only make plans: they hold no memory, launch nothing and read back zeroes. */
#include <stdlib.h>
#include <string.h>

#include "cuda/cache.h"
#include "cuda/cuda.h"
#include "cuda/run.h"

/* The card of each architecture that inference most often runs on. Sizes are in KiB. */
static const struct {
    int architecture, multiprocessors, shared_per_block, shared_per_multiprocessor, l2;
} cards[] = {
    {50, 5, 48, 64, 2048},        /* GTX 750 Ti */
    {52, 16, 48, 96, 2048},       /* Tesla M60 */
    {53, 1, 48, 64, 256},         /* Jetson Nano */
    {60, 56, 48, 64, 4096},       /* P100 */
    {61, 20, 48, 96, 2048},       /* P4, GTX 1080 */
    {62, 2, 48, 64, 512},         /* Jetson TX2 */
    {70, 80, 96, 96, 6144},       /* V100 */
    {72, 8, 96, 96, 512},         /* Jetson Xavier */
    {75, 40, 64, 64, 4096},       /* T4 */
    {80, 108, 163, 164, 40960},   /* A100 */
    {86, 72, 99, 100, 6144},      /* A10 */
    {87, 16, 163, 164, 4096},     /* Jetson Orin */
    {89, 58, 99, 100, 49152},     /* L4 */
    {90, 132, 227, 228, 51200},   /* H100 */
    {100, 148, 227, 228, 129024}, /* B200 */
    {120, 170, 99, 100, 98304},   /* RTX 5090 */
};

kiln_error *kiln_cuda_typical_target(int architecture, kiln_cuda_target *out) {
    kiln_label known = {{0}};
    for (size_t i = 0; i < KILN_COUNT_OF(cards); i++) {
        kiln_label_printf(&known, "%s%d", i ? ", " : "", cards[i].architecture);
        if (cards[i].architecture != architecture) continue;
        *out = (kiln_cuda_target){
            .architecture = architecture,
            .multiprocessors = cards[i].multiprocessors,
            .shared_per_block = cards[i].shared_per_block << 10,
            .shared_per_multiprocessor = cards[i].shared_per_multiprocessor << 10,
            .l2_bytes = cards[i].l2 << 10,
        };
        return NULL;
    }
    return kiln_errorf(KILN_INVALID_ARGUMENT, "sm_%d is no architecture that Kiln knows; use %s",
                       architecture, known.text);
}

static kiln_error *probe(int architecture, bool is_building) {
    (void)is_building;
    kiln_cuda_target target;
    kiln_nvrtc nvrtc;
    KILN_TRY(kiln_cuda_typical_target(architecture, &target));
    return kiln_nvrtc_open(architecture, 0, &nvrtc);
}

static kiln_error *create_session(kiln_device *device, kiln_session **out_session) {
    *out_session = NULL;
    if (!device->may_compile) {
        return kiln_errorf(KILN_DEVICE_ERROR,
                           "the device cuda:sm_%d only builds engines; save this one, and open it "
                           "where there is such a GPU",
                           device->target.architecture);
    }
    *out_session = calloc(1, sizeof(kiln_session));
    if (!*out_session) return kiln_out_of_memory();
    (*out_session)->device = device;
    return NULL;
}

static void destroy_session(kiln_session *session) {
    free(session);
}

static void *any_address(void) {
    return kiln_cuda_pointer_to(1 << 20);
}

static kiln_error *allocate(kiln_session *session, size_t size, void **out_memory) {
    (void)session, (void)size;
    *out_memory = any_address();
    return NULL;
}

static void release(kiln_session *session, void *memory) {
    (void)session, (void)memory;
}

static kiln_error *copy(kiln_session *session, kiln_copy_kind kind, void *to, const void *from,
                        size_t size) {
    (void)session, (void)from;
    if (kind == KILN_COPY_TO_HOST) memset(to, 0, size);
    return NULL;
}

static kiln_error *constant_address(kiln_session *session, const kiln_value *constant,
                                    void **out_address) {
    (void)session, (void)constant;
    *out_address = any_address();
    return NULL;
}

static kiln_error *execute(kiln_session *session, kiln_plan *plan, const kiln_bindings *bindings) {
    (void)session, (void)plan, (void)bindings;
    return NULL;
}

const kiln_backend kiln_cuda_absent_backend = {
    .name = "cuda",
    .has_device_memory = true,
    .probe = probe,
    .open = kiln_cuda_open_absent,
    .close = kiln_cuda_close,
    .save_cache = kiln_cuda_save_cache,
    .target_name = kiln_cuda_target_name,
    .runs_on_host = kiln_cuda_runs_on_host,
    .create_session = create_session,
    .destroy_session = destroy_session,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .constant_address = constant_address,
    .select = kiln_cuda_select_kernels,
    .execute = execute,
};
