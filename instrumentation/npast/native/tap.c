/* Preloaded into llama-server, this reports what passes between the server and libllama.
 *
 * Each wrapper calls the real function with the same arguments and returns its result. It only
 * measures: sources/tap/ makes sense of the frames, and protocol/frames.py has their layouts.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "placement.h"
#include "row.h"
#include "tap_batches.h"
#include "tap_clocks.h"
#include "tap_real.h"
#include "tap_requests.h"
#include "tap_ring.h"
#include "tap_samplers.h"

enum { MODEL = 1, TOKENISED, PROMPT, DECODE, TOKEN, SHIFT, FREED, VOCABULARY, DECODED, WORK };
enum { LOADED = 20, ARRIVED, RECEIVED, LOGGED, REAPED };
enum { LOG_DEBUG = 1, MAX_LOGGED = 1024 };
enum { MAX_TOKENISED = 1 << 20, MAX_RECEIVED = 4 << 20 }; /* So that no frame fills the ring. */

/* llama.h's llama_batch. Builds before late 2024 have three more fields, which pass through. */
typedef struct {
    int32_t n_tokens, *token;
    float *embd;
    int32_t *pos, *n_seq_id, **seq_id;
    int8_t *logits;
    int32_t older_fields[3];
} llama_batch;

#define ASK(type, name, object) ((type(*)(const void *))FOUND(name))(object)
#define WRAP __attribute__((visibility("default")))

/* ---- State ---- */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int top_k;
static const void *target; /* The first context to sample. Later ones only draft. */
static int32_t n_vocab;
static bool sent_model, sent_vocabulary;
static uint32_t step;  /* Batches so far. */
static int32_t n_sequences; /* In the newest batch. */
static work_kind target_step = OTHER, any_step = OTHER; /* The kinds of the newest steps. */
static bool prompted; /* A prompt was reported since the last batch. */
static struct {
    const void *chain;
    uint32_t seed;
    int32_t *ids, count, capacity;
} prompt;
static __thread struct {
    const void *context;
    const float *logits;
    int32_t index;
} row; /* The logits that were last read, until a token is accepted for them. */
static __thread int32_t accepted_index = INT32_MIN; /* Of the newest batch's last sampled row. */
static __thread uint32_t request_tag;
static __thread size_t request_bytes; /* Received so far. */
static bool copies_requests;          /* A swapper may have rewritten them. */
static const void *loaded; /* The context that was reported as loaded. */

static bool enter(void) { return ring.shared && pthread_mutex_lock(&lock) == 0; }
static void leave(void) { pthread_mutex_unlock(&lock); }
static void detach(void) { ring.shared = NULL; }

static bool is_draft(const void *context) {
    const void *known = target ? target : loaded;
    return known && context != known;
}

static void forget(const void *owner) {
    if (!owner || !enter()) return;
    rows *table = rows_of(owner, false);
    if (table) table->owner = NULL;
    if (owner == loaded) loaded = NULL;
    if (owner == target) target = NULL, sent_model = sent_vocabulary = false;
    leave();
}

__attribute__((constructor)) static void attach(void) {
    static const char *const needed[] = {
        "llama_get_logits_ith", "llama_get_model",      "llama_model_get_vocab",
        "llama_model_n_layer",  "llama_sampler_accept", "llama_sampler_name",
        "llama_token_to_piece", "llama_vocab_bos",      "llama_vocab_get_add_bos",
        "llama_vocab_is_eog",   "llama_vocab_n_tokens", "llama_vocab_is_control"};
    const char *path = getenv("NPAST_TAP_RING"), *k = getenv("NPAST_TAP_TOP_K");
    for (size_t i = 0; i < sizeof needed / sizeof *needed; i++)
        if (!find_next(needed[i])) return; /* Such as a script that starts the server. */
    linked = true;
    if (!path || !k || !ring_attach(path)) return;
    top_k = atoi(k) < 0 ? 0 : atoi(k) > NPAST_MAX_TOP ? NPAST_MAX_TOP : atoi(k);
    copies_requests = getenv("NPAST_TAP_REQUESTS");
    pthread_atfork(NULL, NULL, detach);
}

/* ---- Reports ---- */

static void report_vocabulary(const void *vocab) {
    int32_t (*spell)(const void *, int32_t, char *, int32_t, int32_t, bool) =
        FOUND("llama_token_to_piece");
    bool (*is_control)(const void *, int32_t) = FOUND("llama_vocab_is_control");
    bool (*is_end)(const void *, int32_t) = FOUND("llama_vocab_is_eog");
    int32_t count = ASK(int32_t, "llama_vocab_n_tokens", vocab);
    frame_begin(VOCABULARY);
    frame_add(&count, sizeof count);
    for (int32_t id = 0; id < count; id++) {
        char piece[1 << 12];
        int32_t size = spell(vocab, id, piece, sizeof piece, 0, true);
        size = size < 0 ? 0 : size;
        uint16_t head = size << 2 | is_end(vocab, id) << 1 | is_control(vocab, id);
        frame_add(&head, sizeof head);
        frame_add(piece, size);
    }
    sent_vocabulary = frame_end();
}

static void report_model(const void *context) {
    const void *model = ASK(const void *, "llama_get_model", context);
    const void *vocab = ASK(const void *, "llama_model_get_vocab", model);
    n_vocab = ASK(int32_t, "llama_vocab_n_tokens", vocab);
    int32_t facts[] = {n_vocab, ASK(int32_t, "llama_model_n_layer", model),
                       ASK(int32_t, "llama_vocab_bos", vocab),
                       ASK(bool, "llama_vocab_get_add_bos", vocab)};
    npast_placement placement;
    npast_place(model, find_next, &placement);
    if (!sent_vocabulary) report_vocabulary(vocab);
    frame_begin(MODEL);
    frame_add(facts, sizeof facts);
    frame_add(&placement, sizeof placement);
    sent_model = frame_end() && sent_vocabulary;
}

static void report(int kind, const void *head, size_t size, const int32_t *ids, int32_t count) {
    frame_begin(kind);
    frame_add(head, size);
    frame_add(ids, count * sizeof *ids);
    frame_end();
}

static void report_work(work_kind kind, int32_t number, int64_t ns, const char *name) {
    if (!enter()) return;
    frame_begin(WORK);
    frame_add(&ns, sizeof ns);
    frame_add((int32_t[]){kind, number}, 2 * sizeof number);
    frame_add(name, strnlen(name, NPAST_NAME));
    frame_end();
    leave();
}

/* The server shows each new request's sampler its whole prompt, cached part and all. */
static void end_prompt(void) {
    if (!prompt.count) return;
    uint64_t head[] = {(uintptr_t)prompt.chain, prompt.seed};
    report(PROMPT, head, sizeof head, prompt.ids, prompt.count);
    prompt.count = 0;
    prompted = true;
}

static void add_to_prompt(const void *chain, int32_t id) {
    if (!prompt.count) {
        uint32_t (*seed_of)(const void *) = FOUND("llama_sampler_get_seed");
        prompt.chain = chain;
        prompt.seed = seed_of ? seed_of(chain) : UINT32_MAX;
    }
    if (reserve(&prompt.ids, &prompt.capacity, prompt.count + 1, sizeof id))
        prompt.ids[prompt.count++] = id;
}

/* A plain step of generation is not reported: its tokens say all. Returns whether this one was. */
static bool report_batch(const rows *table) {
    uint64_t context = (uintptr_t)table->owner;
    end_prompt();
    step++;
    if (is_draft(table->owner)) return false;
    n_sequences = 0;
    for (int32_t start = 0; start < table->count; start = stretch_end(table, start)) n_sequences++;
    if (!prompted && n_sequences == table->count) return false;
    prompted = false;
    frame_begin(DECODE);
    frame_add(&context, sizeof context);
    for (int32_t start = 0, end; start < table->count; start = end) {
        end = stretch_end(table, start);
        int32_t stretch[] = {table->places[start].seq, table->places[start].pos, end - start};
        frame_add(stretch, sizeof stretch);
        for (int32_t i = start; i < end; i++) frame_add(&table->places[i].id, sizeof(int32_t));
    }
    frame_end();
    return true;
}

/* Where the logits that were last read belong. Null if that is not known, or they are a draft's. */
static const place *place_of_row(void) {
    const rows *table = rows_of(row.context, false);
    int32_t index = table && row.index < 0 ? table->count + row.index : row.index;
    if (!table || index < 0 || index >= table->count || (target && target != row.context)) return 0;
    return &table->places[index];
}

static void report_token(const void *chain, int32_t id) {
    const place *where = place_of_row();
    if (!where) return;
    accepted_index = row.index, work.seq = where->seq;
    if (!sent_model) report_model(target = row.context);
    if (id < 0 || id >= n_vocab) return;
    uint64_t sources[] = {(uintptr_t)chain, (uintptr_t)target};
    int32_t facts[] = {where->seq, where->pos, id, step, n_sequences};
    frame_begin(TOKEN);
    frame_add(sources, sizeof sources);
    frame_add(facts, sizeof facts);
    frame_add(clocks, sizeof clocks);
    if (row.logits) {
        npast_row measured = {0};
        npast_measure(row.logits, n_vocab, id, top_k, &measured);
        frame_add(&measured, offsetof(npast_row, top) + measured.n_top * sizeof *measured.top);
        if (watch.draw.candidates) frame_add(&watch.draw, draw_size());
    }
    frame_end();
}

static bool is_chain(const void *sampler) {
    const char *name = ring.shared && sampler ? ASK(const char *, "llama_sampler_name", sampler) : 0;
    return name && strcmp(name, "chain") == 0;
}

/* A sampler of the row that was last read has run since `began_ns`. */
static void report_if_slow(const char *name, int64_t began_ns) {
    int64_t ns = clock_ns() - began_ns;
    if (ns < SLOW_STAGE_NS || !enter()) return;
    const place *where = place_of_row();
    int32_t seq = where ? where->seq : -1;
    leave();
    report_work(STAGE, seq, ns, name);
}

/* The call that follows may wait for a step of this context, or else of any, to end. Returns the
 * kind of work to go back to. */
static work_kind begin_wait(const void *context) {
    if (!ring.shared || work.kind == PLAIN_STEP || work.kind == STEP || work.kind == DRAFTING)
        return work.kind;
    return turn_to(!context ? any_step : is_draft(context) ? DRAFTING : target_step);
}

/* Takes the lock and returns this context's rows, emptied. Returns null if it is not followed. */
static rows *begin_batch(const void *context) {
    row.context = NULL;
    if (!enter()) return NULL;
    rows *table = !target || context == target ? rows_of(context, true) : NULL;
    if (table) table->count = 0;
    else leave();
    return table;
}

/* Returns when the step began. */
static int64_t begin_step(const void *context, bool reported) {
    if (!ring.shared) return 0;
    any_step = is_draft(context) ? DRAFTING : reported ? STEP : PLAIN_STEP;
    if (any_step != DRAFTING) target_step = any_step, accepted_index = INT32_MIN;
    turn_to(any_step);
    return work.since_ns;
}

static int32_t end_step(int64_t began_ns, int32_t result) {
    work_kind kind = turn_to(OTHER);
    bool reported = kind == STEP;
    if (kind != OTHER) read_pressure(began_ns, reported);
    if (reported && enter()) report(DECODED, &result, sizeof result, NULL, 0), leave();
    return result;
}

/* ---- Batches, in both generations of the API ---- */

static int32_t next_position(const void *context) {
    const void *(*memory_of)(const void *) = FOUND("llama_get_memory");
    int32_t (*last_in)(const void *, int32_t) = FOUND("llama_memory_seq_pos_max");
    return memory_of && last_in ? last_in(memory_of(context), 0) + 1 : -1;
}

WRAP int32_t llama_decode(void *context, llama_batch batch) {
    rows *table = begin_batch(context);
    bool reported = false;
    if (table) {
        /* Without positions, as from llama-completion, a batch continues sequence 0. */
        int32_t next = batch.pos || batch.seq_id ? -1 : next_position(context);
        for (int32_t i = 0; (batch.pos || next >= 0) && i < batch.n_tokens; i++) {
            int32_t id = batch.token ? batch.token[i] : -1;
            int32_t seq = batch.seq_id ? batch.seq_id[i][0] : 0;
            set_place(table, i, (place){seq, batch.pos ? batch.pos[i] : next + i, id});
        }
        reported = report_batch(table);
        leave();
    }
    int64_t began_ns = begin_step(context, reported);
    return end_step(began_ns, REAL(llama_decode)(context, batch));
}

WRAP int32_t llama_process(void *context, int type, void *batch) {
    rows *table = begin_batch(context);
    bool reported = false;
    if (table) {
        const rows *filled = rows_of(batch, false);
        for (int32_t i = 0; filled && i < filled->count; i++) set_place(table, i, filled->places[i]);
        reported = report_batch(table);
        leave();
    }
    int64_t began_ns = begin_step(context, reported);
    return end_step(began_ns, REAL(llama_process)(context, type, batch));
}

WRAP int32_t llama_batch_ext_add_token(void *batch, int32_t seq, int32_t id) {
    int32_t index = REAL(llama_batch_ext_add_token)(batch, seq, id);
    if (enter()) set_place(rows_of(batch, true), index, (place){seq, -1, id}), leave();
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
    if (enter()) report(SHIFT, NULL, 0, (int32_t[]){seq, from, by}, 3), leave();
    REAL(llama_memory_seq_add)(memory, seq, from, to, by);
}

/* ---- Waits for a step, and a slot's state ---- */

WRAP void llama_synchronize(void *context) {
    work_kind before = begin_wait(context);
    REAL(llama_synchronize)(context);
    turn_to(before);
}

/* Many of libllama's functions wait through this one. */
WRAP void ggml_backend_sched_synchronize(void *scheduler) {
    work_kind before = begin_wait(NULL);
    REAL(ggml_backend_sched_synchronize)(scheduler);
    turn_to(before);
}

#define WRAP_STATE(function)                                                                       \
    WRAP size_t function(void *context, uint8_t *data, size_t size, int32_t seq, uint32_t flags) { \
        work_kind before = turn_to(ring.shared ? STATE : work.kind);                               \
        work.seq = seq;                                                                            \
        size_t moved = REAL(function)(context, data, size, seq, flags);                            \
        return turn_to(before), moved;                                                             \
    }

WRAP_STATE(llama_state_seq_get_data_ext)
WRAP_STATE(llama_state_seq_set_data_ext)

/* ---- Sampling ---- */

WRAP float *llama_get_logits_ith(void *context, int32_t index) {
    begin_wait(context);
    float *logits = REAL(llama_get_logits_ith)(context, index);
    /* The server reads a row again after sampling only to list its probabilities. */
    work_kind next = index == accepted_index ? PROBABILITIES : SAMPLING;
    if (ring.shared) turn_to(is_draft(context) ? DRAFTING : next);
    row.context = context, row.index = index, row.logits = logits;
    npast_watch_begin(&watch);
    return logits;
}

WRAP void llama_sampler_apply(void *sampler, npast_candidates *candidates) {
    bool seen = ring.shared && sampler && row.context && row.logits;
    const char *name = seen ? ASK(const char *, "llama_sampler_name", sampler) : NULL;
    name = npast_stage_name(name);
    if (work.kind == PROBABILITIES) work.kind = SAMPLING; /* With n > 1, answers share a row. */
    int64_t began_ns = name && work.kind == SAMPLING && strcmp(name, "chain") ? clock_ns() : 0;
    watch_stage(REAL(llama_sampler_apply), sampler, name, candidates, row.logits);
    if (began_ns) report_if_slow(name, began_ns);
}

/* The server spells the likeliest tokens as soon as it has their probabilities. */
WRAP int32_t llama_token_to_piece(const void *vocab, int32_t id, char *text, int32_t room,
                                  int32_t strip, bool special) {
    if (work.kind == PROBABILITIES) turn_to(OTHER);
    return REAL(llama_token_to_piece)(vocab, id, text, room, strip, special);
}

/* When the back end samples, the logits may never reach the host. */
WRAP int32_t llama_get_sampled_token_ith(void *context, int32_t index) {
    if (row.context != context || row.index != index)
        row.context = context, row.index = index, row.logits = NULL;
    work_kind before = begin_wait(context);
    int32_t id = REAL(llama_get_sampled_token_ith)(context, index);
    return turn_to(before), id;
}

/* Grammars and a chain's members get each token too. The chain gets it exactly once. */
WRAP void llama_sampler_accept(void *sampler, int32_t id) {
    bool ends_sampling = is_chain(sampler);
    if (ends_sampling) turn_to(OTHER);
    if (ends_sampling && enter()) {
        if (row.context || sampler != prompt.chain) end_prompt();
        if (row.context) report_token(sampler, id);
        else add_to_prompt(sampler, id);
        row.context = NULL;
        leave();
    }
    int64_t began_ns = sampler && work.kind == SAMPLING ? clock_ns() : 0;
    REAL(llama_sampler_accept)(sampler, id);
    if (began_ns) report_if_slow(ASK(const char *, "llama_sampler_name", sampler), began_ns);
}

WRAP void llama_sampler_reset(void *sampler) {
    if (is_chain(sampler) && enter()) row.context = NULL, end_prompt(), leave();
    REAL(llama_sampler_reset)(sampler);
}

WRAP void llama_sampler_free(void *sampler) {
    uint64_t chain = (uintptr_t)sampler;
    if (is_chain(sampler) && enter())
        end_prompt(), report(FREED, &chain, sizeof chain, NULL, 0), leave();
    REAL(llama_sampler_free)(sampler);
}

/* ---- Models and requests, as they come ---- */

static uint32_t ask_size(uint32_t (*size_of)(const void *), const void *object) {
    return size_of ? size_of(object) : 0;
}

/* As `Loaded.attention` in protocol/frames.py. */
static uint32_t ask_attention(const void *model) {
    bool (*is_recurrent)(const void *) = FOUND("llama_model_is_recurrent");
    bool (*is_hybrid)(const void *) = FOUND("llama_model_is_hybrid");
    int32_t (*n_swa)(const void *) = FOUND("llama_model_n_swa");
    if (!model || !is_recurrent || !is_hybrid || !n_swa) return 0;
    return is_recurrent(model) || is_hybrid(model) ? 3 : n_swa(model) > 0 ? 2 : 1;
}

/* Every program asks this of a context that it has made. Later ones only draft. */
WRAP uint32_t llama_n_ctx(const void *context) {
    uint32_t n_ctx = REAL(llama_n_ctx)(context);
    if (!ring.shared || __atomic_load_n(&loaded, __ATOMIC_RELAXED) || !enter()) return n_ctx;
    const void *model = ASK(const void *, "llama_get_model", context);
    uint32_t sizes[] = {ask_size(FOUND("llama_n_ctx_seq"), context),
                        ask_size(FOUND("llama_model_n_ctx_train"), model),
                        ask_size(FOUND("llama_n_seq_max"), context),
                        ask_size(FOUND("llama_n_threads"), context), ask_attention(model)};
    if (!sizes[0] && sizes[2]) sizes[0] = n_ctx / sizes[2];
    report(LOADED, sizes, sizeof sizes, NULL, 0);
    loaded = context;
    leave();
    return n_ctx;
}

typedef void (*log_callback)(int level, const char *text, void *data);
static log_callback program_log; /* The first that the program set. */

/* Only while the model loads, when no line can quote a request. The trials of --fit are DEBUG. */
static void report_log(int level, const char *text, void *data) {
    if (level != LOG_DEBUG && text && !__atomic_load_n(&loaded, __ATOMIC_RELAXED) && enter())
        report(LOGGED, text, strnlen(text, MAX_LOGGED), NULL, 0), leave();
    program_log(level, text, data);
}

/* A program prints few of libllama's lines, and not those that say where the model went. */
WRAP void llama_log_set(log_callback callback, void *data) {
    if (ring.shared && !program_log) program_log = callback;
    REAL(llama_log_set)(callback && callback == program_log ? report_log : callback, data);
}

/* A router learns which signal ended a model, and does not say. */
WRAP pid_t waitpid(pid_t pid, int *status, int options) {
    pid_t ended = ((__typeof__(&waitpid))FOUND("waitpid"))(pid, status, options);
    /* An engine that aborts waits here for its debugger, and may hold the lock. */
    if (ended > 0 && status && !(options & ~WNOHANG) && !loaded && enter())
        report(REAPED, NULL, 0, (int32_t[]){ended, *status}, 2), leave();
    return ended;
}

/* Under another name, since a fortified header defines this one. */
WRAP ssize_t tapped_recv(int, void *, size_t, int) __asm__("recv");
ssize_t tapped_recv(int socket, void *data, size_t room, int flags) {
    ssize_t size = ((__typeof__(&tapped_recv))FOUND("recv"))(socket, data, room, flags);
    bool plain = ring.shared && size > 0 && !(flags & (MSG_PEEK | MSG_TRUNC));
    if (plain && read_tag(data, size, &request_tag) && request_tag && enter()) {
        arrival where = arrival_at(socket, request_tag);
        report(ARRIVED, &where, sizeof where, NULL, 0);
        request_bytes = 0;
        leave();
    }
    bool copied = plain && copies_requests && request_tag;
    if (copied && (request_bytes += size) <= MAX_RECEIVED && enter()) {
        frame_begin(RECEIVED);
        frame_add(&request_tag, sizeof request_tag);
        frame_add(data, size);
        frame_end();
        leave();
    }
    return size;
}

WRAP int32_t llama_tokenize(const void *vocab, const char *text, int32_t size, int32_t *ids,
                            int32_t room, bool add_special, bool parse_special) {
    int32_t count = REAL(llama_tokenize)(vocab, text, size, ids, room, add_special, parse_special);
    if (count >= 0 && request_tag && enter()) {
        uint32_t head[] = {request_tag, add_special};
        /* A rejected prompt is never sampled from, and still needs its text. */
        if (!sent_vocabulary) report_vocabulary(vocab);
        report(TOKENISED, head, sizeof head, ids, count < MAX_TOKENISED ? count : MAX_TOKENISED);
        leave();
    }
    return count;
}
