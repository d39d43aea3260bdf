/* Times the tap from both sides: the OUTER build is loaded before it, and the other after it.
 *
 * The tap's cost is the time inside the outer wrappers less that inside the inner ones. At every
 * other token the outer build first times a copy of the logits, and that token's cost is not kept.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct { void *fields[9]; } llama_batch; /* Only passed on. */

#ifdef OUTER
#define SIGN 1
#else
#define SIGN -1
#endif
int64_t cost_ns; /* Both builds use the first one's. */

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

#define TIMED(assignment, function, ...)                                                           \
    static __typeof__(&function) next;                                                             \
    if (!next) next = dlsym(RTLD_NEXT, #function);                                                 \
    int64_t start = now_ns();                                                                      \
    assignment next(__VA_ARGS__);                                                                  \
    cost_ns += SIGN * (now_ns() - start)

static const float *row;

int32_t llama_decode(void *context, llama_batch batch) {
    TIMED(int32_t status =, llama_decode, context, batch);
    return status;
}

float *llama_get_logits_ith(void *context, int32_t index) {
    TIMED(float *logits =, llama_get_logits_ith, context, index);
    if (SIGN > 0) row = logits;
    return logits;
}

void llama_sampler_accept(void *sampler, int32_t id) {
    static float copy[N_VOCAB];
    static int tokens;
    const float *sampled = row;
    int64_t copy_ns = 0;
    row = NULL;
    if (sampled && tokens++ % 2) {
        copy_ns = -now_ns();
        memcpy(copy, sampled, sizeof copy);
        __asm__ volatile("" : : "r"(copy) : "memory");
        copy_ns += now_ns();
    }
    TIMED(, llama_sampler_accept, sampler, id);
    if (!sampled) return;
    printf("timed %s %ld\n", copy_ns ? "copy" : "tap", copy_ns ? copy_ns : cost_ns);
    fflush(stdout);
    cost_ns = 0;
}
