/* Finds the functions that ours stand in for, and what is loaded where. */
#pragma once
#include <link.h>

#include "ring.h"

typedef uintptr_t word; /* Any argument that is not a float: an int, a handle or a pointer. */

struct library {
    const char *path; /* Empty for the executable. */
    uintptr_t base;
    const ElfW(Phdr) * segments;
    int segment_count;
};

bool library_at(const void *address, struct library *found);

/* Calls `visit` for each loaded library but ours, until it returns true. */
void each_library(bool (*visit)(const struct library *, void *), void *context);

/* Calls `visit` with the name and the slot of each symbol that the library imports. */
void each_import(const struct library *, void (*visit)(const char *, void **, void *),
                 void *context);

void overwrite_import(const struct library *, void **slot, void *value);

/* As the library at `address` and its dependencies define it. */
void *symbol_from(const void *address, const char *name);

/* What code at `caller` would have called without us, also if Python loaded it privately. */
void *original(const char *name, const void *caller);

#define ORIGINAL(name)                                                                 \
    ({                                                                                 \
        static void *found;                                                            \
        LIKELY(found) ? found : (found = original(name, __builtin_return_address(0))); \
    })

/* The id of a text that the recorder turns into `prefix` and the function at `address`. */
uint64_t intern_code(const char *prefix, const void *address);
