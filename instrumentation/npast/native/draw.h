/* What the samplers did to a row of candidates, seen between their stages. Nothing here writes to
 * the row.
 *
 * A pass over the whole vocabulary costs more than all the rest, so only a stage that can reorder
 * the row gets one, and the first such stage two. The default samplers have none, and begin by
 * cutting the row to 40.
 */
#pragma once
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "simd.h"

enum { NPAST_NAME = 20, NPAST_STAGES = 8 };

/* llama.h's llama_token_data and llama_token_data_array. */
typedef struct {
    int32_t id;
    float logit, p;
} npast_scored;

typedef struct {
    npast_scored *data;
    size_t size;
    int64_t selected;
} npast_candidates;

/* protocol/token_layout.py reads this. */
typedef struct {
    int32_t id;
    float prob;
    int32_t candidates;   /* 0 until a token is drawn. */
    int32_t displaced_to; /* 0 if the favourite was ruled out. */
    char displaced_by[NPAST_NAME];
    struct {
        char name[NPAST_NAME];
        int32_t left;
    } stages[NPAST_STAGES]; /* Only the stages that removed candidates. */
} npast_draw;

typedef struct {
    npast_draw draw;
    int32_t n_stages, left, favourite; /* The last is -1 until it is needed. */
    bool greedy;
} npast_watch;

static inline void npast_watch_begin(npast_watch *watch) {
    *watch = (npast_watch){.left = INT32_MAX, .favourite = -1};
}

/* Returns null for a stage that is off. A sign in front says whether the back end could run it. */
static inline const char *npast_stage_name(const char *name) {
    return !name || *name == '?' ? NULL : name + (*name == '+' || *name == '-');
}

static inline bool npast_may_reorder(const char *name) {
    static const char *const keeping[] = {"top-", "min-p", "temp", "dist", "greedy", "mirostat"};
    for (size_t i = 0; i < sizeof keeping / sizeof *keeping; i++)
        if (strncmp(name, keeping[i], strlen(keeping[i])) == 0) return false;
    return true;
}

static inline void npast_copy_name(char *to, const char *name) {
    memset(to, 0, NPAST_NAME);
    for (int i = 0; i < NPAST_NAME && name[i]; i++) to[i] = name[i];
}

/* Candidates are read as plain floats, in whole vectors. Only every third lane holds logits. */
typedef float __attribute__((may_alias)) npast_field;
enum { NPAST_STRIDE = 16, NPAST_FIELDS = 3 * NPAST_STRIDE, NPAST_STRETCH = 2048 };
#define NPAST_EACH_FIELD _Pragma("omp simd") for (int lane = 0; lane < NPAST_FIELDS; lane++)

typedef struct {
    int32_t left, above; /* How many are not ruled out, and how many score over `bar`. */
} npast_counts;

NPAST_INLINE void npast_count_with(const npast_candidates *row, float bar, npast_counts *counts) {
    int32_t left[NPAST_FIELDS] = {0}, above[NPAST_FIELDS] = {0};
    size_t at = 0;
    for (; at + NPAST_STRIDE <= row->size; at += NPAST_STRIDE) {
        const npast_field *fields = (const npast_field *)(row->data + at);
        NPAST_EACH_FIELD left[lane] += fields[lane] > -INFINITY, above[lane] += fields[lane] > bar;
    }
    *counts = (npast_counts){0};
    for (int lane = 1; lane < NPAST_FIELDS; lane += 3)
        counts->left += left[lane], counts->above += above[lane];
    for (; at < row->size; at++)
        counts->left += row->data[at].logit > -INFINITY, counts->above += row->data[at].logit > bar;
}

NPAST_IN_WIDEST_VECTORS(npast_count, (const npast_candidates *row, float bar, npast_counts *counts),
                        (row, bar, counts))

NPAST_INLINE float npast_peak(const npast_scored *from, const npast_scored *end) {
    float maxima[NPAST_FIELDS], peak = -INFINITY;
    NPAST_EACH_FIELD maxima[lane] = -INFINITY;
    for (; end - from >= NPAST_STRIDE; from += NPAST_STRIDE)
        NPAST_EACH_FIELD maxima[lane] = npast_max(((const npast_field *)from)[lane], maxima[lane]);
    for (int lane = 1; lane < NPAST_FIELDS; lane += 3) peak = npast_max(maxima[lane], peak);
    for (; from < end; from++) peak = npast_max(from->logit, peak);
    return peak;
}

/* Finds the first candidate with the highest logit. `id` stays as it is if all are ruled out. */
NPAST_INLINE void npast_find_favourite_with(const npast_candidates *row, int32_t *id) {
    const npast_scored *best = NULL;
    float peak = -INFINITY;
    for (size_t at = 0; at < row->size; at += NPAST_STRETCH) {
        size_t end = row->size - at < NPAST_STRETCH ? row->size : at + NPAST_STRETCH;
        float highest = npast_peak(row->data + at, row->data + end);
        if (highest > peak) peak = highest, best = row->data + at;
    }
    if (!best) return;
    while (best->logit != peak) best++;
    *id = best->id;
}

NPAST_IN_WIDEST_VECTORS(npast_find_favourite, (const npast_candidates *row, int32_t *id), (row, id))

/* A token that is no longer in the row counts as ruled out. */
static inline float npast_logit_of(const npast_candidates *row, int32_t id) {
    size_t at = (size_t)id < row->size && row->data[id].id == id ? (size_t)id : 0;
    while (at < row->size && row->data[at].id != id) at++;
    return at < row->size ? row->data[at].logit : -INFINITY;
}

/* A greedy stage removes no candidate, but leaves only one. */
static inline npast_counts npast_tally(const npast_watch *watch, const npast_candidates *row,
                                       float bar) {
    npast_counts counts = {.left = 1};
    if (!watch->greedy) npast_count(row, bar, &counts);
    return counts;
}

static inline void npast_before_stage(npast_watch *watch, const char *name,
                                      const npast_candidates *row) {
    if (watch->left == INT32_MAX) watch->left = row->size;
    if (watch->favourite < 0 && npast_may_reorder(name))
        npast_find_favourite(row, &watch->favourite);
}

static inline void npast_after_stage(npast_watch *watch, const char *name,
                                     const npast_candidates *row) {
    npast_draw *draw = &watch->draw;
    const bool ranks = watch->favourite >= 0 && npast_may_reorder(name);
    const float bar = ranks ? npast_logit_of(row, watch->favourite) : -INFINITY;
    watch->greedy = strcmp(name, "greedy") == 0;
    const npast_counts counts = npast_tally(watch, row, bar);
    if (counts.left < watch->left && watch->n_stages < NPAST_STAGES) {
        npast_copy_name(draw->stages[watch->n_stages].name, name);
        draw->stages[watch->n_stages++].left = counts.left;
    }
    watch->left = counts.left;
    if (!ranks) return;
    int32_t rank = bar == -INFINITY ? 0 : counts.above + 1;
    /* What a grammar forbids could not have come, whatever a penalty did to it before. */
    bool forbidden = rank == 0 && strcmp(name, "grammar") == 0;
    if (rank == 1 || forbidden || !draw->displaced_by[0]) {
        npast_copy_name(draw->displaced_by, rank == 1 ? "" : name);
        draw->displaced_to = rank == 1 ? 0 : rank;
    }
}

static inline void npast_after_chain(npast_watch *watch, const npast_candidates *row) {
    if (row->selected < 0 || (size_t)row->selected >= row->size) return;
    const npast_scored *chosen = &row->data[row->selected];
    watch->draw.id = chosen->id;
    watch->draw.prob = watch->greedy ? 1 : chosen->p;
    watch->draw.candidates = npast_tally(watch, row, INFINITY).left;
}
