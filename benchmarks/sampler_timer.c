/* Times the tap's llama_sampler_apply from both sides, as timer.c does its other wrappers. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#ifdef OUTER
#define SIGN 1
#else
#define SIGN -1
#endif
int64_t watch_ns; /* Both builds use the first one's. */

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

void llama_sampler_apply(void *sampler, void *row) {
    static __typeof__(&llama_sampler_apply) next;
    static int depth; /* A chain calls this for each of its stages. */
    if (!next) next = dlsym(RTLD_NEXT, "llama_sampler_apply");
    if (!sampler) return; /* As the real one does. */
    depth++;
    int64_t start = now_ns();
    next(sampler, row);
    int64_t took = now_ns() - start;
    watch_ns += SIGN * took;
    if (--depth || SIGN < 0) return;
    printf("watched %ld\n", watch_ns);
    fflush(stdout);
    watch_ns = 0;
}
