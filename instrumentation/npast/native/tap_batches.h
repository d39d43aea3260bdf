/* Where each row of a batch belongs. The caller holds the tap's lock. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* All three are -1 where they are unknown. A row of an image has no id. */
typedef struct {
    int32_t seq, pos, id;
} place;

/* A context's entry is for the batch that it last ran. */
typedef struct {
    const void *owner;
    place *places;
    int32_t count, capacity;
} rows;

static rows tables[64];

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

/* Rows that were passed over came in by a call that the tap does not wrap, as an image's do. */
static void set_place(rows *table, int32_t index, place where) {
    if (!table || index < 0 || index >= 1 << 26) return;
    if (!reserve(&table->places, &table->capacity, index + 1, sizeof where)) return;
    while (table->count <= index) table->places[table->count++] = (place){-1, -1, -1};
    table->places[index] = where;
}

/* Returns the row after the last one that follows `start` in its sequence. */
static int32_t stretch_end(const rows *table, int32_t start) {
    int32_t end = start + 1;
    while (end < table->count && table->places[end].seq == table->places[start].seq) end++;
    return end;
}
