/* Looking at the steps of a run, for profiles and for finding faults. */
#ifndef KILN_RUNTIME_OBSERVER_H
#define KILN_RUNTIME_OBSERVER_H

#include "runtime/backend.h"

typedef struct kiln_observer {
    bool times_steps;
    bool keeps_results; /* A plan reuses no memory, so its slots can be read afterwards. */
    /* Called after each plan is executed or enqueued, while the session is entered. */
    kiln_error *(*after_plan)(void *user, kiln_session *session, const kiln_plan *plan,
                              const kiln_bindings *bindings);
    void *user;
} kiln_observer;

#endif
