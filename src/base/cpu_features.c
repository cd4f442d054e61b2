#include "base/cpu_features.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/integer.h"

unsigned kiln_cpu_features(void) {
#if defined(__x86_64__)
    /* Every processor with AVX2 and FMA has F16C, for which older compilers have no name. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
        return KILN_ISA_AVX2;
    }
    return KILN_ISA_AVX2 | KILN_ISA_AVX512 |
           (__builtin_cpu_supports("avx512vnni") ? KILN_ISA_AVX512_VNNI : 0) |
           (__builtin_cpu_supports("avx512bf16") ? KILN_ISA_AVX512_BF16 : 0);
#elif defined(__aarch64__)
    return KILN_ISA_NEON | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? KILN_ISA_NEON_DOT : 0);
#else
    return 0;
#endif
}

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

static int group_limit(const char *folder, bool is_unified) {
    int64_t quota[2], period[2];
    read_numbers(folder, is_unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    period[0] = quota[1];
    if (!is_unified) read_numbers(folder, "cpu.cfs_period_us", period);
    if (quota[0] <= 0 || period[0] <= 0) return 0;
    return (int)kiln_min(kiln_ceil_div(quota[0], period[0]), INT_MAX);
}

static int tighter(int a, int b) {
    return a && (!b || a < b) ? a : b;
}

/* A container sees its own group at the mount point, whatever path it is listed under, so the walk
 * goes all the way up. */
static int hierarchy_limit(const char *mount, const char *group, bool is_unified) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s%s", mount, is_unified ? "" : "/cpu", group);
    int limit = 0;
    for (;;) {
        limit = tighter(limit, group_limit(folder, is_unified));
        char *slash = strrchr(folder, '/');
        if (!slash || (size_t)(slash - folder) < strlen(mount)) return limit;
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    for (char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, "cpu") == 0) return true;
    }
    return false;
}

int kiln_cgroup_cpu_limit(const char *mount, const char *membership) {
    FILE *file = fopen(membership, "re");
    if (!file) return 0;
    int limit = 0;
    char line[PATH_MAX / 2];
    while (fgets(line, sizeof line, file)) { /* "id:controllers:group" */
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group) continue;
        bool is_unified = !*controllers;
        if (is_unified || lists_cpu(controllers)) {
            limit = tighter(limit, hierarchy_limit(mount, group, is_unified));
        }
    }
    fclose(file);
    return limit;
}

int kiln_available_threads(void) {
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                    ? CPU_COUNT(&allowed)
                    : (int)sysconf(_SC_NPROCESSORS_ONLN);
    count = tighter(count, kiln_cgroup_cpu_limit("/sys/fs/cgroup", "/proc/self/cgroup"));
    return count > 1 ? count : 1;
}
