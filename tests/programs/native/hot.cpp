// Spends CPU time 5:3:2 under known callers, and prints what its own clock saw.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>
#include <vector>

static double cpu() {
    timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

volatile double sink;

namespace physics {
template <int N> __attribute__((noinline)) double spin(double seconds) {
    double began = cpu(), x = N;
    do for (int i = 0; i < 200000; i++) x = x * 1.0000001 + N;  // hot
    while (cpu() - began < seconds);
    sink = x;
    return cpu() - began;
}

__attribute__((noinline)) double descend(int depth, double seconds) {
    volatile char padding[200 + depth];
    padding[0] = 1;
    return (depth ? descend(depth - 1, seconds) : spin<3>(seconds)) * padding[0];
}
}  // namespace physics

int main(int, char **argv) {
    double unit = atof(argv[1]) / 100, spent[3] = {};
    for (int round = 0; round < 10; round++) {
        spent[0] += physics::spin<5>(5 * unit);
        spent[1] += physics::descend(20, 3 * unit);
    }
    std::thread([&] { spent[2] = physics::spin<2>(20 * unit); }).join();
    printf("{\"physics::spin<5>\": %f, \"physics::spin<3>\": %f, \"physics::spin<2>\": %f}\n", spent[0],
           spent[1], spent[2]);
}
