// Runs a TensorFlow detector on raw video frames, with the program's own buffers and CUDA stream.
// The next frame is read while the GPU works on the last. Built without CUDA, it runs on the CPU.
//
//     kiln build frozen_inference_graph.pb -o ssd.engine --shape image_tensor=1x720x1280x3
//     ffmpeg -i street.mp4 -f rawvideo -pix_fmt rgb24 - | build/video ssd.engine 1280 720
#include "handles.hpp"

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <vector>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace {

constexpr float LEAST_SCORE = 0.5F;

#ifdef WITH_CUDA
constexpr const char *DEVICE = "cuda";
constexpr kiln_memory MEMORY = KILN_MEMORY_CUDA;

void check_cuda(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

struct Stream {
    cudaStream_t handle;
    Stream() {
        check_cuda(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking));
    }
    Stream(const Stream &) = delete;
    ~Stream() {
        cudaStreamDestroy(handle);
    }
    void wait() const {
        check_cuda(cudaStreamSynchronize(handle));
    }
};

// Copies of pinned host memory do not make the caller wait.
struct Buffer {
    size_t size;
    void *host, *device;
    explicit Buffer(size_t bytes) : size(bytes) {
        check_cuda(cudaMallocHost(&host, size));
        check_cuda(cudaMalloc(&device, size));
    }
    Buffer(const Buffer &) = delete;
    ~Buffer() {
        cudaFree(device);
        cudaFreeHost(host);
    }
    void upload(const Stream &stream) const {
        check_cuda(cudaMemcpyAsync(device, host, size, cudaMemcpyHostToDevice, stream.handle));
    }
    void download(const Stream &stream) const {
        check_cuda(cudaMemcpyAsync(host, device, size, cudaMemcpyDeviceToHost, stream.handle));
    }
};
#else
constexpr const char *DEVICE = "cpu";
constexpr kiln_memory MEMORY = KILN_MEMORY_HOST;

struct Stream {
    void *handle = nullptr;
    void wait() const {
    }
};

struct Buffer {
    size_t size;
    void *host, *device;
    explicit Buffer(size_t bytes) : size(bytes), host(operator new(bytes)), device(host) {
    }
    Buffer(const Buffer &) = delete;
    ~Buffer() {
        operator delete(host);
    }
    void upload(const Stream &) const {
    }
    void download(const Stream &) const {
    }
};
#endif

class Detector {
  public:
    Detector(kiln_engine *engine, int64_t width, int64_t height)
        : engine(engine), shape{1, height, width, 3}, context(create_context(engine)) {
        const kiln_tensor frame{nullptr, nullptr, shape, 4, KILN_U8, MEMORY};
        check(kiln_context_infer_shapes(context.get(), &frame, 1));
        for (size_t i = 0; i < kiln_engine_output_count(engine); i++) {
            const kiln_tensor *output = kiln_context_output(context.get(), i);
            size_t size = kiln_dtype_size(output->dtype);
            for (int axis = 0; axis < output->rank; axis++) {
                if (output->shape[axis] < 0)
                    throw std::runtime_error("an output has no fixed size");
                size *= output->shape[axis];
            }
            outputs.push_back({results.emplace_back(size).device, size, MEMORY});
        }
    }

    void start(const Buffer &frame) {
        const kiln_tensor input{nullptr, frame.device, shape, 4, KILN_U8, MEMORY};
        kiln_run_options options{};
        options.struct_size = sizeof options;
        options.outputs = outputs.data();
        options.stream = stream.handle;
        frame.upload(stream);
        check(kiln_context_run(context.get(), &options, &input, 1));
        for (const Buffer &result : results) result.download(stream);
    }

    // Prints the frame, class, score, top, left, bottom and right of each detection.
    void finish(long frame) const {
        stream.wait();
        const float *scores = result("detection_scores"), *classes = result("detection_classes");
        const float *box = result("detection_boxes");
        const int count = static_cast<int>(*result("num_detections"));
        for (int i = 0; i < count && scores[i] >= LEAST_SCORE; i++, box += 4) {
            std::printf("%ld %.0f %.3f %.3f %.3f %.3f %.3f\n", frame, classes[i], scores[i], box[0],
                        box[1], box[2], box[3]);
        }
    }

  private:
    const float *result(const char *name) const {
        size_t index;
        check(kiln_engine_find_output(engine, name, &index));
        return static_cast<const float *>(results[index].host);
    }

    kiln_engine *engine;
    int64_t shape[4];
    Stream stream;
    std::deque<Buffer> results;
    std::vector<kiln_output_buffer> outputs;
    Context context; // Goes first, and waits for the work that uses the members above.
};

} // namespace

int main(int argc, char **argv) try {
    const long width = argc == 4 ? std::strtol(argv[2], nullptr, 10) : 0;
    const long height = argc == 4 ? std::strtol(argv[3], nullptr, 10) : 0;
    if (width < 1 || height < 1) throw std::invalid_argument("usage: video ENGINE WIDTH HEIGHT");
    kiln_engine_options options{};
    options.device = DEVICE;
    Engine engine = open_engine(argv[1], options);
    const size_t size = width * height * 3;
    const Buffer frames[] = {Buffer(size), Buffer(size)};
    Detector detector(engine.get(), width, height);
    for (long number = 0;; number++) {
        const Buffer &frame = frames[number % 2];
        const size_t read = std::fread(frame.host, 1, size, stdin);
        if (number > 0) detector.finish(number - 1);
        if (read == 0) return 0;
        if (read < size)
            throw std::runtime_error("the last frame is short: check WIDTH and HEIGHT");
        detector.start(frame);
    }
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
