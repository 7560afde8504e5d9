#include "support/session.h"

typedef struct MapEntry {
    struct MapEntry *next;
    void *value;
    uint32_t hash, bytes;
    char key[];
} MapEntry;

static uint32_t hash_bytes(const char *key, size_t bytes) {
    uint64_t hash = bytes;
    for (size_t at = 0; at < bytes; at += 8) {
        uint64_t word = 0;
        if (bytes - at >= 8)
            memcpy(&word, key + at, 8);
        else
            memcpy(&word, key + at, bytes - at);
        hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
        hash ^= hash >> 29;
    }
    return (uint32_t)(hash * 0x9E3779B97F4A7C15U >> 32);
}

static MapEntry *find(const Map *map, const void *key, size_t bytes, uint32_t hash) {
    if (!map->capacity)
        return NULL;
    for (MapEntry *entry = map->buckets[hash & (map->capacity - 1)]; entry; entry = entry->next)
        if (entry->hash == hash && entry->bytes == bytes && (!bytes || !memcmp(entry->key, key, bytes)))
            return entry;
    return NULL;
}

static void link_entry(Map *map, MapEntry *entry) {
    MapEntry **bucket = &map->buckets[entry->hash & (map->capacity - 1)];
    entry->next = *bucket;
    *bucket = entry;
}

static void grow(Session *s, Map *map) {
    Map old = *map;
    uint32_t capacity = old.capacity ? 4 * old.capacity : 16;
    map->buckets = NEW_ARRAY(s, MapEntry *, capacity);
    map->capacity = capacity;
    for (uint32_t i = 0; i < old.capacity; i++)
        for (MapEntry *entry = old.buckets[i], *next; entry; entry = next) {
            next = entry->next;
            link_entry(map, entry);
        }
}

void *map_get(const Map *map, const void *key, size_t bytes) {
    MapEntry *entry = find(map, key, bytes, hash_bytes(key, bytes));
    return entry ? entry->value : NULL;
}

void **map_slot(Session *s, Map *map, const void *key, size_t bytes) {
    uint32_t hash = hash_bytes(key, bytes);
    MapEntry *entry = find(map, key, bytes, hash);
    if (entry)
        return &entry->value;
    if (map->count >= map->capacity)
        grow(s, map);
    entry = tp_alloc(s, sizeof *entry + bytes);
    entry->hash = hash;
    entry->bytes = (uint32_t)bytes;
    if (bytes)
        memcpy(entry->key, key, bytes);
    link_entry(map, entry);
    map->count++;
    return &entry->value;
}
