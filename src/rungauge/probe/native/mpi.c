/* MPI: one set of replacements serves MPICH and Open MPI, as it passes every argument on as a word.
 */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "mpi_world.h"

#define ARGUMENTS \
    word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l
#define LISTED a, b, c, d, e, f, g, h, i, j, k, l
#define SPREAD(v) v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9], v[10], v[11], v[12]
typedef int (*function)(ARGUMENTS);

enum reading { ONE, EACH, SUM, OWN };
enum special {
    PREPARES_SEND = 1,
    PREPARES_RECEIVE,
    STARTS_ONE,
    STARTS_MANY,
    FREES_REQUEST,
    FREES_COMMUNICATOR
};

struct amount {
    uint8_t count, type, reading;
};

struct call {
    const char *name, *symbol;
    bool large, collective;
    struct amount amount, instead;
    uint8_t in_place, peer, comm, status, flag, special;
    function real;
    uint64_t id;
};

/* A persistent request. */
struct prepared {
    word request;
    bool sends;
    struct record detail;
};

static bool ready;
static __thread bool inside;                    /* Bindings and tools call MPI from within MPI. */
static __thread const struct group *last_group; /* For MPI_Mrecv, which has no communicator. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *prepared;

static int64_t bytes_of(const struct call *call, const word *given, const struct group *group) {
    bool in_place = call->in_place && given[call->in_place] == vendor.in_place;
    struct amount amount = in_place ? call->instead : call->amount;
    if (!amount.count || (call->collective && (!group || group->own < 0))) return -1;
    word counts = given[amount.count];
    int64_t count = call->large ? (int64_t)counts : (int)counts;
    if (amount.reading == EACH) count *= group->size;
    if (amount.reading >= SUM) {
        int first = amount.reading == OWN ? group->own : 0,
            last = amount.reading == OWN ? first : group->size - 1;
        for (count = 0; counts && first <= last; first++)
            count += call->large ? ((int64_t *)counts)[first] : ((int *)counts)[first];
    }
    if (count <= 0) return count ? -1 : 0;
    int64_t each = type_bytes(given[amount.type]);
    return each < 0 ? -1 : count * each;
}

static int compare(const void *first, const void *second) {
    word a = *(const word *)first, b = *(const word *)second;
    return (a > b) - (a < b);
}

static word request_at(word requests, int index) {
    return vendor.handle_mask == (word)-1 ? ((word *)requests)[index]
                                          : ((uint32_t *)requests)[index];
}

static void keep_requests(const struct call *call, const word *given, struct record detail) {
    static uint64_t names[2];
    struct prepared **found, *entry;
    pthread_mutex_lock(&lock);
    if (call->special <= PREPARES_RECEIVE && (entry = malloc(sizeof *entry))) {
        *entry = (struct prepared){request_at(given[7], 0), call->special == PREPARES_SEND, detail};
        if ((found = tsearch(entry, &prepared, compare)) && *found != entry)
            **found = *entry, free(entry);
    }
    bool many = call->special == STARTS_MANY;
    for (int index = 0;
         call->special > PREPARES_RECEIVE && given[1 + many] && index < (many ? (int)given[1] : 1);
         index++) {
        word request = request_at(given[1 + many], index);
        if (!(found = tfind(&request, &prepared, compare))) continue;
        entry = *found;
        if (call->special == FREES_REQUEST) {
            tdelete(&request, &prepared, compare);
            free(entry);
        } else if (recording(PROBE_MPI)) {
            uint64_t name = intern_once(&names[entry->sends],
                                        entry->sends ? "started send" : "started receive");
            emit_with((struct record){0, (uintptr_t)entry, name, BEGIN, KIND_MPI, 0, 0, 0},
                      &entry->detail);
            end(entry);
        }
    }
    pthread_mutex_unlock(&lock);
}

/* A program may poll millions of times a second, so only the poll that succeeds is recorded. */
static int record_poll(struct call *call, word *given) {
    int64_t began = own_ring ? stamp(own_ring) : 0;
    int error = call->real(SPREAD(given));
    if (!error && *(int *)given[call->flag] && recording(PROBE_MPI)) {
        uint64_t name = intern_once(&call->id, call->name);
        emit((struct record){began, (uintptr_t)given, name, BEGIN, KIND_MPI, PHASE_COMMUNICATION, 0,
                             0});
        end(given);
    }
    return error;
}

static int record(struct call *call, word *given) {
    if (call->comm) last_group = group_of(given[call->comm]);
    struct group *group = call->comm || call->status ? (struct group *)last_group : NULL;
    uint32_t sequence =
        call->collective && group ? __atomic_add_fetch(&group->calls, 1, __ATOMIC_RELAXED) : 0;
    struct record detail = {bytes_of(call, given, group), group ? group->name : 0, .type = DETAIL};
    if (call->peer) detail.value = world_rank(group, given[call->peer]) + 1;
    int64_t own_status[8];
    if (call->status && given[call->status] == vendor.ignored_status)
        given[call->status] = (word)own_status;
    bool recorded = recording(PROBE_MPI),
         prepares = call->special == PREPARES_SEND || call->special == PREPARES_RECEIVE;
    if (recorded) {
        struct record opening = {0,     (uintptr_t)given, intern_once(&call->id, call->name),
                                 BEGIN, KIND_MPI,         PHASE_COMMUNICATION,
                                 0,     sequence};
        emit_with(opening, prepares || !(call->comm || call->amount.count) ? NULL : &detail);
    }
    if (call->special == FREES_COMMUNICATOR)
        forget_communicators();
    else if (call->special && !prepares)
        keep_requests(call, given, detail);
    int error = call->real(SPREAD(given));
    if (prepares && !error) keep_requests(call, given, detail);
    struct record closing = {.key = (uintptr_t)given, .type = END};
    if (call->status && !error) {
        const int *status = (const int *)given[call->status];
        closing.name = received_bytes(status) + 1;
        closing.value = world_rank(group, status[vendor.source_at]) + 1;
    }
    if (recorded) emit(closing);
    return error;
}

static inline int replace(struct call *call, word *given, const void *caller) {
    if (UNLIKELY(!call->real) && !(call->real = original(call->symbol, caller))) return -1;
    if (inside || !ready || !listening()) return call->real(SPREAD(given));
    inside = true;
    int error = call->flag ? record_poll(call, given) : record(call, given);
    inside = false;
    return error;
}

#define DEFINE(function_name, label, is_large, ...)                               \
    int function_name(ARGUMENTS) {                                                \
        static struct call call = {label, #function_name, is_large, __VA_ARGS__}; \
        return replace(&call, (word[]){0, LISTED}, __builtin_return_address(0));  \
    }
#define CALL(name, ...) EXPORT DEFINE(MPI_##name, "MPI_" #name, false, __VA_ARGS__)
#define LARGE(name, ...) \
    CALL(name, __VA_ARGS__) static DEFINE(MPI_##name##_c, "MPI_" #name, true, __VA_ARGS__)
#include "mpi_calls.h"

static const struct replacement {
    const char *name;
    function ours;
} replacements[] = {
#define CALL(name, ...) {"MPI_" #name, MPI_##name},
#define LARGE(name, ...) CALL(name){"MPI_" #name "_c", MPI_##name##_c},
#include "mpi_calls.h"
};

/* Two sorts of call never reach an exported name. The large-count forms cannot be exported, since
   mpi4py takes their presence for support. And Fortran bindings call the PMPI names. */
static void redirect(const char *name, void **slot, void *context) {
    const struct library *library = context;
    bool fortran = strstr(library->path, "mpifh") || strstr(library->path, "usempi") ||
                   strstr(library->path, "fort");
    if (fortran && !strncmp(name, "PMPI_", 5))
        name++;
    else if (strncmp(name, "MPI_", 4) || strcmp(name + strlen(name) - 2, "_c"))
        return;
    for (size_t i = 0; *slot && i < COUNT(replacements); i++)
        if (!strcmp(name, replacements[i].name))
            overwrite_import(library, slot, replacements[i].ours);
}

static bool redirect_imports(const struct library *library, void *context) {
    (void)context;
    each_import(library, redirect, (void *)library);
    return false;
}

static int initialize(const char *symbol, const void *caller, word a, word b, word c, word d) {
    int (*real)(word, word, word, word) = original(symbol, caller);
    if (!real) return -1;
    if (inside || !wanted(PROBE_MPI)) return real(a, b, c, d);
    inside = true;
    rg_begin((uintptr_t)&real, strchr(symbol, 'M'), KIND_MPI, PHASE_NONE);
    int error = real(a, b, c, d);
    rg_end((uintptr_t)&real);
    const char *gap = error ? "MPI_Init failed" : meet_vendor(real);
    note_runtime("mpi", gap);
    if ((ready = !gap)) {
        group_of(vendor.world);
        each_library(redirect_imports, NULL);
    }
    inside = false;
    return error;
}

#define INITIALIZES(name)                                                  \
    EXPORT int name(word a, word b, word c, word d) {                      \
        return initialize(#name, __builtin_return_address(0), a, b, c, d); \
    }
INITIALIZES(MPI_Init)
INITIALIZES(MPI_Init_thread)
INITIALIZES(PMPI_Init)
INITIALIZES(PMPI_Init_thread)
