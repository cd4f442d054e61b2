/* kiln run --save-layers: a run's inputs, outputs and every layer's results, as .npy files. */
#ifndef KILN_CLI_LAYERS_H
#define KILN_CLI_LAYERS_H

#include "inputs.h"

/* Runs once on a context that has not run yet and must not run again. A layer in
 * a loop is saved as it first ran. One whose result stays inside a kernel is left out. */
KILN_MUST_USE kiln_error *cli_run_and_save_layers(kiln_context *context,
                                                  const kiln_run_options *options,
                                                  cli_inputs *inputs, const char *folder);

#endif
