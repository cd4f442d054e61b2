#include "cuda/plain/writer.h"

#include <inttypes.h>

void kiln_cuda_printf(const kiln_cuda_writer *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&w->recipe->source, format, arguments);
    va_end(arguments);
}

void kiln_cuda_macro(const kiln_cuda_writer *w, const char *name, int64_t value) {
    kiln_cuda_printf(w, "#define %s %" PRId64 "\n", name, value);
}

void kiln_cuda_typedef(const kiln_cuda_writer *w, const char *name, const kiln_slot *slot) {
    kiln_cuda_printf(w, "typedef %s %s;\n", kiln_cuda_type(slot ? slot->view.dtype : KILN_F32),
                     name);
}

kiln_dtype kiln_cuda_bits(size_t size) {
    return size == 1 ? KILN_U8 : size == 2 ? KILN_U16 : size == 4 ? KILN_U32 : KILN_U64;
}

void kiln_cuda_launch_blocks(const kiln_cuda_writer *w, const char *file, const char *entry,
                             int64_t blocks, int threads) {
    if (blocks > INT32_MAX) w->recipe->is_declined = true;
    if (file) kiln_cuda_printf(w, "#include \"kernels/%s.cuh\"\n", file);
    kiln_cuda_add_launch(
        w->recipe, entry,
        &(kiln_cuda_geometry){.grid = {(uint32_t)blocks}, .block = {(uint32_t)threads}});
}

void kiln_cuda_launch_items(const kiln_cuda_writer *w, const char *file, const char *entry,
                            int64_t count) {
    kiln_cuda_launch_blocks(w, file, entry, kiln_ceil_div(count, KILN_CUDA_BLOCK), KILN_CUDA_BLOCK);
}

void kiln_cuda_pass_slot(const kiln_cuda_writer *w, const kiln_slot *slot) {
    kiln_cuda_pass_address(w->recipe, kiln_cuda_slot(slot));
}

void kiln_cuda_pass_fault_report(const kiln_cuda_writer *w) {
    kiln_cuda_pass_address(w->recipe, (kiln_cuda_buffer){.kind = KILN_CUDA_BUFFER_STATUS});
    KILN_CUDA_PASS(w->recipe, uint32_t, w->node_number);
}

int kiln_cuda_vector_width(const kiln_cuda_writer *w, int64_t count, size_t size,
                           const kiln_slot *a, const kiln_slot *b) {
    if (w->is_generic) return 1;
    size_t bits = kiln_cuda_alignment(a) | kiln_cuda_alignment(b) | (size_t)count * size;
    return (int)kiln_max(1, (int64_t)((bits & -bits) / size));
}

int kiln_cuda_power_of_two(int64_t count, int limit) {
    int power = 1;
    while (power < count && power < limit) power *= 2;
    return power;
}
