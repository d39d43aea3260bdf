/* Softmax, top k, rank and entropy of one row of logits, without copying it.
 *
 * This runs on the engine's decode thread, so it reads the row only twice, in loops that the
 * compiler vectorises (with the flags in setup.py). npast/native/rows.py is its NumPy twin.
 */
#pragma once
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "simd.h"

#define NPAST_MAX_TOP 100

typedef struct {
    int32_t id;
    float prob;
} npast_candidate;

/* protocol/token_layout.py reads this. `top` must stay last. */
typedef struct {
    int32_t finite; /* 0 if the row holds NaN, +infinity or no finite logit: nothing else is set. */
    int32_t n_top;  /* Fewer than were asked for if the rest are -infinity. */
    int32_t rank;   /* Of the chosen token; 1 is the likeliest. */
    float prob;     /* Of the chosen token. */
    float entropy;  /* In nats. */
    npast_candidate top[NPAST_MAX_TOP]; /* Likeliest first; of equals, the lower id. */
} npast_row;

/* Logit i is in lane i % NPAST_LANES. A lane has sums and a maximum of its own, so that the loops
 * need nothing from across a vector register. */
enum { NPAST_LANES = 32, NPAST_BLOCK = 64 * NPAST_LANES };
#define NPAST_EACH_LANE _Pragma("omp simd") for (int lane = 0; lane < NPAST_LANES; lane++)

/* The k >= 1 highest of the values that it is offered, in any order. */
typedef struct {
    npast_candidate *top;
    int k, found;
    float floor; /* No value below it can enter. */
} npast_highest;

NPAST_INLINE int npast_precedes(const float *values, int id, int other) {
    return values[id] > values[other] || (values[id] == values[other] && id < other);
}

NPAST_INLINE void npast_offer(npast_highest *highest, const float *values, int id) {
    if (!(values[id] >= highest->floor)) return; /* Nor can NaN. */
    npast_candidate *top = highest->top;
    const int last = highest->k - 1;
    if (highest->found > last && !npast_precedes(values, id, top[last].id)) return;
    int at = highest->found > last ? last : highest->found++;
    for (; at > 0 && npast_precedes(values, id, top[at - 1].id); at--) top[at] = top[at - 1];
    top[at].id = id;
    if (highest->found > last) highest->floor = values[top[last].id];
}

/* e^x for -83 <= x <= 0, within 5e-6 of it. The library's expf would not vectorise. */
NPAST_INLINE float npast_exp(float x) {
    /* Adding 1.5 * 2^23 to a float leaves the nearest integer in its low bits. */
    const float rounder = 12582912.0f, log2_e = 1.44269504f;
    float rounded = x * log2_e + rounder, f = x * log2_e - (rounded - rounder);
    float power =
        1.0f + f * (0.69312420f + f * (0.24022099f + f * (0.055906425f + f * 0.0096828637f)));
    uint32_t whole, bits;
    memcpy(&whole, &rounded, sizeof whole);
    memcpy(&bits, &power, sizeof bits);
    bits += whole << 23;
    memcpy(&power, &bits, sizeof power);
    return power;
}

/* Adds a logit's weight to `sum`, and its weight times its distance from the peak to `moment`. */
NPAST_INLINE void npast_weigh(float logit, float peak, float *sum, float *moment) {
    /* Given a plain constant, GCC computes both sides of the comparison and then chooses. */
    float below = npast_max((peak - peak) - 83.0f, logit - peak), weight = npast_exp(below);
    *sum += weight;
    *moment += weight * below;
}

/* The first pass, which gives the highest logit. The lanes' maxima are logits too, so the k-th
 * highest of them is a floor that spares the second pass nearly all offers. */
NPAST_INLINE float npast_survey(const float *logits, int n, npast_highest *highest) {
    const int whole = n - n % NPAST_LANES;
    float maxima[NPAST_LANES];
    for (int lane = 0; lane < NPAST_LANES; lane++)
        maxima[lane] = whole + lane < n ? logits[whole + lane] : -INFINITY;
    for (int at = 0; at < whole; at += NPAST_LANES)
        NPAST_EACH_LANE maxima[lane] = npast_max(maxima[lane], logits[at + lane]);
    for (int lane = 0; lane < NPAST_LANES; lane++) npast_offer(highest, maxima, lane);
    const float peak = highest->found ? maxima[highest->top[0].id] : -INFINITY;
    highest->found = 0;
    return peak;
}

NPAST_INLINE void npast_measure_with(const float *logits, int n, int chosen, int k, npast_row *row) {
    npast_highest highest = {row->top, k > 0 ? k : 1, 0, -FLT_MAX};
    const float peak = npast_survey(logits, n, &highest);
    const int whole = n - n % NPAST_LANES;

    /* Summed by block into doubles, or the long tail would vanish beside the likeliest token. */
    double total = 0, weighted = 0;
    for (int start = 0; start < whole; start += NPAST_BLOCK) {
        const int end = whole - start < NPAST_BLOCK ? whole : start + NPAST_BLOCK;
        float sums[NPAST_LANES], moments[NPAST_LANES], maxima[NPAST_LANES];
        NPAST_EACH_LANE sums[lane] = moments[lane] = 0, maxima[lane] = -INFINITY;
        for (int at = start; at < end; at += NPAST_LANES) NPAST_EACH_LANE {
            npast_weigh(logits[at + lane], peak, &sums[lane], &moments[lane]);
            maxima[lane] = npast_max(maxima[lane], logits[at + lane]);
        }
        float sum = 0, moment = 0;
        int promising = 0;
#pragma omp simd reduction(+ : sum, moment, promising)
        for (int lane = 0; lane < NPAST_LANES; lane++)
            sum += sums[lane], moment += moments[lane], promising += maxima[lane] >= highest.floor;
        total += sum, weighted += moment;
        for (int lane = 0; promising && lane < NPAST_LANES; lane++)
            if (maxima[lane] >= highest.floor)
                for (int id = start + lane; id < end; id += NPAST_LANES)
                    npast_offer(&highest, logits, id);
    }
    for (int id = whole; id < n; id++) {
        float sum = 0, moment = 0;
        npast_weigh(logits[id], peak, &sum, &moment);
        total += sum, weighted += moment;
        npast_offer(&highest, logits, id);
    }

    /* A NaN among the logits, or a peak that is infinite, has made this NaN. */
    row->finite = isfinite(weighted) != 0;
    row->n_top = row->finite && k > 0 ? highest.found : 0;
    if (!row->finite) return;
    row->entropy = (float)(log(total) - weighted / total);
    for (int i = 0; i < row->n_top; i++)
        row->top[i].prob = (float)(exp((double)logits[row->top[i].id] - peak) / total);

    const float logit = logits[chosen];
    row->prob = (float)(exp((double)logit - peak) / total);
    int above = 0;
    if (logit >= logits[row->top[highest.found - 1].id])
        for (int i = 0; i < highest.found; i++) above += logits[row->top[i].id] > logit;
    else
        for (int i = 0; i < n; i++) above += logits[i] > logit;
    row->rank = above + 1;
}

/* Measures a row of n logits, for 0 <= chosen < n and 0 <= k <= NPAST_MAX_TOP. */
NPAST_IN_WIDEST_VECTORS(npast_measure,
                        (const float *logits, int n, int chosen, int k, npast_row *row),
                        (logits, n, chosen, k, row))
