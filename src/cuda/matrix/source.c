#include "cuda/matrix/source.h"

#include <inttypes.h>

#include "cuda/scalar.h"

void kiln_define_constants(kiln_text *out, const kiln_definition *definitions) {
    for (; definitions->name; definitions++) {
        kiln_text_printf(out, "#define %s %" PRId64 "\n", definitions->name, definitions->value);
    }
}

void kiln_define_window(kiln_text *out, const kiln_product *product) {
    const kiln_product_axis *y = &product->axes[KILN_AXIS_Y], *x = &product->axes[KILN_AXIS_X];
    KILN_DEFINE(out, {"KERNEL_HEIGHT", y->kernel}, {"STRIDE_Y", y->stride},
                {"DILATION_Y", y->dilation}, {"KERNEL_WIDTH", x->kernel}, {"STRIDE_X", x->stride},
                {"DILATION_X", x->dilation});
}

void kiln_define_type(kiln_text *out, const char *name, kiln_dtype dtype) {
    kiln_text_printf(out, "typedef %s %s;\n", kiln_cuda_type(dtype), name);
}

void kiln_define_byte_factors(kiln_text *out, kiln_dtype dtype) {
    kiln_text_printf(out, "#define BYTE_FACTORS \".s32.%c8.s8\"\n", dtype == KILN_U8 ? 'u' : 's');
}

void kiln_define_element(kiln_text *out, kiln_dtype dtype) {
    kiln_define_type(out, "element", dtype);
    if (kiln_is_byte(dtype)) {
        kiln_define_byte_factors(out, dtype);
        return;
    }
    kiln_text_printf(out, "#define ELEMENT \"%s\"\n", kiln_cuda_type(dtype));
}

void kiln_define_bias(kiln_text *out, const char *name, const kiln_slot *bias) {
    kiln_text_printf(out, "typedef %s %s;\n", bias ? kiln_cuda_type(bias->view.dtype) : "no_bias",
                     name);
}

void kiln_define_wgmma(kiln_text *out, int columns, kiln_wgmma_input input) {
    bool is_transposed = input == KILN_WGMMA_BY_TRANSPOSED;
    bool is_shared = input == KILN_WGMMA_FROM_SHARED || input == KILN_WGMMA_BYTES_FROM_SHARED;
    bool is_bytes = input >= KILN_WGMMA_BYTES_FROM_SHARED;
    int count = columns / 2;
    kiln_text_printf(out,
                     "#ifdef __CUDA_ARCH__\n"
                     "#define SUM \"+%c\"\n"
                     "#define SUMS(i) SUM(s[i]), SUM(s[i + 1]), SUM(s[i + 2]), SUM(s[i + 3])\n"
                     "DEVICE void multiply_%s(%s (&s)[%d], %s, u64 b) {\n"
                     "asm volatile(\"wgmma.mma_async.sync.aligned.m64n%d%s \" {",
                     is_bytes ? 'r' : 'f', is_transposed ? "by_transposed" : "slab",
                     is_bytes ? "i32" : "f32", count, is_shared ? "u64 a" : "const u32 (&a)[4]",
                     columns, is_bytes ? "k32\" BYTE_FACTORS" : "k16.f32.\" ELEMENT \".\" ELEMENT");
    for (int i = 0; i < count; i += 4) {
        kiln_text_printf(out, "%s%%%d,%%%d,%%%d,%%%d", i ? "," : "", i, i + 1, i + 2, i + 3);
    }
    if (is_shared) {
        kiln_text_printf(out, "}, %%%d", count + 1);
    } else {
        kiln_text_printf(out, "}, {%%%d,%%%d,%%%d,%%%d}", count + 1, count + 2, count + 3,
                         count + 4);
    }
    const char *options = is_shared ? ", 1, 1, 0, 0" : is_transposed ? ", 1, 1, 1" : ", 1, 1, 0";
    kiln_text_printf(out, ", %%%d, 1%s;\" :", count, is_bytes ? "" : options);
    for (int i = 0; i < count; i += 4) kiln_text_printf(out, "%s SUMS(%d)", i ? "," : "", i);
    kiln_text_printf(out, " : \"l\"(b), %s);\n}\n#endif\n",
                     is_shared ? "\"l\"(a)" : "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])");
}
