/* The MPI calls that are recorded, and which of their arguments mean what, counted from 1.

   CALL is exported under its name. LARGE also has an MPI-4 form, `name_c`, with 64-bit counts.
   An amount is (count, datatype, how the count is read). A rank that passes MPI_IN_PLACE as
   argument `in_place` has its share in `instead`. */

#define SENDS(communicator) .amount = {2, 3}, .peer = 4, .comm = communicator
#define COLLECTS(communicator, ...) .collective = true, .comm = communicator, __VA_ARGS__

/* A collective and its non-blocking form. */
#define BOTH(name, non_blocking, ...) LARGE(name, __VA_ARGS__) LARGE(non_blocking, __VA_ARGS__)

// clang-format off
LARGE(Send, SENDS(6)) LARGE(Ssend, SENDS(6)) LARGE(Bsend, SENDS(6)) LARGE(Rsend, SENDS(6))
LARGE(Isend, SENDS(6)) LARGE(Issend, SENDS(6)) LARGE(Ibsend, SENDS(6)) LARGE(Irsend, SENDS(6))
LARGE(Sendrecv, SENDS(11)) LARGE(Sendrecv_replace, SENDS(8))
LARGE(Recv, SENDS(6), .status = 7) LARGE(Irecv, SENDS(6))
LARGE(Mrecv, .amount = {2, 3}, .status = 5) LARGE(Imrecv, .amount = {2, 3})
CALL(Probe, .peer = 1, .comm = 3) CALL(Mprobe, .peer = 1, .comm = 3)

LARGE(Send_init, SENDS(6), .special = PREPARES_SEND) LARGE(Ssend_init, SENDS(6), .special = PREPARES_SEND)
LARGE(Bsend_init, SENDS(6), .special = PREPARES_SEND) LARGE(Rsend_init, SENDS(6), .special = PREPARES_SEND)
LARGE(Recv_init, SENDS(6), .special = PREPARES_RECEIVE)
CALL(Start, .special = STARTS_ONE) CALL(Startall, .special = STARTS_MANY)
CALL(Request_free, .special = FREES_REQUEST)

CALL(Wait, ) CALL(Waitall, ) CALL(Waitany, ) CALL(Waitsome, )
CALL(Test, .flag = 2) CALL(Testall, .flag = 3) CALL(Testany, .flag = 4) CALL(Testsome, .flag = 3)

CALL(Barrier, COLLECTS(1, )) CALL(Ibarrier, COLLECTS(1, ))
BOTH(Bcast, Ibcast, COLLECTS(5, .amount = {2, 3}))
BOTH(Reduce, Ireduce, COLLECTS(7, .amount = {3, 4}))
BOTH(Allreduce, Iallreduce, COLLECTS(6, .amount = {3, 4}))
BOTH(Scan, Iscan, COLLECTS(6, .amount = {3, 4}))
BOTH(Exscan, Iexscan, COLLECTS(6, .amount = {3, 4}))
BOTH(Gather, Igather, COLLECTS(8, .amount = {2, 3}, .in_place = 1, .instead = {5, 6}))
BOTH(Gatherv, Igatherv, COLLECTS(9, .amount = {2, 3}, .in_place = 1, .instead = {5, 7, OWN}))
BOTH(Allgather, Iallgather, COLLECTS(7, .amount = {2, 3}, .in_place = 1, .instead = {5, 6}))
BOTH(Allgatherv, Iallgatherv, COLLECTS(8, .amount = {2, 3}, .in_place = 1, .instead = {5, 7, OWN}))
BOTH(Scatter, Iscatter, COLLECTS(8, .amount = {5, 6}, .in_place = 4, .instead = {2, 3}))
BOTH(Scatterv, Iscatterv, COLLECTS(9, .amount = {6, 7}, .in_place = 5, .instead = {2, 4, OWN}))
BOTH(Alltoall, Ialltoall, COLLECTS(7, .amount = {2, 3, EACH}, .in_place = 1, .instead = {5, 6, EACH}))
BOTH(Alltoallv, Ialltoallv, COLLECTS(9, .amount = {2, 4, SUM}, .in_place = 1, .instead = {6, 8, SUM}))
BOTH(Alltoallw, Ialltoallw, COLLECTS(9, ))
BOTH(Reduce_scatter, Ireduce_scatter, COLLECTS(6, .amount = {3, 4, SUM}))
BOTH(Reduce_scatter_block, Ireduce_scatter_block, COLLECTS(6, .amount = {3, 4, EACH}))
BOTH(Neighbor_allgather, Ineighbor_allgather, COLLECTS(7, .amount = {2, 3}))
BOTH(Neighbor_alltoall, Ineighbor_alltoall, COLLECTS(7, ))
BOTH(Neighbor_alltoallv, Ineighbor_alltoallv, COLLECTS(9, ))

LARGE(Put, .amount = {2, 3}) LARGE(Get, .amount = {2, 3}) LARGE(Accumulate, .amount = {2, 3})
CALL(Win_fence, ) CALL(Win_lock, ) CALL(Win_unlock, ) CALL(Win_flush, ) CALL(Win_wait, ) CALL(Win_complete, )

CALL(File_open, ) CALL(File_close, ) CALL(File_sync, )
LARGE(File_read, .amount = {3, 4}) LARGE(File_read_all, .amount = {3, 4})
LARGE(File_write, .amount = {3, 4}) LARGE(File_write_all, .amount = {3, 4})
LARGE(File_read_at, .amount = {4, 5}) LARGE(File_read_at_all, .amount = {4, 5})
LARGE(File_write_at, .amount = {4, 5}) LARGE(File_write_at_all, .amount = {4, 5})

CALL(Comm_dup, ) CALL(Comm_split, ) CALL(Comm_create, )
CALL(Comm_free, .special = FREES_COMMUNICATOR) CALL(Comm_disconnect, .special = FREES_COMMUNICATOR)
CALL(Finalize, )

// clang-format on
#undef BOTH
#undef CALL
#undef LARGE
