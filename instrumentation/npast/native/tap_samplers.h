/* The tap's watch on the samplers. A chain calls llama_sampler_apply for each of its stages, and
 * the server calls it for the chain, and before that for a grammar or a reasoning budget.
 */
#pragma once
#include "draw.h"

static __thread npast_watch watch;

static int32_t favourite_of(const float *logits, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (logits[i] > logits[best]) best = i;
    return best;
}

static void watch_stage(void (*apply)(void *, npast_candidates *), void *sampler, const char *name,
                        npast_candidates *row, const float *logits) {
    /* The server tries a grammar on the drawn token alone, and begins again if that fails. */
    if (!name || watch.draw.candidates) {
        apply(sampler, row);
    } else if (strcmp(name, "chain") == 0) {
        apply(sampler, row);
        npast_after_chain(&watch, row);
    } else if (strcmp(name, "reasoning-budget") == 0) {
        /* It sees every token, and either does nothing or rules out all but one. */
        apply(sampler, row);
        if (row->size < 2 || (row->data[0].logit > -INFINITY && row->data[1].logit > -INFINITY))
            return;
        watch.left = row->size;
        watch.favourite = favourite_of(logits, row->size);
        npast_after_stage(&watch, name, row);
    } else {
        npast_before_stage(&watch, name, row);
        apply(sampler, row);
        npast_after_stage(&watch, name, row);
    }
}

static size_t draw_size(void) {
    return offsetof(npast_draw, stages) + watch.n_stages * sizeof *watch.draw.stages;
}
