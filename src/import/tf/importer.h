/* The state of one import, and the steps that share it. */
#ifndef KILN_IMPORT_TF_IMPORTER_H
#define KILN_IMPORT_TF_IMPORTER_H

#include "import/tf/bundle.h"
#include "import/tf/model.h"
#include "import/tf/scopes.h"

typedef struct kiln_tf_importer {
    kiln_import_request *request;
    const kiln_tf_model *model;
    kiln_tf_graph *source;
    kiln_arena *arena; /* The source graph's. */
    kiln_builder builder;
    bool is_mapped; /* The graph's bytes lie in a mapped file. */
    bool has_cuts;

    kiln_tf_nodes order;   /* From kiln_tf_analyse(). */
    kiln_tf_nodes inputs;  /* The node behind each of the graph's inputs. */
    kiln_tf_nodes pending; /* The work list of kiln_tf_evaluate(). */
    kiln_tf_nodes emitted; /* The nodes with values, in the order in which they got them. */
    uint32_t walk_count;
    int depth;
    bool met_unsupported, has_fixed_inputs, lists_grow;

    kiln_tf_bundle bundle;
    kiln_map restorers; /* From a variable's name to the tensor that a RestoreV2 gives for it. */
} kiln_tf_importer;

/* An output of the graph. */
typedef struct kiln_tf_output {
    const char *name;
    kiln_tf_tensor tensor;
} kiln_tf_output;

typedef KILN_VEC(kiln_tf_output) kiln_tf_outputs;

/* tf.c: analyses the source for `tensors`, declares the inputs and emits all that is needed. */
KILN_MUST_USE kiln_error *kiln_tf_emit_graph(kiln_tf_importer *im, const kiln_tf_tensors *tensors,
                                             kiln_value **out_values);

/* evaluate.c */

/* Emits whatever `tensor` needs and has not been emitted, at the builder's place. */
KILN_MUST_USE kiln_error *kiln_tf_evaluate(kiln_tf_importer *im, kiln_tf_tensor tensor,
                                           kiln_value **out_value);
KILN_MUST_USE kiln_error *kiln_tf_bind(kiln_tf_importer *im, kiln_tf_node *node, kiln_value *value);
/* Forgets the values given since `im->emitted` had `count` nodes, as on leaving a region. */
void kiln_tf_forget(kiln_tf_importer *im, size_t count);
/* A tensor of one element as a bool[]. */
kiln_value *kiln_tf_emit_predicate(kiln_builder *b, kiln_value *value);

/* loops.c: gives each Exit of `loop` its value. What the loop reads from outside has one. */
KILN_MUST_USE kiln_error *kiln_tf_emit_loop(kiln_tf_importer *im, kiln_tf_scope *loop);

/* inputs.c */

/* Gives each reached input its value or its `input_error`, in the file's order. */
void kiln_tf_declare_inputs(kiln_tf_importer *im, bool with_control_inputs);
/* After emission: reports and frees what is left of those errors, and removes the inputs that
 * only the branches which a fixed input rules out would read. Takes and returns `error`. */
KILN_MUST_USE kiln_error *kiln_tf_settle_inputs(kiln_tf_importer *im, kiln_error *error);

/* cuts.c */

/* Replaces the tensors of --cut, and the signature's inner input tensors, with new inputs. */
KILN_MUST_USE kiln_error *kiln_tf_apply_cuts(kiln_tf_importer *im, kiln_tf_outputs *outputs);

/* encoded_input.c */

/* If the analysed graph decodes pictures, an error that names the --cut to use; else NULL. */
KILN_MUST_USE kiln_error *kiln_tf_refuse_encoded_input(kiln_tf_importer *im,
                                                       const kiln_tf_tensors *outputs);

/* outputs.c */

/* Those of --output, else the signature's, else the graph's plausible sinks. */
KILN_MUST_USE kiln_error *kiln_tf_choose_outputs(kiln_tf_importer *im, kiln_tf_outputs *out);
KILN_MUST_USE kiln_error *kiln_tf_finish_outputs(kiln_tf_importer *im,
                                                 const kiln_tf_outputs *outputs,
                                                 kiln_value *const *values);
/* sinks.c */
KILN_MUST_USE kiln_error *kiln_tf_guess_outputs(kiln_tf_importer *im, kiln_tf_outputs *out);

/* outline.c: fills the request's outline. */
KILN_MUST_USE kiln_error *kiln_tf_outline(kiln_tf_importer *im, const kiln_tf_outputs *outputs);

/* variables.c */

kiln_value *kiln_tf_emit_variable(kiln_tf_importer *im, const kiln_tf_node *variable);
/* After emission: tells the user about updates that are left out, and refuses a graph that reads
 * their results. */
KILN_MUST_USE kiln_error *kiln_tf_check_updates(kiln_tf_importer *im);

#endif
