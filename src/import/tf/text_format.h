/* Protobuf's text format, turned into the wire format so that one reader serves both. */
#ifndef KILN_IMPORT_TF_TEXT_FORMAT_H
#define KILN_IMPORT_TF_TEXT_FORMAT_H

#include "base/text.h"

typedef enum kiln_text_kind {
    KILN_TEXT_MESSAGE,
    KILN_TEXT_STRING,
    KILN_TEXT_INT, /* Any integer, or a bool. */
    KILN_TEXT_FLOAT,
    KILN_TEXT_DOUBLE,
    KILN_TEXT_DATA_TYPE
} kiln_text_kind;

/* A message is an array of these that ends with a NULL name. Fields left out of it are skipped. */
typedef struct kiln_text_field {
    const char *name;
    uint32_t number;
    kiln_text_kind kind;
    const struct kiln_text_field *message;
} kiln_text_field;

extern const kiln_text_field kiln_tf_graph_schema[], kiln_tf_meta_graph_schema[],
    kiln_tf_saved_model_schema[], kiln_tf_checkpoint_state_schema[];
/* The number of a DataType such as "DT_FLOAT". One that Kiln does not know gets an unused one. */
int kiln_tf_data_type_by_name(kiln_bytes name);

/* True if `text` opens with one of the message's fields. */
bool kiln_text_format_matches(kiln_bytes text, const kiln_text_field *message);
/* Appends the wire form to `out`. Errors give the line. */
KILN_MUST_USE kiln_error *kiln_text_format_convert(kiln_bytes text, const kiln_text_field *message,
                                                   kiln_text *out);

#endif
