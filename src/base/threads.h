/* A team of threads that shares out numbered tasks.
 *
 * The caller is thread 0 and works too. It waits only for tasks that another thread has begun,
 * never for a thread to show up, so a team still makes progress when cores are oversubscribed.
 * Idle workers spin for a millisecond, which carries them from one step of a run to the next, and
 * then sleep. One thread at a time may use a team. */
#ifndef KILN_BASE_THREADS_H
#define KILN_BASE_THREADS_H

#include <stdint.h>

#include "base/error.h"

typedef struct kiln_team kiln_team;

enum { KILN_MAX_THREADS = 1024 };

/* `thread` is below the team's size, and no two tasks run with the same one at once. */
typedef void kiln_task_fn(const void *argument, int64_t task, int thread);

/* `size` is 1 to KILN_MAX_THREADS. Starts no thread yet. */
KILN_MUST_USE kiln_error *kiln_team_create(int size, kiln_team **out_team);
/* Accepts NULL, and a team that was inherited through fork(). */
void kiln_team_destroy(kiln_team *team);

/* Starts the workers unless this process has them already, as the child of a fork() does not.
 * Those that the system refuses are done without. */
void kiln_team_start(kiln_team *team);

/* Runs tasks 0..count-1 and returns when all are done. Thread t starts on the t-th share of them,
 * in order, so that neighbouring tasks, and like-numbered tasks of successive calls, meet the same
 * cache. A thread that runs out takes from the ends of the others' shares. Allocates nothing. */
void kiln_team_run(kiln_team *team, kiln_task_fn *run, const void *argument, int64_t count);

#endif
