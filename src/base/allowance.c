#include "base/allowance.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/integer.h"

/* The first two numbers in a group's file. Each is 0 if it is missing or a word, such as "max". */
static void read_numbers(const char *folder, const char *name, int64_t out[2]) {
    char path[PATH_MAX + 32], line[64];
    out[0] = out[1] = 0;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return;
    if (fgets(line, sizeof line, file)) {
        char *rest;
        out[0] = strtoll(line, &rest, 10);
        out[1] = strtoll(rest, NULL, 10);
    }
    fclose(file);
}

static int64_t processors_of(const char *folder, bool is_unified) {
    int64_t quota[2], period[2];
    read_numbers(folder, is_unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    period[0] = quota[1];
    if (!is_unified) read_numbers(folder, "cpu.cfs_period_us", period);
    return quota[0] > 0 && period[0] > 0 ? kiln_ceil_div(quota[0], period[0]) : 0;
}

static int64_t memory_of(const char *folder, bool is_unified) {
    int64_t bytes[2];
    read_numbers(folder, is_unified ? "memory.max" : "memory.limit_in_bytes", bytes);
    return kiln_max(bytes[0], 0);
}

typedef struct controller {
    const char *name;
    int64_t (*limit_of)(const char *folder, bool is_unified);
} controller;

static const controller controllers[] = {
    [KILN_PROCESSORS] = {"cpu", processors_of}, [KILN_MEMORY_BYTES] = {"memory", memory_of}};

static int64_t tighter(int64_t a, int64_t b) {
    return a && (!b || a < b) ? a : b;
}

/* A container sees its own group at the mount point, whatever path it is listed under, so the walk
 * goes all the way up. */
static int64_t hierarchy_limit(const controller *c, const char *mount, const char *group,
                               bool is_unified) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s%s%s", mount, is_unified ? "" : "/",
             is_unified ? "" : c->name, group);
    int64_t limit = 0;
    for (;;) {
        limit = tighter(limit, c->limit_of(folder, is_unified));
        char *slash = strrchr(folder, '/');
        if (!slash || (size_t)(slash - folder) < strlen(mount)) return limit;
        *slash = '\0';
    }
}

static bool is_listed(const controller *c, char *names) {
    for (char *name; (name = strsep(&names, ","));) {
        if (strcmp(name, c->name) == 0) return true;
    }
    return false;
}

int64_t kiln_cgroup_limit(kiln_resource resource, const char *mount, const char *membership) {
    const controller *c = &controllers[resource];
    FILE *file = fopen(membership, "re");
    if (!file) return 0;
    int64_t limit = 0;
    char line[PATH_MAX / 2];
    while (fgets(line, sizeof line, file)) { /* "id:controllers:group" */
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *names = strsep(&group, ":");
        if (!group) continue;
        bool is_unified = !*names;
        if (is_unified || is_listed(c, names)) {
            limit = tighter(limit, hierarchy_limit(c, mount, group, is_unified));
        }
    }
    fclose(file);
    return limit;
}

static int64_t within_cgroup(kiln_resource resource, int64_t present) {
    return tighter(present, kiln_cgroup_limit(resource, "/sys/fs/cgroup", "/proc/self/cgroup"));
}

int kiln_available_threads(void) {
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                    ? CPU_COUNT(&allowed)
                    : (int)sysconf(_SC_NPROCESSORS_ONLN);
    return (int)kiln_max(within_cgroup(KILN_PROCESSORS, count), 1);
}

uint64_t kiln_available_memory(void) {
    int64_t present = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return (uint64_t)within_cgroup(KILN_MEMORY_BYTES, present);
}
