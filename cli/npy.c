#include "npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static const char magic[6] = "\x93NUMPY";
static const char *const type_codes[KILN_DTYPE_COUNT] = {
    [KILN_F32] = "f4", [KILN_F16] = "f2", [KILN_BF16] = "V2", [KILN_F64] = "f8", [KILN_I8] = "i1",
    [KILN_I16] = "i2", [KILN_I32] = "i4", [KILN_I64] = "i8",  [KILN_U8] = "u1",  [KILN_U16] = "u2",
    [KILN_U32] = "u4", [KILN_U64] = "u8", [KILN_BOOL] = "b1",
};

typedef struct layout {
    bool is_big_endian, is_column_major;
} layout;

static kiln_error *damaged(const char *what) {
    return kiln_errorf(KILN_IO_ERROR, "the .npy file is damaged: %s", what);
}

static bool starts_with(kiln_bytes file, const char *start, size_t size) {
    return file.size >= size && !memcmp(file.data, start, size);
}

static kiln_error *refuse_other_file(kiln_bytes file) {
    const char *kind = "not a .npy file: save the array with numpy.save()";
    if (!file.size) kind = "empty";
    if (starts_with(file, "PK\3\4", 4)) {
        kind = "an archive, as numpy.savez() and torch.save() write: save each array by itself "
               "with numpy.save()";
    }
    if (starts_with(file, "\xff\xd8\xff", 3) || starts_with(file, "\x89PNG", 4)) {
        kind = "a picture: use `kiln predict`, or save its pixels with numpy.save()";
    }
    return kiln_errorf(KILN_IO_ERROR, "this is %s", kind);
}

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " \t");
}

/* The header is a Python dict. Gives the start of the key's value, or "". */
static const char *find_value(const char *header, const char *key) {
    const char *found = strstr(header, key);
    if (!found || !found[strlen(key)]) return "";
    found = skip_spaces(found + strlen(key) + 1);
    return *found == ':' ? skip_spaces(found + 1) : "";
}

static kiln_error *parse_type(const char *value, kiln_dtype *out_dtype, layout *out_layout) {
    if (*value == '[') {
        return kiln_errorf(KILN_IO_ERROR, "the array has named fields: save one of them by itself");
    }
    if (*value != '\'' && *value != '"') return damaged("its header gives no element type");
    const char *code = value + 1;
    out_layout->is_big_endian = *code == '>';
    code += *code && strchr("<>|=", *code);
    size_t length = strcspn(code, "'\"");
    for (kiln_dtype dtype = KILN_F32; (int)dtype < KILN_DTYPE_COUNT; dtype++) {
        *out_dtype = dtype;
        if (length == 2 && !strncmp(code, type_codes[dtype], 2)) return NULL;
    }
    const char *kind = *code == 'O'                   ? "Python objects, perhaps ragged lists"
                       : *code == 'U' || *code == 'S' ? "text"
                       : *code == 'c'                 ? "complex numbers"
                                                      : "a type that Kiln does not have";
    return kiln_errorf(KILN_IO_ERROR, "the array holds %s ('%.*s'): convert it with astype()", kind,
                       length < 16 ? (int)length : 16, code);
}

static kiln_error *parse_shape(const char *value, kiln_shape *out) {
    if (*value != '(') return damaged("its header gives no shape");
    for (value = skip_spaces(value + 1); *value != ')';) {
        if (*value < '0' || *value > '9') return damaged("its shape is not a list of sizes");
        if (out->rank == KILN_MAX_RANK) {
            return kiln_errorf(KILN_IO_ERROR, "the array has more than %d axes", KILN_MAX_RANK);
        }
        char *end;
        out->dims[out->rank++] = strtoll(value, &end, 10);
        value = skip_spaces(end + (*end == 'L')); /* Python 2 marked its long integers. */
        if (*value == ',') value = skip_spaces(value + 1);
    }
    return kiln_shape_is_valid(out) ? NULL : damaged("its shape is too large");
}

/* Leaves `file` at the elements. */
static kiln_error *parse_header(kiln_arena *arena, kiln_bytes *file, kiln_view *out,
                                layout *out_layout) {
    if (!starts_with(*file, magic, sizeof magic)) return refuse_other_file(*file);
    if (file->size < 12) return damaged("it ends inside its header");
    int version = file->data[6];
    if (version < 1 || version > 3) return damaged("its version is not 1, 2 or 3");
    size_t start = version == 1 ? 10 : 12;
    uint32_t length = 0;
    memcpy(&length, file->data + 8, start - 8);
    if (length > file->size - start) return damaged("it ends inside its header");
    const char *header = kiln_arena_string(arena, (const char *)file->data + start, length);
    if (!header) return kiln_out_of_memory();
    *file = (kiln_bytes){file->data + start + length, file->size - start - length};

    const char *order = find_value(header, "fortran_order");
    out_layout->is_column_major = !strncmp(order, "True", 4);
    KILN_TRY(parse_type(find_value(header, "descr"), &out->dtype, out_layout));
    if (!out_layout->is_column_major && strncmp(order, "False", 5) != 0) {
        return damaged("its header gives no order");
    }
    return parse_shape(find_value(header, "shape"), &out->shape);
}

static void copy_column_major(const uint8_t *from, const kiln_view *to) {
    const kiln_shape *shape = &to->shape;
    size_t size = kiln_dtype_size(to->dtype);
    int64_t index[KILN_MAX_RANK] = {0}, strides[KILN_MAX_RANK], position = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        strides[axis] = kiln_shape_product(shape, axis + 1, shape->rank);
    }
    for (int64_t left = kiln_shape_count(shape); left > 0; left--, from += size) {
        memcpy((char *)to->data + (size_t)position * size, from, size);
        for (int axis = 0; axis < shape->rank; axis++) {
            position += strides[axis];
            if (++index[axis] < shape->dims[axis]) break;
            position -= strides[axis] * index[axis];
            index[axis] = 0;
        }
    }
}

static void swap_bytes(const kiln_view *array) {
    size_t size = kiln_dtype_size(array->dtype);
    uint8_t *element = array->data;
    for (int64_t left = kiln_shape_count(&array->shape); left > 0; left--, element += size) {
        for (size_t i = 0; i < size / 2; i++) {
            uint8_t low = element[i];
            element[i] = element[size - 1 - i];
            element[size - 1 - i] = low;
        }
    }
}

kiln_error *cli_npy_parse(kiln_arena *arena, kiln_bytes file, kiln_view *out) {
    *out = (kiln_view){0};
    layout stored = {0};
    KILN_TRY(parse_header(arena, &file, out, &stored));
    size_t size = kiln_view_size(out);
    if (file.size != size) {
        return kiln_errorf(
            KILN_IO_ERROR, "%s%s needs %zu bytes, but the file has %zu: %s",
            kiln_dtype_name(out->dtype), kiln_shape_label(&out->shape).text, size, file.size,
            file.size < size ? "it was cut short" : "it is damaged, or holds more than one array");
    }
    out->data = kiln_arena_copy(arena, file.data, size);
    if (!out->data) return kiln_out_of_memory();
    if (stored.is_column_major) copy_column_major(file.data, out);
    if (stored.is_big_endian) swap_bytes(out);
    for (size_t i = 0; out->dtype == KILN_BOOL && i < size; i++) {
        ((uint8_t *)out->data)[i] = ((uint8_t *)out->data)[i] != 0;
    }
    return NULL;
}

kiln_error *cli_npy_read(kiln_arena *arena, const char *path, kiln_view *out) {
    kiln_bytes file;
    KILN_TRY(kiln_file_map(path, &file));
    kiln_error *error = cli_npy_parse(arena, file, out);
    kiln_file_unmap(file);
    return kiln_error_note(error, "%s", path);
}

kiln_error *cli_npy_write(const char *path, const kiln_view *array) {
    enum { PREFIX_SIZE = 10, ALIGNMENT = 64 };
    kiln_text header = {0};
    kiln_text_printf(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                     kiln_dtype_size(array->dtype) > 1 ? '<' : '|', type_codes[array->dtype]);
    for (int axis = 0; axis < array->shape.rank; axis++) {
        kiln_text_printf(&header, "%" PRId64 ",", array->shape.dims[axis]);
    }
    kiln_text_puts(&header, "), }");
    kiln_text_printf(&header, "%*s\n",
                     (int)(ALIGNMENT - 1 - (PREFIX_SIZE + header.size) % ALIGNMENT), "");
    const uint8_t version_and_length[] = {1, 0, (uint8_t)header.size, (uint8_t)(header.size >> 8)};
    const kiln_bytes parts[] = {{(const uint8_t *)magic, sizeof magic},
                                {version_and_length, sizeof version_and_length},
                                {(const uint8_t *)header.data, header.size},
                                {array->data, kiln_view_size(array)}};
    kiln_error *error =
        header.failed ? kiln_out_of_memory() : kiln_file_write(path, parts, KILN_COUNT_OF(parts));
    kiln_text_free(&header);
    return error;
}
