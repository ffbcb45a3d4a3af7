/* Two threads or two ranks share 120 items, of which the first half cost three times the rest.
   With an argument they take every other item, which is even. Prints the time that it took. */
#include <stdio.h>
#include <time.h>
#ifndef _OPENMP
#include <mpi.h>
#endif

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noinline)) static void refine(int item) {
    double until = seconds(CLOCK_THREAD_CPUTIME_ID) + (item < 60 ? 0.003 : 0.001);
    while (seconds(CLOCK_THREAD_CPUTIME_ID) < until)
        for (volatile int i = 0; i < 20000; i++) continue;
}

int main(int count, char **words) {
    int even = count > 1, rank = 0;
#ifndef _OPENMP
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
    double began = seconds(CLOCK_MONOTONIC);
    for (int round = 0; round < 10; round++) {
#ifdef _OPENMP
#pragma omp parallel for num_threads(2) schedule(static, even ? 1 : 60)
        for (int item = 0; item < 120; item++) refine(item);
#else
        for (int item = 0; item < 120; item++)
            if ((even ? item % 2 : item / 60) == rank) refine(item);
        MPI_Barrier(MPI_COMM_WORLD);
#endif
    }
    if (!rank) printf("{\"step_s\": %f}\n", seconds(CLOCK_MONOTONIC) - began);
#ifndef _OPENMP
    MPI_Finalize();
#endif
}
