/* Softmax, top k, rank and entropy of one row of logits, without copying it.
 *
 * This runs on the engine's decode thread, so it reads the row only twice, in loops that the
 * compiler vectorises (with the flags in setup.py). npast/native/rows.py is its NumPy twin.
 */
#ifndef NPAST_ROW_H
#define NPAST_ROW_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define NPAST_MAX_TOP 100

typedef struct {
    int32_t id;
    float prob;
} npast_candidate;

typedef struct {
    int32_t finite; /* 0 if the row holds NaN, +infinity or no finite logit: nothing else is set. */
    int32_t n_top;  /* Fewer than were asked for if the rest are -infinity. */
    int32_t rank;   /* Of the chosen token; 1 is the likeliest. */
    float prob;     /* Of the chosen token. */
    float entropy;  /* In nats. */
    npast_candidate top[NPAST_MAX_TOP]; /* Likeliest first; of equals, the lower id. */
} npast_row;

#define NPAST_INLINE static inline __attribute__((always_inline))

/* Finds the k >= 1 highest logits. Returns how many there are, or 0 for a row that is not finite. */
NPAST_INLINE int npast_highest(const float *logits, int n, int k, npast_candidate *top) {
    enum { BLOCK = 128 };
    float floor = -INFINITY;
    int found = 0;
    for (int start = 0; start < n; start += BLOCK) {
        const float *block = logits + start;
        int size = n - start < BLOCK ? n - start : BLOCK;
        if (size == BLOCK) { /* Nearly every block is passed over here. NaN fails the test too. */
            int low = 0;
#pragma GCC unroll 8
            for (int i = 0; i < BLOCK; i++) low += block[i] <= floor;
            if (low == BLOCK) continue;
        }
        for (int i = 0; i < size; i++) {
            if (block[i] <= floor) continue;
            if (!isfinite(block[i])) return 0;
            int at = found < k ? found++ : k - 1;
            for (; at > 0 && logits[top[at - 1].id] < block[i]; at--) top[at] = top[at - 1];
            top[at].id = start + i;
            if (found == k) floor = logits[top[k - 1].id];
        }
    }
    return found;
}

/* 2^x for -120 <= x <= 0, within 5e-6 of it. The library's exp2f would not vectorise. */
NPAST_INLINE float npast_exp2(float x) {
    const float rounder = 12582912.0f; /* Adding 1.5 * 2^23 leaves round(x) in the low bits. */
    float rounded = x + rounder, f = x - (rounded - rounder);
    float power =
        1.0f + f * (0.69312420f + f * (0.24022099f + f * (0.055906425f + f * 0.0096828637f)));
    uint32_t whole, bits;
    memcpy(&whole, &rounded, sizeof whole);
    memcpy(&bits, &power, sizeof bits);
    bits += whole << 23;
    memcpy(&power, &bits, sizeof power);
    return power;
}

NPAST_INLINE void npast_measure_with(const float *logits, int n, int chosen, int k, npast_row *row) {
    enum { BLOCK = 2048 };
    int found = npast_highest(logits, n, k > 0 ? k : 1, row->top);
    row->finite = found > 0;
    row->n_top = k > 0 ? found : 0;
    if (!found) return;

    /* Summed by block into doubles, or the long tail would vanish beside the likeliest token. */
    const float peak = logits[row->top[0].id];
    double total = 0, weighted = 0;
    for (int start = 0; start < n; start += BLOCK) {
        int end = n - start < BLOCK ? n : start + BLOCK;
        float sum = 0, moment = 0;
#pragma omp simd reduction(+ : sum, moment)
        for (int i = start; i < end; i++) {
            float bits = (logits[i] - peak) * 1.44269504f;
            bits = bits > -120.0f ? bits : -120.0f;
            float weight = npast_exp2(bits);
            sum += weight;
            moment += weight * bits;
        }
        total += sum;
        weighted += moment;
    }
    row->entropy = (float)(log(total) - 0.6931471805599453 * weighted / total);
    for (int i = 0; i < row->n_top; i++)
        row->top[i].prob = (float)(exp((double)logits[row->top[i].id] - peak) / total);

    const float own = logits[chosen];
    row->prob = (float)(exp((double)own - peak) / total);
    int above = 0;
    if (own >= logits[row->top[found - 1].id])
        for (int i = 0; i < found; i++) above += logits[row->top[i].id] > own;
    else
        for (int i = 0; i < n; i++) above += logits[i] > own;
    row->rank = above + 1;
}

#if defined(__x86_64__)
__attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,fma"))) static void
npast_measure_avx512(const float *logits, int n, int chosen, int k, npast_row *row) {
    npast_measure_with(logits, n, chosen, k, row);
}

__attribute__((target("avx2,fma"))) static void
npast_measure_avx2(const float *logits, int n, int chosen, int k, npast_row *row) {
    npast_measure_with(logits, n, chosen, k, row);
}
#endif

/* Measures a row of n logits, for 0 <= chosen < n and 0 <= k <= NPAST_MAX_TOP. */
static inline void npast_measure(const float *logits, int n, int chosen, int k, npast_row *row) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        npast_measure_avx512(logits, n, chosen, k, row);
    else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        npast_measure_avx2(logits, n, chosen, k, row);
    else
#endif
        npast_measure_with(logits, n, chosen, k, row);
}

#endif
