/* Preloaded into llama-server, this reports what passes between the server and libllama.
 *
 * Each wrapper calls the real function with the same arguments and returns its result. It only
 * measures: sources/tap/ makes sense of the frames, and frames.py there has their layouts.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#include "row.h"
#include "tap_ring.h"

enum { MODEL = 1, TOKENISED, PROMPT, DECODE, TOKEN, SHIFT, FREED };

/* llama.h's llama_batch. Builds before late 2024 have three more fields, which pass through. */
typedef struct {
    int32_t n_tokens, *token;
    float *embd;
    int32_t *pos, *n_seq_id, **seq_id;
    int8_t *logits;
    int32_t older_fields[3];
} llama_batch;

/* ---- Finding the real functions ---- */

static void *find(const char *name) {
    void *found = dlsym(RTLD_NEXT, name), *library;
    /* A program that opened libllama privately still calls the wrappers. */
    if (!found && ((library = dlopen("libllama.so.0", RTLD_LAZY | RTLD_NOLOAD)) ||
                   (library = dlopen("libllama.so", RTLD_LAZY | RTLD_NOLOAD))))
        found = dlsym(library, name);
    return found;
}

#define FOUND(name)                                                                                \
    ({                                                                                             \
        static void *cached;                                                                       \
        void *address = __atomic_load_n(&cached, __ATOMIC_RELAXED);                                \
        if (!address) __atomic_store_n(&cached, address = find(name), __ATOMIC_RELAXED);           \
        address;                                                                                   \
    })
#define REAL(function) ((__typeof__(&function))FOUND(#function))
#define ASK(type, name, object) ((type(*)(const void *))FOUND(name))(object)
#define WRAP __attribute__((visibility("default")))

/* ---- State ---- */

typedef struct {
    int32_t seq, pos;
} place;

/* Where each row of a batch belongs. A context's entry is for the batch that it last ran. */
typedef struct {
    const void *owner;
    place *places;
    int32_t count, capacity;
} rows;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rows tables[64];
static int top_k;
static const void *target; /* The first context to sample. Later ones only draft. */
static int32_t n_vocab;
static bool described;
static struct {
    const void *chain;
    int32_t *ids, count, capacity;
} prompt;
static __thread struct {
    const void *context;
    const float *logits;
    int32_t index;
} row; /* Read, and no token accepted since. */
static __thread uint32_t peer_port;

static bool enter(void) { return ring.shared && pthread_mutex_lock(&lock) == 0; }
static void leave(void) { pthread_mutex_unlock(&lock); }
static void detach(void) { ring.shared = NULL; }

static bool reserve(void *array, int32_t *capacity, int32_t count, size_t size) {
    if (count <= *capacity) return true;
    void *old, *grown;
    memcpy(&old, array, sizeof old);
    if (count > 1 << 26 || !(grown = realloc(old, 2 * size * count))) return false;
    memcpy(array, &grown, sizeof grown);
    *capacity = 2 * count;
    return true;
}

static rows *rows_of(const void *owner, bool create) {
    rows *unused = NULL;
    for (rows *table = tables; table < tables + sizeof tables / sizeof *tables; table++) {
        if (table->owner == owner) return table;
        if (!table->owner && !unused) unused = table;
    }
    if (!create || !unused) return NULL;
    unused->owner = owner;
    unused->count = 0;
    return unused;
}

static void set_place(const void *owner, int32_t index, place where) {
    rows *table = rows_of(owner, true);
    if (!table || index < 0 || index > table->count) return;
    if (!reserve(&table->places, &table->capacity, index + 1, sizeof where)) return;
    table->places[index] = where;
    table->count += index == table->count;
}

static void forget(const void *owner) {
    if (!owner || !enter()) return;
    rows *table = rows_of(owner, false);
    if (table) table->owner = NULL;
    if (owner == target) target = NULL, described = false;
    leave();
}

__attribute__((constructor)) static void attach(void) {
    static const char *const needed[] = {
        "llama_get_logits_ith", "llama_get_model",      "llama_model_get_vocab",
        "llama_model_n_layer",  "llama_sampler_accept", "llama_sampler_name",
        "llama_token_to_piece", "llama_vocab_bos",      "llama_vocab_get_add_bos",
        "llama_vocab_is_eog",   "llama_vocab_n_tokens", "llama_vocab_is_control",
        "llama_supports_gpu_offload"};
    const char *path = getenv("NPAST_TAP_RING"), *k = getenv("NPAST_TAP_TOP_K");
    for (size_t i = 0; i < sizeof needed / sizeof *needed; i++)
        if (!dlsym(RTLD_NEXT, needed[i])) return; /* Such as a script that starts the server. */
    if (!path || !k || !ring_attach(path)) return;
    top_k = atoi(k) < 0 ? 0 : atoi(k) > NPAST_MAX_TOP ? NPAST_MAX_TOP : atoi(k);
    pthread_atfork(NULL, NULL, detach);
}

/* ---- Reports ---- */

static void describe(const void *model, const void *vocab) {
    /* Not part of llama.h, and absent from older builds. */
    uint32_t (*offloaded)(const void *) = FOUND("_ZNK11llama_model12n_gpu_layersEv");
    int32_t facts[] = {n_vocab,
                       ASK(int32_t, "llama_model_n_layer", model),
                       offloaded ? (int32_t)offloaded(model) : -1,
                       ((bool (*)(void))FOUND("llama_supports_gpu_offload"))(),
                       ASK(int32_t, "llama_vocab_bos", vocab),
                       ASK(bool, "llama_vocab_get_add_bos", vocab)};
    int32_t (*spell)(const void *, int32_t, char *, int32_t, int32_t, bool) =
        FOUND("llama_token_to_piece");
    bool (*is_control)(const void *, int32_t) = FOUND("llama_vocab_is_control");
    bool (*is_end)(const void *, int32_t) = FOUND("llama_vocab_is_eog");
    frame_begin(MODEL);
    frame_add(facts, sizeof facts);
    for (int32_t id = 0; id < n_vocab; id++) {
        char piece[1 << 12];
        int32_t size = spell(vocab, id, piece, sizeof piece, 0, true);
        size = size < 0 ? 0 : size;
        uint16_t head = size << 2 | is_end(vocab, id) << 1 | is_control(vocab, id);
        frame_add(&head, sizeof head);
        frame_add(piece, size);
    }
    described = frame_end();
}

static void report_ids(int kind, uint64_t source, const int32_t *ids, int32_t count) {
    frame_begin(kind);
    frame_add(&source, sizeof source);
    frame_add(ids, count * sizeof *ids);
    frame_end();
}

/* The server shows each new request's sampler its whole prompt, cached part and all. */
static void end_prompt(void) {
    if (prompt.count) report_ids(PROMPT, (uintptr_t)prompt.chain, prompt.ids, prompt.count);
    prompt.count = 0;
}

static void report_decode(const void *context) {
    const rows *table = rows_of(context, false);
    uint64_t source = (uintptr_t)context;
    end_prompt();
    frame_begin(DECODE);
    frame_add(&source, sizeof source);
    for (int32_t start = 0, end = 0; table && start < table->count; start = end) {
        while (end < table->count && table->places[end].seq == table->places[start].seq) end++;
        int32_t stretch[] = {table->places[start].seq, table->places[start].pos, end - start};
        frame_add(stretch, sizeof stretch);
    }
    frame_end();
}

static void report_token(const void *chain, int32_t id) {
    const rows *table = rows_of(row.context, false);
    int32_t index = table && row.index < 0 ? table->count + row.index : row.index;
    if (!table || index < 0 || index >= table->count || (target && target != row.context)) return;
    if (!described) {
        const void *model = ASK(const void *, "llama_get_model", target = row.context);
        const void *vocab = ASK(const void *, "llama_model_get_vocab", model);
        n_vocab = ASK(int32_t, "llama_vocab_n_tokens", vocab);
        describe(model, vocab);
    }
    if (id < 0 || id >= n_vocab) return;
    uint64_t sources[] = {(uintptr_t)chain, (uintptr_t)target};
    frame_begin(TOKEN);
    frame_add(sources, sizeof sources);
    frame_add(&table->places[index], sizeof(place));
    frame_add(&id, sizeof id);
    if (row.logits) {
        npast_row measured = {0};
        npast_measure(row.logits, n_vocab, id, top_k, &measured);
        frame_add(&measured, offsetof(npast_row, top) + measured.n_top * sizeof *measured.top);
    }
    frame_end();
}

static bool is_chain(const void *sampler) {
    const char *name = ring.shared && sampler ? ASK(const char *, "llama_sampler_name", sampler) : 0;
    return name && strcmp(name, "chain") == 0;
}

/* Whether to follow this context's next batch. If so, the lock is held and its rows are empty. */
static bool begin_decode(const void *context) {
    row.context = NULL;
    if (!enter()) return false;
    rows *table = !target || context == target ? rows_of(context, true) : NULL;
    if (table) table->count = 0;
    else leave();
    return table != NULL;
}

/* ---- Batches, in both generations of the API ---- */

WRAP int32_t llama_decode(void *context, llama_batch batch) {
    if (begin_decode(context)) {
        for (int32_t i = 0; batch.pos && batch.seq_id && i < batch.n_tokens; i++)
            set_place(context, i, (place){batch.seq_id[i][0], batch.pos[i]});
        report_decode(context);
        leave();
    }
    return REAL(llama_decode)(context, batch);
}

WRAP int32_t llama_process(void *context, int type, void *batch) {
    if (begin_decode(context)) {
        const rows *table = rows_of(batch, false);
        for (int32_t i = 0; table && i < table->count; i++) set_place(context, i, table->places[i]);
        report_decode(context);
        leave();
    }
    return REAL(llama_process)(context, type, batch);
}

WRAP int32_t llama_batch_ext_add_token(void *batch, int32_t seq, int32_t id) {
    int32_t index = REAL(llama_batch_ext_add_token)(batch, seq, id);
    if (enter()) set_place(batch, index, (place){seq, -1}), leave();
    return index;
}

WRAP bool llama_batch_ext_set_pos(void *batch, int32_t index, const int32_t *pos) {
    bool set = REAL(llama_batch_ext_set_pos)(batch, index, pos);
    if (set && enter()) {
        rows *table = rows_of(batch, false);
        if (table && index >= 0 && index < table->count) table->places[index].pos = *pos;
        leave();
    }
    return set;
}

WRAP void llama_batch_ext_clear(void *batch) { forget(batch), REAL(llama_batch_ext_clear)(batch); }
WRAP void llama_batch_ext_free(void *batch) { forget(batch), REAL(llama_batch_ext_free)(batch); }
WRAP void llama_free(void *context) { forget(context), REAL(llama_free)(context); }

WRAP void llama_memory_seq_add(void *memory, int32_t seq, int32_t from, int32_t to, int32_t by) {
    if (enter()) report_ids(SHIFT, seq, (int32_t[]){from, by}, 2), leave();
    REAL(llama_memory_seq_add)(memory, seq, from, to, by);
}

/* ---- Sampling ---- */

WRAP float *llama_get_logits_ith(void *context, int32_t index) {
    float *logits = REAL(llama_get_logits_ith)(context, index);
    row.context = context, row.index = index, row.logits = logits;
    return logits;
}

/* When the back end samples, the logits may never reach the host. */
WRAP int32_t llama_get_sampled_token_ith(void *context, int32_t index) {
    if (row.context != context || row.index != index)
        row.context = context, row.index = index, row.logits = NULL;
    return REAL(llama_get_sampled_token_ith)(context, index);
}

/* Grammars and a chain's members get each token too. The chain gets it exactly once. */
WRAP void llama_sampler_accept(void *sampler, int32_t id) {
    if (is_chain(sampler) && enter()) {
        if (row.context || sampler != prompt.chain) end_prompt();
        if (row.context) report_token(sampler, id);
        else if (reserve(&prompt.ids, &prompt.capacity, prompt.count + 1, sizeof id))
            prompt.chain = sampler, prompt.ids[prompt.count++] = id;
        row.context = NULL;
        leave();
    }
    REAL(llama_sampler_accept)(sampler, id);
}

WRAP void llama_sampler_reset(void *sampler) {
    if (is_chain(sampler) && enter()) row.context = NULL, end_prompt(), leave();
    REAL(llama_sampler_reset)(sampler);
}

WRAP void llama_sampler_free(void *sampler) {
    if (is_chain(sampler) && enter())
        end_prompt(), report_ids(FREED, (uintptr_t)sampler, NULL, 0), leave();
    REAL(llama_sampler_free)(sampler);
}

/* ---- Whose prompt it is: the thread that serves a connection also tokenises its request ---- */

WRAP int getpeername(int socket, __SOCKADDR_ARG address, socklen_t *restrict size) {
    int failed = REAL(getpeername)(socket, address, size);
    const struct sockaddr_in *peer = address.__sockaddr_in__;
    if (!failed && *size == sizeof *peer && peer->sin_family == AF_INET)
        peer_port = ntohs(peer->sin_port);
    return failed;
}

WRAP int32_t llama_tokenize(const void *vocab, const char *text, int32_t size, int32_t *ids,
                            int32_t room, bool add_special, bool parse_special) {
    int32_t count = REAL(llama_tokenize)(vocab, text, size, ids, room, add_special, parse_special);
    if (count > 0 && peer_port && enter()) report_ids(TOKENISED, peer_port, ids, count), leave();
    return count;
}
