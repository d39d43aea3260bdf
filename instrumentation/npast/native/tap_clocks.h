/* What the engine spends its time on. sources/tap/accounts.py shares it out among the requests.
 *
 * Each thread is always at one kind of work. The common kinds only add to a clock, which goes out
 * with each token. A stretch of a rare kind is a frame of its own. On a GPU a step goes on after
 * llama_decode has returned, so the time in which the server waits for it counts as that step's.
 */
#pragma once
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "clock.h"

/* protocol/frames.py has these too. The first three are the common kinds. */
typedef enum {
    PLAIN_STEP, /* It has one row for each of its sequences, and is not reported. */
    SAMPLING,
    DRAFTING, /* All work on a draft model. */
    STEP,
    STAGE, /* One sampler. Its time is also in SAMPLING. */
    PROBABILITIES,
    STATE,
    CORE_WAIT,
    DISK_WAIT,
    OTHER,
} work_kind;

enum { COMMON_KINDS = 3, SHORTEST_NS = 20000, SLOW_STAGE_NS = 100000, READING_NS = 50000000 };
enum { LONGEST_FAULT_NS = 10000000 };

static int64_t clocks[COMMON_KINDS];
static __thread struct {
    work_kind kind;
    int32_t seq;
    int64_t since_ns;
} work = {.kind = OTHER};

/* `number` is a sequence, or for DISK_WAIT a count of faults. It takes the tap's lock. */
static void report_work(work_kind kind, int32_t number, int64_t ns, const char *name);

/* Ends this thread's stretch of work, and begins one of this kind. Returns the kind that ended. */
static work_kind turn_to(work_kind kind) {
    work_kind ended = work.kind;
    if (kind == ended) return ended;
    int64_t now = clock_ns(), ns = now - work.since_ns;
    work.kind = kind, work.since_ns = now;
    if ((int)ended < COMMON_KINDS) __atomic_fetch_add(&clocks[ended], ns, __ATOMIC_RELAXED);
    else if (ended != OTHER && ns >= SHORTEST_NS) report_work(ended, work.seq, ns, "");
    return ended;
}

/* After a call of llama_decode that began at `began_ns`: report how long this thread has waited
 * for a core, and for the disk. The two system calls are made only now and then. */
static void read_pressure(int64_t began_ns, int at_once) {
    static __thread struct {
        int64_t at_ns, ran_ns, waited_ns, faults, kernel_ns, in_steps_ns;
    } last;
    int64_t now = work.since_ns;
    last.in_steps_ns += now - began_ns;
    if (!at_once && now - last.at_ns < READING_NS) return;
    static __thread int file = -2;
    if (file == -2) file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    char text[80] = {0}, *rest;
    struct rusage usage;
    if (pread(file, text, sizeof text - 1, 0) <= 0 || getrusage(RUSAGE_THREAD, &usage)) return;
    int64_t ran_ns = strtoll(text, &rest, 10), waited_ns = strtoll(rest, NULL, 10);
    int64_t waited = waited_ns - last.waited_ns, faults = usage.ru_majflt - last.faults;
    int64_t kernel_ns = usage.ru_stime.tv_sec * 1000000000LL + usage.ru_stime.tv_usec * 1000LL;
    /* With a quick disk, much of a fault's cost is the kernel's own work. */
    int64_t own_ns = (ran_ns - last.ran_ns) - (kernel_ns - last.kernel_ns);
    int64_t blocked = last.in_steps_ns - own_ns - waited;
    /* A thread also blocks to wait for a GPU, so a stray fault must not get all that time. */
    if (blocked > faults * LONGEST_FAULT_NS) blocked = faults * LONGEST_FAULT_NS;
    if (last.at_ns && waited > READING_NS / 50) report_work(CORE_WAIT, 0, waited, "");
    if (last.at_ns && blocked > 0) report_work(DISK_WAIT, faults, blocked, "");
    last = (__typeof__(last)){now, ran_ns, waited_ns, usage.ru_majflt, kernel_ns, 0};
}
