/* Operators that no format defines: TensorRT's detection plugins, which are lowered to core
 * operators, and the plugins that the user registered. */
#ifndef KILN_IMPORT_CUSTOM_CUSTOM_H
#define KILN_IMPORT_CUSTOM_CUSTOM_H

#include "ir/builder.h"
#include "kiln/plugin.h"

enum { KILN_CUSTOM_MAX_OUTPUTS = 16 };

/* One node being imported. */
typedef struct kiln_custom_call {
    kiln_builder *b;
    const kiln_attribute *attributes;
    size_t attribute_count;
    kiln_value *const *inputs; /* None is absent. */
    int input_count;
    kiln_value *outputs[KILN_CUSTOM_MAX_OUTPUTS];
    int output_count;
} kiln_custom_call;

/* `name` may have a domain in front, as in "com.example.Swap". */
bool kiln_custom_exists(const char *name);
/* For a name that exists. */
int kiln_custom_output_count(const char *name, const kiln_attribute *attributes, size_t count);
/* Fills the call's outputs, for a name that exists. Errors are left in the builder. */
void kiln_custom_emit(const char *name, kiln_custom_call *call);

#endif
