/* What the file says about a tensor, for one whose producer Kiln cannot import. */
#ifndef KILN_IMPORT_TF_STATED_H
#define KILN_IMPORT_TF_STATED_H

#include "import/tf/graph.h"

bool kiln_tf_decodes_pictures(const kiln_tf_node *node);
/* The DataType that a node's attributes give its result, or 0. */
int64_t kiln_tf_stated_data_type(kiln_tf_tensor tensor);
/* As kiln_tf_shape() gives it. */
KILN_MUST_USE kiln_error *kiln_tf_stated_shape(kiln_tf_tensor tensor, kiln_shape *out);

#endif
