/* What the samplers did to a row of candidates, seen between their stages. Nothing here writes to
 * the row.
 *
 * A pass over the whole vocabulary costs more than all the rest, so only a stage that can reorder
 * the row gets one. The default samplers have none, and begin by cutting the row to 40.
 */
#ifndef NPAST_DRAW_H
#define NPAST_DRAW_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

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

/* protocol/draws.py reads this. */
typedef struct {
    int32_t id;
    float prob;
    int32_t candidates;   /* 0 until a token is drawn. */
    int32_t displaced_to; /* 0 if the favourite was ruled out. */
    char displaced_by[NPAST_NAME];
    struct {
        char name[NPAST_NAME];
        int32_t left;
    } stages[NPAST_STAGES]; /* Those that removed candidates. */
} npast_draw;

typedef struct {
    npast_draw draw;
    int32_t n_stages, left, favourite; /* The last is -1 until it is needed. */
    bool greedy;
} npast_watch;

static inline void npast_watch_begin(npast_watch *watch) {
    *watch = (npast_watch){.left = INT32_MAX, .favourite = -1};
}

/* Null for a stage that is off. A sign in front says whether the back end could run it. */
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

static inline int32_t npast_count_above(const npast_candidates *row, float floor) {
    int32_t count = 0;
    for (size_t i = 0; i < row->size; i++) count += row->data[i].logit > floor;
    return count;
}

/* From 1, or 0 if it is ruled out. */
static inline int32_t npast_rank(const npast_candidates *row, int32_t id) {
    size_t at = (size_t)id < row->size && row->data[id].id == id ? (size_t)id : 0;
    while (at < row->size && row->data[at].id != id) at++;
    if (at == row->size || row->data[at].logit == -INFINITY) return 0;
    return npast_count_above(row, row->data[at].logit) + 1;
}

static inline void npast_before_stage(npast_watch *watch, const char *name,
                                      const npast_candidates *row) {
    if (watch->left == INT32_MAX) watch->left = row->size;
    if (watch->favourite >= 0 || !row->size || !npast_may_reorder(name)) return;
    float peak = -INFINITY;
    for (size_t i = 0; i < row->size; i++)
        if (row->data[i].logit > peak) peak = row->data[i].logit, watch->favourite = row->data[i].id;
}

static inline void npast_after_stage(npast_watch *watch, const char *name,
                                     const npast_candidates *row) {
    npast_draw *draw = &watch->draw;
    watch->greedy = strcmp(name, "greedy") == 0;
    int32_t left = watch->greedy ? 1 : npast_count_above(row, -INFINITY);
    if (left < watch->left && watch->n_stages < NPAST_STAGES) {
        npast_copy_name(draw->stages[watch->n_stages].name, name);
        draw->stages[watch->n_stages++].left = left;
    }
    watch->left = left;
    if (watch->favourite < 0 || !npast_may_reorder(name)) return;
    int32_t rank = npast_rank(row, watch->favourite);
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
    watch->draw.candidates = watch->greedy ? 1 : npast_count_above(row, -INFINITY);
}

#endif
