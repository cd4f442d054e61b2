/* The thread team, and how many threads a process may use. */
#include <sched.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/allowance.h"
#include "base/clock.h"
#include "base/threads.h"
#include "check.h"

enum { MOST_TASKS = 100, MOST_THREADS = 9 };

static int visits[MOST_TASKS];
static atomic_int occupants[MOST_THREADS], arrivals;

static void visit(const void *argument, int64_t task, int thread) {
    CHECK(thread < *(const int *)argument && atomic_fetch_add(&occupants[thread], 1) == 0);
    visits[task]++;
    if (task % 37 == 36) sched_yield();
    atomic_fetch_sub(&occupants[thread], 1);
}

static void check_rounds(kiln_team *team, int size, int rounds) {
    for (int round = 0; round < rounds; round++) {
        const int count = round % MOST_TASKS;
        memset(visits, 0, sizeof visits);
        kiln_team_run(team, visit, &size, count);
        for (int i = 0; i < MOST_TASKS; i++) CHECK(visits[i] == (i < count));
    }
}

/* Returns only once every task has begun, so each needs a thread of its own. */
static void meet(const void *argument, int64_t task, int thread) {
    (void)task, (void)thread;
    const double start = kiln_seconds();
    atomic_fetch_add(&arrivals, 1);
    while (atomic_load(&arrivals) < *(const int *)argument) {
        CHECK(kiln_seconds() - start < 60);
        usleep(500);
    }
}

static void check_all_take_part(kiln_team *team, int size) {
    atomic_store(&arrivals, 0);
    kiln_team_run(team, meet, &size, size);
}

static void test_team(int size) {
    kiln_team *team;
    CHECK_OK(kiln_team_create(size, &team));
    check_rounds(team, size, MOST_TASKS); /* With no workers yet. */
    kiln_team_start(team);
    check_rounds(team, size, 300);
    usleep(20000); /* They fall asleep. */
    check_all_take_part(team, size);
    kiln_team_destroy(team);
}

static void test_fork(void) {
    kiln_team *used, *unused;
    CHECK_OK(kiln_team_create(3, &used));
    CHECK_OK(kiln_team_create(3, &unused));
    kiln_team_start(used);
    kiln_team_start(unused);
    check_all_take_part(used, 3);
    check_all_take_part(unused, 3);
    const pid_t child = fork();
    kiln_team_destroy(unused);
    kiln_team_start(used);
    check_all_take_part(used, 3);
    kiln_team_destroy(used);
    if (child == 0) _exit(0);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void test_cgroups(void) {
    char folder[] = "/tmp/kiln-cgroup-XXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    CHECK(kiln_cgroup_limit(KILN_PROCESSORS, folder, "membership") == 0);
    CHECK(mkdir("pod", 0700) == 0 && mkdir("pod/task", 0700) == 0 && mkdir("cpu", 0700) == 0);

    write_text("membership", "0::/pod/task\n");
    write_text("pod/task/cpu.max", "max 100000\n");
    CHECK(kiln_cgroup_limit(KILN_PROCESSORS, folder, "membership") == 0);
    write_text("pod/cpu.max", "250000 100000\n");
    CHECK(kiln_cgroup_limit(KILN_PROCESSORS, folder, "membership") == 3);
    write_text("pod/task/cpu.max", "50000 100000\n");
    CHECK(kiln_cgroup_limit(KILN_PROCESSORS, folder, "membership") == 1);
    write_text("pod/task/memory.max", "max\n");
    CHECK(kiln_cgroup_limit(KILN_MEMORY_BYTES, folder, "membership") == 0);
    write_text("pod/memory.max", "8589934592\n");
    CHECK(kiln_cgroup_limit(KILN_MEMORY_BYTES, folder, "membership") == 8LL << 30);

    write_text("membership", "4:memory:/a\n3:cpuset:/\n2:cpu,cpuacct:/docker/hidden\nnonsense\n");
    CHECK(mkdir("memory", 0700) == 0);
    write_text("memory/memory.limit_in_bytes", "1048576\n");
    CHECK(kiln_cgroup_limit(KILN_MEMORY_BYTES, folder, "membership") == 1 << 20);
    write_text("cpu/cpu.cfs_period_us", "100000\n");
    write_text("cpu/cpu.cfs_quota_us", "-1\n");
    CHECK(kiln_cgroup_limit(KILN_PROCESSORS, folder, "membership") == 0);
    write_text("cpu/cpu.cfs_quota_us", "400000\n");
    CHECK(kiln_cgroup_limit(KILN_PROCESSORS, folder, "membership") == 4);

    const char *const made[] = {"membership",
                                "memory/memory.limit_in_bytes",
                                "memory",
                                "pod/task/memory.max",
                                "pod/memory.max",
                                "pod/task/cpu.max",
                                "pod/task",
                                "pod/cpu.max",
                                "pod",
                                "cpu/cpu.cfs_period_us",
                                "cpu/cpu.cfs_quota_us",
                                "cpu",
                                folder};
    for (size_t i = 0; i < KILN_COUNT_OF(made); i++) CHECK(remove(made[i]) == 0);
}

static void test_affinity(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    CHECK(kiln_available_threads() == 1);
    test_team(4);
}

int main(void) {
    test_team(1);
    test_team(2);
    test_team(MOST_THREADS);
    /* qemu-user cannot start threads in the child of a process that has some. */
    if (!getenv("KILN_UNDER_QEMU")) test_fork();
    test_affinity();
    test_cgroups();
    return 0;
}
