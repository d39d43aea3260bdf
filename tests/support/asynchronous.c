/* Makes steps end as they do on a GPU: llama_decode returns at once, and the time is spent by
 * whoever synchronises next. Each row takes 10 ms. It logs each synchronisation.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

typedef struct {
    int n_tokens;
    void *fields[8];
} batch;

static int queued_rows, decoding;

int llama_decode(void *context, batch rows) {
    decoding = 1;
    int result = ((int (*)(void *, batch))dlsym(RTLD_NEXT, "llama_decode"))(context, rows);
    decoding = 0, queued_rows += rows.n_tokens;
    return result;
}

void ggml_backend_sched_synchronize(void *scheduler) {
    fputs("synchronised\n", stderr);
    if (!decoding && queued_rows) usleep(10000 * queued_rows), queued_rows = 0;
    ((void (*)(void *))dlsym(RTLD_NEXT, "ggml_backend_sched_synchronize"))(scheduler);
}
