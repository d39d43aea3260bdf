/* Takes the model out of memory before some steps, as a system that is short of memory would.
 * The file that EVICTING names says before how many in 100.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct {
    void *fields[9];
} batch;

static void evict(void) {
    char line[1024];
    unsigned long start, end;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "evicted.gguf") && sscanf(line, "%lx-%lx", &start, &end) == 2) {
            /* Without reading ahead, the time goes to the disk, as it does for a large model. */
            madvise((void *)start, end - start, MADV_RANDOM);
            madvise((void *)start, end - start, MADV_PAGEOUT);
        }
    fclose(maps);
}

int llama_decode(void *context, batch rows) {
    static int owed;
    int share = 0;
    FILE *file = fopen(getenv("EVICTING"), "r");
    if (file) fscanf(file, "%d", &share), fclose(file);
    if ((owed += share) >= 100) owed -= 100, evict();
    return ((int (*)(void *, batch))dlsym(RTLD_NEXT, "llama_decode"))(context, rows);
}
