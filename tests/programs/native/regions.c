/* Two threads: 10 uneven regions, 7 dynamic loops, 3 regions with a barrier, and sections. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

long total;

__attribute__((noinline)) void uneven(void) {
#pragma omp parallel num_threads(2)
    usleep(omp_get_thread_num() ? 30000 : 10000);
}

__attribute__((noinline)) void dynamic(void) {
#pragma omp parallel for schedule(dynamic) num_threads(2)
    for (int i = 0; i < 100; i++) __atomic_add_fetch(&total, i, __ATOMIC_RELAXED);
}

__attribute__((noinline)) void staged(void) {
#pragma omp parallel num_threads(2)
    {
        if (omp_get_thread_num()) usleep(20000);
#pragma omp barrier
        __atomic_add_fetch(&total, omp_get_num_threads(), __ATOMIC_RELAXED);
    }
}

__attribute__((noinline)) void tasks(void) {
    long sum = 0;
#pragma omp parallel reduction(task, + : sum) num_threads(2)
    sum += 1;
    total += sum;
}

int main(int count, char **words) {
    for (int i = 0; i < 10; i++) uneven();
    for (int i = 0; i < 7; i++) dynamic();
    for (int i = 0; i < 3; i++) staged();
    tasks();
    printf("%ld\n", total);
    if (count > 1) usleep(atof(words[1]) * 1e6);
}
