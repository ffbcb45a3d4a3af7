#include <mpi.h>

__attribute__((noipa)) static void never_converges(void) {
    for (volatile int going = 1; going;) continue;
}

int main(void) {
    int rank;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank) never_converges();
    MPI_Barrier(MPI_COMM_WORLD);
}
