// Shares one engine among threads. Each has its own context, batch size and output buffer.
//
//     cmake -S . -B build && cmake --build build
//     kiln build ../digits/digits.onnx -o digits.engine && build/workers digits.engine
#include "handles.hpp"

#include <algorithm>
#include <future>
#include <iostream>
#include <stdexcept>
#include <vector>

namespace {

// Reads `batch` pictures of an upright stroke, and returns the digit seen in the last.
long read_strokes(kiln_engine *engine, int64_t batch) {
    Context context = create_context(engine);

    std::vector<float> pixels(batch * 64), scores(batch * 10);
    for (size_t i = 0; i < pixels.size(); i++) pixels[i] = i % 8 == 3 || i % 8 == 4 ? 16 : 0;
    const int64_t shape[] = {batch, 1, 8, 8};
    const kiln_tensor input{"pixels", pixels.data(), shape, 4, KILN_F32, KILN_MEMORY_HOST};
    const kiln_output_buffer output{scores.data(), scores.size() * sizeof(float), KILN_MEMORY_HOST};
    kiln_run_options options{};
    options.struct_size = sizeof options;
    options.outputs = &output;
    check(kiln_context_run(context.get(), &options, &input, 1));

    auto last = scores.end() - 10;
    return std::max_element(last, scores.end()) - last;
}

} // namespace

int main(int argc, char **argv) try {
    if (argc != 2) throw std::invalid_argument("usage: workers digits.engine");
    kiln_engine_options options{};
    options.threads = 1; // For each context: the workers are the parallelism here.
    Engine engine = open_engine(argv[1], options);
    std::vector<std::future<long>> workers;
    for (int batch = 1; batch <= 4; batch++) {
        workers.push_back(std::async(std::launch::async, read_strokes, engine.get(), batch));
    }
    for (auto &worker : workers) std::cout << "digit " << worker.get() << '\n';
    return 0;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
