/* A library for Python to call. */
#define SPINS(name) \
    void name(long count) { for (volatile long i = 0; i < count; i++) continue; }
SPINS(first_kernel)
void second_kernel(long count) { for (volatile long i = count; i; i--) continue; }
