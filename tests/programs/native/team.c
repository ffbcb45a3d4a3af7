/* A library that gives the sum of its team's thread numbers. */
#include <omp.h>

int team(void) {
    int sum = 0;
#pragma omp parallel num_threads(3) reduction(+ : sum)
    sum += omp_get_thread_num();
    return sum;
}
