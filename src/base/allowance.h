/* How much of the machine this process may use. */
#ifndef KILN_BASE_ALLOWANCE_H
#define KILN_BASE_ALLOWANCE_H

#include <stdint.h>

/* As many threads as the affinity mask and the cgroup's CPU quota allow; at least 1. */
int kiln_available_threads(void);
/* The machine's memory in bytes, or the cgroup's limit if that is less. */
uint64_t kiln_available_memory(void);

/* In whole processors rounded up, and in bytes. */
typedef enum kiln_resource { KILN_PROCESSORS, KILN_MEMORY_BYTES } kiln_resource;

/* The tightest limit on the groups that the file `membership` lists (as /proc/self/cgroup does) and
 * their ancestors under `mount`. 0 if there is none. */
int64_t kiln_cgroup_limit(kiln_resource resource, const char *mount, const char *membership);

#endif
