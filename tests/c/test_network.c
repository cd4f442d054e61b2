/* Networks, profiles and refitting, through the public API alone. */
#include "check.h"
#include "kiln/kiln.h"

#define NAMES(...)                                                                                 \
    ((kiln_strings){(const char *[]){__VA_ARGS__},                                                 \
                    sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)})

static const int64_t pair[] = {2};

static void check_result(kiln_engine *engine, float first, float second) {
    kiln_context *context;
    kiln_tensor x = {"x", (float[]){1, -2, 3, 4}, (int64_t[]){2, 2}, 2, KILN_F32};
    CHECK_OK(kiln_context_create(engine, &context));
    CHECK_OK(kiln_context_run(context, NULL, &x, 1));
    const float *y = kiln_context_output(context, 0)->data;
    CHECK(y[0] == first && y[1] == second);
    CHECK(kiln_context_output_limit(context, 0) == 2 * sizeof *y);
    kiln_context_destroy(context);
}

/* y = relu(x) w, with its layers in reverse order. */
static kiln_network *define(void) {
    kiln_network *network;
    CHECK_OK(kiln_network_create(&network));
    CHECK_OK(kiln_network_set_inputs(
        network, &(kiln_tensor){"x", NULL, (int64_t[]){-1, 2}, 2, KILN_F32}, 1));
    CHECK_OK(kiln_network_set_weights(network,
                                      &(kiln_tensor){"w", (float[]){10, 100}, pair, 1, KILN_F32}));
    CHECK_OK(kiln_network_add_layer(
        network, &(kiln_layer){"dot", "MatMul", NAMES("a", "w"), NAMES("y")}, NULL, 0));
    CHECK_OK(kiln_network_add_layer(network, &(kiln_layer){NULL, "Relu", NAMES("x"), NAMES("a")},
                                    NULL, 0));
    CHECK_OK(kiln_network_set_outputs(network, NAMES("y")));
    return network;
}

static void test_a_wrong_layer_spoils_only_its_own_tensors(void) {
    kiln_network *network = define();
    kiln_layer join = {"join", "Concat", NAMES("x", "w"), NAMES("z")};
    CHECK_OK(kiln_network_add_layer(
        network, &join, &(kiln_attribute){"axis", KILN_ATTRIBUTE_INT, &(int64_t){1}, 1}, 1));
    kiln_tensor tensor;
    CHECK_FAILS(kiln_network_tensor(network, "z", &tensor), "'join'");
    CHECK_OK(kiln_network_tensor(network, "y", &tensor));
    CHECK(tensor.rank == 1 && tensor.shape[0] == -1);
    join.inputs = NAMES("x", "a");
    CHECK_OK(kiln_network_edit_layer(network, 2, &join));
    CHECK_OK(kiln_network_tensor(network, "z", &tensor));
    CHECK(tensor.rank == 2 && tensor.shape[1] == 4);
    CHECK_FAILS(kiln_network_edit_layer(network, 3, &join), "no layer 3");
    CHECK_FAILS(kiln_network_parse_uff(network, "", 0, NULL, 0, (kiln_strings){0}),
                "empty network");
    kiln_network_destroy(network);
}

static void *refuse(void *requests, kiln_memory kind, size_t size, size_t alignment) {
    CHECK(kind == KILN_MEMORY_HOST && size && alignment);
    ++*(int *)requests;
    return NULL;
}

static void release_nothing(void *requests, kiln_memory kind, void *memory) {
    CHECK(!requests && !kind && !memory);
}

static void check_refit_keeps_the_allocator(const char *file, size_t size, const kiln_tensor *w) {
    int requests = 0;
    kiln_engine_options options = {sizeof options, .allocate = refuse, .release = release_nothing,
                                   .allocator_user = &requests};
    kiln_engine *opened, *refitted;
    kiln_context *context;
    CHECK_OK(kiln_engine_open_memory(file, size, &options, &opened));
    CHECK_OK(kiln_engine_refit(opened, w, 1, &refitted));
    CHECK_OK(kiln_context_create(refitted, &context));
    kiln_tensor x = {"x", (float[]){1, 2}, (int64_t[]){1, 2}, 2, KILN_F32};
    CHECK_FAILS(kiln_context_run(context, NULL, &x, 1), "the allocator");
    CHECK(requests);
    kiln_context_destroy(context);
    kiln_engine_release(refitted);
    kiln_engine_release(opened);
}

static void test_profiles_and_weights_survive_a_file_and_a_refit(void) {
    kiln_network *network = define();
    kiln_strings second = NAMES("x=16..32..64x2");
    kiln_build_options options = {sizeof options,
                                  "cpu",
                                  .shapes = NAMES("x=1..4x2"),
                                  .refittable = true,
                                  .more_profiles = &second,
                                  .more_profile_count = 1};
    kiln_engine *built, *opened, *refitted;
    CHECK_OK(kiln_network_build(network, &options, &built));
    kiln_network_destroy(network);
    static char file[1 << 14];
    size_t size;
    CHECK_FAILS(kiln_engine_serialize(built, file, 8, &size), "buffer");
    CHECK_OK(kiln_engine_serialize(built, file, sizeof file, &size));
    CHECK_OK(kiln_engine_open_memory(file, size, NULL, &opened));

    kiln_tensor w = {"w", (float[]){-1, 2}, pair, 1, KILN_F32};
    CHECK_OK(kiln_engine_refit(opened, &w, 1, &refitted));
    check_result(opened, 10, 430);
    check_refit_keeps_the_allocator(file, size, &w);
    kiln_engine_release(opened);
    check_result(refitted, -1, 5);
    int64_t min[2], best[2], max[2];
    CHECK(kiln_engine_profile(refitted, 1, 0, min, best, max));
    CHECK(min[0] == 16 && best[0] == 32 && max[0] == 64);
    CHECK(!kiln_engine_profile(refitted, 2, 0, min, best, max));
    kiln_engine_release(refitted);
    kiln_engine_release(built);
}

static void test_a_missing_text_is_refused(void) {
    kiln_network *network = define();
    kiln_attribute texts = {"activations", KILN_ATTRIBUTE_TEXTS, (const char *[]){"Tanh", NULL}, 2};
    kiln_layer layer = {"rnn", "RNN", NAMES("x"), NAMES("h")};
    CHECK_FAILS(kiln_network_add_layer(network, &layer, &texts, 1), "'activations' is NULL");
    kiln_network_destroy(network);
}

int main(void) {
    test_a_missing_text_is_refused();
    test_a_wrong_layer_spoils_only_its_own_tensors();
    test_profiles_and_weights_survive_a_file_and_a_refit();
    return 0;
}
