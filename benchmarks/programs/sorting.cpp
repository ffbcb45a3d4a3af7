// Ordinary optimized C++: containers, recursion, the allocator and libm, on two threads.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <random>
#include <thread>
#include <vector>

__attribute__((noinline)) double sorted(std::mt19937 &random) {
    std::vector<double> values(200000);
    for (double &value : values) value = std::sin(random());
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

__attribute__((noinline)) double counted(std::mt19937 &random) {
    std::map<int, int> counts;
    for (int i = 0; i < 100000; i++) counts[random() % 50000]++;
    return counts.size();
}

int main() {
    auto work = [] {
        std::mt19937 random;
        double total = 0;
        for (int round = 0; round < 150; round++) total += sorted(random) + counted(random);
        printf("%g\n", total);
    };
    std::thread other(work);
    work();
    other.join();
}
