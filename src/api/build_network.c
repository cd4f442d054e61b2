/* From a network to an engine. */
#include "api/build.h"
#include "import/network/network.h"

kiln_error *kiln_build_network(const kiln_network *network, const kiln_build_options *options,
                               const kiln_engine *predecessor, kiln_engine **out_engine) {
    if (out_engine) *out_engine = NULL;
    if (!network) return kiln_errorf(KILN_INVALID_ARGUMENT, "the network is NULL");
    kiln_text model = {0};
    kiln_network_encode(network, KILN_ENCODE_ALL, &model);
    kiln_bytes bytes = {(const uint8_t *)model.data, model.size};
    kiln_error *error =
        model.failed ? kiln_out_of_memory()
                     : kiln_build_source(network->path, bytes, options, predecessor, out_engine);
    kiln_text_free(&model);
    return error;
}

kiln_error *kiln_network_build(const kiln_network *network, const kiln_build_options *options,
                               kiln_engine **out_engine) {
    return kiln_build_network(network, options, NULL, out_engine);
}
