// Kiln's handles as owning pointers, and its errors as exceptions.
#pragma once

#include <kiln/kiln.h>

#include <memory>
#include <stdexcept>

using Engine = std::unique_ptr<kiln_engine, decltype(&kiln_engine_release)>;
using Context = std::unique_ptr<kiln_context, decltype(&kiln_context_destroy)>;

inline void check(kiln_error *error) {
    std::unique_ptr<kiln_error, decltype(&kiln_error_free)> owned(error, kiln_error_free);
    if (owned) throw std::runtime_error(kiln_error_message(error));
}

inline Engine open_engine(const char *path, kiln_engine_options options) {
    options.struct_size = sizeof options;
    kiln_engine *engine;
    check(kiln_engine_open(path, &options, &engine));
    return {engine, kiln_engine_release};
}

inline Context create_context(kiln_engine *engine) {
    kiln_context *context;
    check(kiln_context_create(engine, &context));
    return {context, kiln_context_destroy};
}
