/* Just enough of libllama to drive the tap hard, and a program that does. */
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VOCABULARY = 1003 };
typedef struct {
    int32_t n_tokens, *token;
    float *embd;
    int32_t *pos, *n_seq_id, **seq_id;
    int8_t *logits;
} llama_batch;

#ifdef LIBRARY
static float *logits;
float *llama_get_logits_ith(void *context, int32_t index) {
    if (!logits) logits = malloc(VOCABULARY * sizeof *logits); /* On the heap, for ASan. */
    for (int i = 0; i < VOCABULARY; i++) logits[i] = -i;
    if (index == 1) logits[500] = NAN;
    return index > 1 ? NULL : logits;
}
int32_t llama_token_to_piece(void *v, int32_t id, char *text, int32_t size, int32_t s, bool b) {
    return id == 7 ? -99999 : snprintf(text, size, "t%d", id);
}
int32_t llama_decode(void *context, llama_batch batch) { return batch.n_tokens; }
const char *llama_sampler_name(void *sampler) { return sampler; }
void *llama_get_model(void *context) { return context; }
void *llama_model_get_vocab(void *model) { return model; }
int32_t llama_vocab_n_tokens(void *vocab) { return VOCABULARY; }
int32_t llama_model_n_layer(void *model) { return 30; }
int32_t llama_vocab_bos(void *vocab) { return 1; }
bool llama_vocab_get_add_bos(void *vocab) { return false; }
bool llama_vocab_is_eog(void *vocab, int32_t id) { return id == 2; }
bool llama_vocab_is_control(void *vocab, int32_t id) { return id == 2; }
int32_t llama_batch_ext_add_token(void *batch, int32_t seq, int32_t id) { return id; }
bool llama_batch_ext_set_pos(void *batch, int32_t index, const int32_t *pos) { return true; }
int32_t llama_process(void *context, int type, void *batch) { return 0; }
void llama_sampler_accept(void *sampler, int32_t id) {}
void llama_sampler_reset(void *sampler) {}
void llama_sampler_free(void *sampler) {}
void llama_free(void *context) {}
void llama_memory_seq_add(void *memory, int32_t seq, int32_t from, int32_t to, int32_t by) {}
#else
float *llama_get_logits_ith(void *, int32_t);
int32_t llama_decode(void *, llama_batch), llama_process(void *, int, void *);
int32_t llama_batch_ext_add_token(void *, int32_t, int32_t);
bool llama_batch_ext_set_pos(void *, int32_t, const int32_t *);
void llama_sampler_accept(void *, int32_t), llama_sampler_reset(void *), llama_sampler_free(void *);
void llama_free(void *), llama_memory_seq_add(void *, int32_t, int32_t, int32_t, int32_t);

static char context[200], chain[] = "chain", grammar[] = "grammar";

static void sample(int32_t row, int32_t id) {
    llama_get_logits_ith(context, row);
    llama_sampler_accept(grammar, id);
    llama_sampler_accept(chain, id);
}

static void decode(int32_t pos) {
    int32_t seq = 0, *seqs[] = {&seq, &seq}, positions[] = {pos, pos + 1};
    if (llama_decode(context, (llama_batch){.n_tokens = 2, .pos = positions, .seq_id = seqs}) != 2)
        abort();
}

static void *misbehave(void *unused) {
    for (int32_t i = 0; i < 200; i++) {
        void *owner = context + i; /* More of them than the tap has room for. */
        llama_batch_ext_add_token(owner, 0, i % 3 - 1);
        llama_batch_ext_set_pos(owner, i - 5, &i);
        llama_process(context, 1, owner);
        llama_decode(owner, (llama_batch){.n_tokens = 5});
        decode(i);
        sample(i % 7 - 4, i * 17 - 50);
        llama_memory_seq_add(NULL, -1, 0, 0, INT32_MIN);
        llama_sampler_accept(NULL, 0);
        if (i % 50 == 0) llama_free(context), llama_sampler_free(chain);
    }
    return NULL;
}

int main(int count, char **arguments) {
    if (count == 1) {
        pthread_t other;
        pthread_create(&other, NULL, misbehave, NULL);
        misbehave(NULL);
        return pthread_join(other, NULL);
    }
    /* For each line of input, a request with that many tokens. */
    for (int tokens; scanf("%d", &tokens) == 1; puts("done"), fflush(stdout)) {
        llama_sampler_reset(chain);
        for (int32_t id = 10; id < 13; id++) llama_sampler_accept(chain, id);
        for (int32_t index = 0; index < tokens; index++) decode(2 + index), sample(0, index % 1000);
        decode(2 + tokens - 1), sample(1, 5);
    }
    return 0;
}
#endif
