/* The same plate in strips, with a halo exchange and a convergence check in each sweep.
     mpicc -O2 -g heat_mpi.c -o heat && rungauge profile -- mpirun -n 2 ./heat */
#include <math.h>
#include <mpi.h>
#include <stdio.h>

#ifndef SIDE
#define SIDE 2048
#endif
enum { ROWS = SIDE / 2 + 2, SWEEPS = 15000000000 / SIDE / SIDE };
static double strips[2][ROWS][SIDE];

static void exchange(double (*strip)[SIDE], int above, int below) {
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Irecv(strip[0], SIDE, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(strip[ROWS - 1], SIDE, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(strip[1], SIDE, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(strip[ROWS - 2], SIDE, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[3]);
    MPI_Waitall(4, requests, statuses);
}

__attribute__((noinline)) static double sweep(double (*to)[SIDE], double (*from)[SIDE]) {
    double change = 0;
    for (int i = 1; i < ROWS - 1; i++)
        for (int j = 1; j < SIDE - 1; j++) {
            to[i][j] = (from[i - 1][j] + from[i + 1][j] + from[i][j - 1] + from[i][j + 1]) / 4;
            change += fabs(to[i][j] - from[i][j]);
        }
    return change;
}

int main(int count, char **words) {
    int rank, ranks;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < SIDE; j++) strips[0][i][j] = strips[1][i][j] = i || rank ? 20 : 100;
    int above = rank ? rank - 1 : MPI_PROC_NULL,
        below = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    double began = MPI_Wtime(), change = 0;
    for (int n = 0; n < SWEEPS; n++) {
        exchange(strips[n % 2], above, below);
        change = sweep(strips[!(n % 2)], strips[n % 2]);
        MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    if (!rank) printf("change %.2f in %.4f s\n", change, MPI_Wtime() - began);
    MPI_Finalize();
}
