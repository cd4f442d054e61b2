/* The operator that stands for a registered plugin. */
#ifndef KILN_OPS_PLUGIN_H
#define KILN_OPS_PLUGIN_H

#include "ir/builder.h"
#include "kiln/plugin.h"

/* (inputs...). Always has KILN_MAX_OUTPUTS outputs; those past the plugin's own are empty. */
extern const kiln_op_def kiln_op_plugin;

/* The given version, or with 0 the latest. NULL if there is none. */
const kiln_plugin *kiln_plugin_find(const char *name, int32_t version);

/* `out_values` has room for KILN_MAX_OUTPUTS. */
void kiln_emit_plugin(kiln_builder *b, const kiln_plugin *plugin, const kiln_attribute *attributes,
                      size_t attribute_count, kiln_value *const *inputs, int input_count,
                      kiln_value **out_values);

/* These take the attributes of a node whose shape rule has passed. */
const kiln_plugin *kiln_plugin_of(const void *attrs);
/* Calls `launch_cuda`, for a call whose data is on the GPU. */
KILN_MUST_USE kiln_error *kiln_plugin_launch(const kiln_call *call, void *stream);

#endif
