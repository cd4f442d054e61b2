#include "import/foreign.h"

#include <string.h>

#include "engine/file.h"

/* How far into a file, from either end, a kind's `mention` is looked for. */
enum { MENTION_WINDOW = 1 << 16 };

typedef struct file_kind {
    size_t offset;
    const char *magic;
    const char *mention; /* Text that must also occur, or NULL. */
    const char *message;
} file_kind;

#define FROM_KERAS                                                                                 \
    "; export a SavedModel with keras.models.load_model(FILE).export(FOLDER) and pass that folder"
#define FROM_TORCH "; load it in PyTorch and export it with torch.onnx.export()"
#define UNPACK "; unpack it and pass the model inside"

/* The first row that matches wins. */
static const file_kind kinds[] = {
    {0, "version https://git-lfs", NULL,
     "a Git LFS pointer, not the model itself; fetch the model with 'git lfs pull'"},
    {0, "\x89HDF\r\n\x1a\n", NULL, "a Keras HDF5 (.h5) file" FROM_KERAS},
    {0, "PK\3\4", "model.weights.", "a Keras (.keras) file" FROM_KERAS},
    {0, "PK\3\4", "data.pkl", "a PyTorch file" FROM_TORCH},
    {0, "PK\3\4", "/archive_format", "a PyTorch file" FROM_TORCH},
    {0, "PK\3\4", ".npy", "a NumPy archive: it holds arrays, but no network"},
    {0, "PK\3\4", NULL, "a zip archive" UNPACK},
    {0, "\x80\2\x8a\n\x6c\xfc\x9c\x46", NULL, "a PyTorch file" FROM_TORCH},
    {0, "\x80\2", NULL, "a Python pickle; load it with its framework and export it to ONNX"},
    {0, "\x80\3", NULL, "a Python pickle; load it with its framework and export it to ONNX"},
    {0, "\x80\4", NULL, "a Python pickle; load it with its framework and export it to ONNX"},
    {0, "\x80\5", NULL, "a Python pickle; load it with its framework and export it to ONNX"},
    {4, "TFL3", NULL,
     "a TensorFlow Lite model; pass the SavedModel that it was made from, or convert it with "
     "'python -m tf2onnx.convert --tflite FILE --output model.onnx'"},
    {4, "ORTM", NULL, "an ONNX Runtime (.ort) file; pass the ONNX model that it was made from"},
    {0, "version: 1", "descriptor_core_version",
     "the text dump of a UFF file, which leaves out the weights; pass the .uff file"},
    {0, "GGUF", NULL, "a GGUF file; export the original model to ONNX"},
    {8, "{\"", "\"data_offsets\"",
     "a safetensors file: it holds weights, but no network; load it into its model and export that "
     "with torch.onnx.export()"},
    {0, "\x93NUMPY", NULL, "a NumPy array, not a model"},
    {0, "\x1f\x8b\x08", NULL, "a gzip archive" UNPACK},
    {1, "7zXZ", NULL, "an xz archive" UNPACK},
    {0, "BZh", NULL, "a bzip2 archive" UNPACK},
    {257, "ustar", NULL, "a tar archive" UNPACK},
    {0, "<", "<net ", "an OpenVINO model; pass the ONNX or TensorFlow model that it was made from"},
    {0, "<", "<html", "a web page, not a model; the download probably failed"},
    {0, "\n", "<html", "a web page, not a model; the download probably failed"},
};

static bool mentions(kiln_bytes file, const char *text) {
    size_t window = file.size < MENTION_WINDOW ? file.size : MENTION_WINDOW;
    return memmem(file.data, window, text, strlen(text)) ||
           memmem(file.data + file.size - window, window, text, strlen(text));
}

static bool is_of_kind(kiln_bytes file, const file_kind *kind) {
    size_t length = strlen(kind->magic);
    return file.size >= kind->offset + length &&
           memcmp(file.data + kind->offset, kind->magic, length) == 0 &&
           (!kind->mention || mentions(file, kind->mention));
}

kiln_error *kiln_refuse_foreign_file(kiln_bytes file) {
    if (kiln_engine_file_has_magic(file)) {
        return kiln_errorf(KILN_INVALID_MODEL,
                           "this is a Kiln engine, which is built already; run it as it is, or "
                           "pass the model that it was built from");
    }
    KILN_TRY(kiln_error_reclassify(kiln_refuse_tensorrt_engine(file), KILN_UNSUPPORTED));
    for (size_t i = 0; i < KILN_COUNT_OF(kinds); i++) {
        if (is_of_kind(file, &kinds[i])) {
            return kiln_errorf(KILN_UNSUPPORTED, "this is %s", kinds[i].message);
        }
    }
    return NULL;
}
