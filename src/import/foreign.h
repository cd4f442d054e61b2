/* Files that people take for models, but that Kiln does not read. */
#ifndef KILN_IMPORT_FOREIGN_H
#define KILN_IMPORT_FOREIGN_H

#include "base/text.h"

/* An error that says what `file` is and how to get a model from it, or NULL if its kind is unknown.
 */
KILN_MUST_USE kiln_error *kiln_refuse_foreign_file(kiln_bytes file);

#endif
