#define _GNU_SOURCE
#include "mpi_world.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define QUERIES(F)                                                                       \
    F(Get_library_version)                                                               \
    F(Type_size_x)                                                                       \
    F(Get_elements_x) F(Comm_test_inter) F(Comm_group) F(Comm_remote_group) F(Comm_rank) \
        F(Group_size) F(Group_translate_ranks) F(Group_free)

#define DECLARE(name) int (*name)(word, word, word, word, word);
static struct {
    QUERIES(DECLARE)
} mpi;
#define MPI(name, ...) MPI_(name, __VA_ARGS__, 0, 0, 0, 0)
#define MPI_(name, a, b, c, d, e, ...) \
    mpi.name((word)(a), (word)(b), (word)(c), (word)(d), (word)(e))

struct vendor vendor;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct group *groups;
static struct known {
    word communicator;
    struct group *group;
} known[256];
static uint64_t generation = 1;
static __thread struct {
    struct known last;
    uint64_t generation;
} recent;

/* An executable may hold the live copy of a library's variable. */
static word variable(const void *library, const char *name) {
    void *found = dlsym(RTLD_DEFAULT, name);
    return (word)(found ? found : symbol_from(library, name));
}

const char *meet_vendor(const void *library) {
#define FIND(name) \
    if (!(mpi.name = symbol_from(library, "PMPI_" #name))) return "this MPI is older than MPI-3";
    QUERIES(FIND)
    static char version[16384];
    int length;
    struct library found;
    MPI(Get_library_version, version, &length);
    if (library_at(mpi.Comm_rank, &found) && strstr(found.path, "libmpi_abi"))
        return "the MPI-5 standard ABI is not known to this rungauge";
    if (variable(library, "ompi_mpi_comm_world"))
        vendor = (struct vendor){-1,
                                 variable(library, "ompi_mpi_comm_world"),
                                 variable(library, "ompi_mpi_comm_null"),
                                 variable(library, "ompi_mpi_datatype_null"),
                                 variable(library, "ompi_mpi_byte"),
                                 1,
                                 0,
                                 0};
    else if (strstr(version, "MPICH") || strstr(version, "MVAPICH") || strstr(version, "Intel"))
        vendor =
            (struct vendor){0xffffffff, 0x44000000, 0x04000000, 0x0c000000, 0x4c00010d, -1, 1, 2};
    return vendor.world ? NULL : "this MPI has neither MPICH's nor Open MPI's ABI";
}

/* Asking about a null handle would abort the job. */
int64_t type_bytes(word type) {
    int64_t bytes = -1;
    type &= vendor.handle_mask;
    if (type && type != vendor.null_type) MPI(Type_size_x, type, &bytes);
    return bytes;
}

int64_t received_bytes(const void *status) {
    int64_t bytes;
    return MPI(Get_elements_x, status, vendor.byte, &bytes) || bytes < 0 ? -1 : bytes;
}

static void announce(struct group *group) {
    static const size_t longest_range = 40;
    char *text = malloc(128 + longest_range * group->size), *at = text;
    if (!text) return;
    at += sprintf(at, "{'members': [");
    uint32_t digest = 0;
    for (int first = 0, last; first < group->size; first = last + 1) {
        const int *members = group->members;
        int stride = first + 1 < group->size ? members[first + 1] - members[first] : 1;
        for (last = first;
             stride > 0 && last + 1 < group->size && members[last + 1] == members[last] + stride;)
            last++;
        at += sprintf(at, "(%d, %d, %d),", members[first], members[last] + 1,
                      stride > 0 ? stride : 1);
    }
    for (const char *c = text; c < at; c++) digest = digest * 16777619 ^ *c;
    group->name =
        groups ? intern_format("%d ranks, %08x", group->size, digest) : intern_format("world");
    sprintf(at, "], 'group': %lu, 'rank': %d}", group->name, groups ? -1 : group->own);
    rg_note(text);
    free(text);
}

static struct group *describe(word communicator) {
    word theirs = 0, world = 0;
    int inter = 0, size = 0;
    MPI(Comm_test_inter, communicator, &inter);
    if (inter ? MPI(Comm_remote_group, communicator, &theirs)
              : MPI(Comm_group, communicator, &theirs))
        return NULL;
    MPI(Comm_group, vendor.world, &world);
    MPI(Group_size, theirs, &size);
    struct group *group = calloc(1, sizeof *group + 2 * size * sizeof(int));
    if (group) {
        int *ranks = group->members + size;
        for (int rank = 0; rank < size; rank++) ranks[rank] = rank;
        MPI(Group_translate_ranks, theirs, size, ranks, world, group->members);
        group->size = size;
        group->own = -1;
        if (!inter) MPI(Comm_rank, communicator, &group->own);
    }
    MPI(Group_free, &theirs);
    MPI(Group_free, &world);
    if (!group) return NULL;
    for (struct group *other = groups; other; other = other->next)
        if (other->size == size && !memcmp(other->members, group->members, size * sizeof(int)))
            return free(group), other;
    announce(group); /* The first is the world. */
    group->next = groups;
    return groups = group;
}

struct group *group_of(word communicator) {
    communicator &= vendor.handle_mask;
    if (LIKELY(recent.last.communicator == communicator && recent.generation == generation))
        return recent.last.group;
    if (!communicator || communicator == vendor.null_communicator) return NULL;
    pthread_mutex_lock(&lock);
    struct known *entry = &known[communicator * 0x9e3779b97f4a7c15ULL >> 56];
    if (entry->communicator != communicator)
        *entry = (struct known){communicator, describe(communicator)};
    recent.last = *entry;
    recent.generation = generation;
    pthread_mutex_unlock(&lock);
    return recent.last.group;
}

/* A freed handle is used again. */
void forget_communicators(void) {
    pthread_mutex_lock(&lock);
    memset(known, 0, sizeof known);
    generation++;
    pthread_mutex_unlock(&lock);
}
