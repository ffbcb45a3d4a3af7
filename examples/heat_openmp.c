/* Jacobi iteration for heat flow on a plate, in OpenMP.
     cc -O2 -g -fopenmp heat_openmp.c -o heat && rungauge profile -- ./heat */
#include <omp.h>
#include <stdio.h>

#ifndef SIDE
#define SIDE 2048
#endif
enum { SWEEPS = 20000000000 / SIDE / SIDE };
static double plates[2][SIDE][SIDE];

static void sweep(double (*restrict to)[SIDE], double (*restrict from)[SIDE]) {
#pragma omp parallel for
    for (int i = 1; i < SIDE - 1; i++)
        for (int j = 1; j < SIDE - 1; j++)
            to[i][j] = (from[i - 1][j] + from[i + 1][j] + from[i][j - 1] + from[i][j + 1]) / 4;
}

int main(void) {
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++) plates[0][i][j] = plates[1][i][j] = i ? 20 : 100;
    double began = omp_get_wtime();
    for (int n = 0; n < SWEEPS; n++) sweep(plates[!(n % 2)], plates[n % 2]);
    printf("%.2f degrees in %.4f s\n", plates[0][SIDE / 8][SIDE / 2], omp_get_wtime() - began);
}
