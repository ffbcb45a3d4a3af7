/* Three ranks exchange known sizes, also on a communicator whose ranks are reversed. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    static double data[1000], other[3000];
    int rank, done = 0, counts[] = {1, 2, 3}, places[] = {0, 1, 3};
    MPI_Request requests[2];
    MPI_Comm reversed;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int next = (rank + 1) % 3, previous = (rank + 2) % 3;
    for (int i = 0; i < 5; i++) {
        MPI_Irecv(other, 100, MPI_DOUBLE, previous, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(data, 100, MPI_DOUBLE, next, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    if (rank == 0) MPI_Send(data, 7, MPI_INT, 0, 1, reversed);
    if (rank == 2) MPI_Recv(other, 999, MPI_INT, MPI_ANY_SOURCE, 1, reversed, MPI_STATUS_IGNORE);
    MPI_Send(data, 1, MPI_INT, MPI_PROC_NULL, 0, reversed);
    MPI_Comm_free(&reversed);

    MPI_Recv_init(other, 3, MPI_CHAR, next, 2, MPI_COMM_WORLD, &requests[0]);
    MPI_Send_init(data, 3, MPI_CHAR, previous, 2, MPI_COMM_WORLD, &requests[1]);
    for (int i = 0; i < 2; i++) {
        MPI_Startall(2, requests);
        for (done = 0; !done;) MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);

    data[0] = rank;
    MPI_Allreduce(MPI_IN_PLACE, data, 1000, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, other, counts, places, MPI_DOUBLE, MPI_COMM_WORLD);
    MPI_Alltoall(data, 10, MPI_FLOAT, other, 10, MPI_FLOAT, MPI_COMM_WORLD);
    MPI_Ibcast(other, 5, MPI_SHORT, 1, MPI_COMM_WORLD, &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    if (rank == 0) printf("%g\n", data[0]);
    MPI_Finalize();
}
