/* A sampler that stands in for a chain: it runs that chain's stages and watches between them.
 * sources/python/watcher.py sets it up.
 */
#include "clock.h"
#include "draw.h"

#define PUBLIC __attribute__((visibility("default")))

typedef struct {
    void *sampler;
    const char *name;
    int64_t spent_ns;
} stage;

typedef struct {
    void (*apply)(void *, npast_candidates *);
    void (*accept)(void *, int32_t);
    void *chain;
    stage *stages; /* Up to one without a sampler. */
    npast_draw *draw;
} watcher;

typedef struct {
    const void *interface;
    const watcher *context;
} llama_sampler;

static const char *name(const llama_sampler *self) { return (void)self, "npast"; }

static void accept(llama_sampler *self, int32_t id) {
    self->context->accept(self->context->chain, id);
}

static void apply(llama_sampler *self, npast_candidates *row) {
    npast_watch watch;
    npast_watch_begin(&watch);
    for (stage *next = self->context->stages; next->sampler; next++) {
        const char *called = npast_stage_name(next->name);
        if (called) npast_before_stage(&watch, called, row);
        int64_t began_ns = clock_ns();
        self->context->apply(next->sampler, row);
        next->spent_ns += clock_ns() - began_ns;
        if (called) npast_after_stage(&watch, called, row);
    }
    npast_after_chain(&watch, row);
    *self->context->draw = watch.draw;
}

/* llama.h's llama_sampler_i. Its other members, which grow in number, are optional. */
PUBLIC const void *npast_watcher_interface[32] = {name, accept, apply};
