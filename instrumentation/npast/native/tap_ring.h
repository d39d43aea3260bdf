/* The tap's way out: a ring of frames in memory shared with npast, which sources/tap/ring.py reads.
 *
 * A write makes no system call and never waits for the reader. What does not fit is dropped and
 * counted. What was written outlives a crash of the engine. The caller holds the tap's lock.
 */
#pragma once
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clock.h"

/* Raise it, here and in protocol/frames.py, with any change to a frame's layout. */
enum { FRAME_VERSION = 2 };

typedef struct {
    uint64_t written, read; /* Bytes since the start. Only the reader changes `read`. */
    uint64_t dropped;       /* Frames. */
    uint64_t owner;         /* The process id of the one writer. */
    unsigned char data[];
} ring_header;

typedef struct {
    uint32_t size; /* Of what follows this header. */
    uint8_t kind, version;
    uint16_t after_loss; /* Frames were dropped just before this one. */
    int64_t time_ns;     /* On the monotonic clock. */
} frame_header;

static struct {
    ring_header *shared;
    uint64_t capacity, end, limit;
    frame_header open;
    int lost;
} ring;

static int ring_take(const char *path) {
    struct stat status;
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return 0;
    ring_header *shared = MAP_FAILED;
    if (fstat(file, &status) == 0 && status.st_size > (off_t)sizeof *shared)
        shared = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (shared == MAP_FAILED) return 0;
    uint64_t nobody = 0;
    if (!__atomic_compare_exchange_n(&shared->owner, &nobody, getpid(), 0, __ATOMIC_SEQ_CST,
                                     __ATOMIC_SEQ_CST)) {
        munmap(shared, status.st_size);
        return 0;
    }
    ring.capacity = status.st_size - sizeof *shared;
    ring.shared = shared;
    return 1;
}

/* Takes the first free one of these rings, whose paths have spaces between them. */
static int ring_attach(const char *paths) {
    char path[64];
    for (int used; sscanf(paths, "%63s%n", path, &used) == 1; paths += used)
        if (ring_take(path)) return 1;
    return 0;
}

static void ring_copy(uint64_t at, const void *bytes, size_t size) {
    at %= ring.capacity;
    size_t first = size < ring.capacity - at ? size : ring.capacity - at;
    memcpy(ring.shared->data + at, bytes, first);
    memcpy(ring.shared->data, (const char *)bytes + first, size - first);
}

static void frame_begin(int kind) {
    ring.open = (frame_header){0, kind, FRAME_VERSION, ring.lost, clock_ns()};
    ring.end = ring.shared->written + sizeof ring.open;
    ring.limit = __atomic_load_n(&ring.shared->read, __ATOMIC_ACQUIRE) + ring.capacity;
}

static void frame_add(const void *bytes, size_t size) {
    if (size && ring.end + size <= ring.limit) ring_copy(ring.end, bytes, size);
    ring.end += size;
}

/* Returns whether the frame fitted. */
static int frame_end(void) {
    uint64_t start = ring.shared->written;
    if ((ring.lost = ring.end > ring.limit)) {
        ring.shared->dropped++;
        return 0;
    }
    ring.open.size = ring.end - start - sizeof ring.open;
    ring_copy(start, &ring.open, sizeof ring.open);
    __atomic_store_n(&ring.shared->written, ring.end, __ATOMIC_RELEASE);
    return 1;
}
