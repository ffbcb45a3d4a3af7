/* What differs between MPI libraries, and who is in which communicator. */
#pragma once
#include "linking.h"

struct vendor {
    word handle_mask; /* MPICH's handles are ints, so the rest of their word is noise. */
    word world, null_communicator, null_type, byte, in_place, ignored_status;
    int source_at; /* In MPI_Status, counted in ints. */
};

/* Communicators with the same members are one group. */
struct group {
    uint64_t name;
    uint32_t calls;
    int size, own; /* `own` is -1 in an intercommunicator, whose members are the remote ones. */
    struct group *next;
    int members[];
};

extern struct vendor vendor;

/* Called once MPI is initialized. Returns why it cannot be recorded, or NULL. */
const char *meet_vendor(const void *library);

struct group *group_of(word communicator);
void forget_communicators(void);

/* These give -1 for what is not known. */
int64_t type_bytes(word type);
int64_t received_bytes(const void *status);

static inline int world_rank(const struct group *group, int rank) {
    return group && rank >= 0 && rank < group->size ? group->members[rank] : -1;
}
