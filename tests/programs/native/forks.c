/* Works, forks a child that works and then execs itself, and faults in 40,000 pages. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WORKS(name)                                               \
    __attribute__((noipa)) static void name(void) {               \
        for (clock_t end = clock() + CLOCKS_PER_SEC / 4; clock() < end;) \
            for (volatile int i = 0; i < 100000; i++) continue;   \
    }
WORKS(in_parent) WORKS(in_child) WORKS(after_exec) WORKS(in_handler)

static void handle(int number) { in_handler(); }

__attribute__((noipa)) static void touch_pages(size_t count) {
    size_t page = sysconf(_SC_PAGESIZE);
    volatile char *memory = mmap(0, count * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, count * page, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < count; i++) memory[i * page] = 1;
}

int main(int argc, char **argv) {
    if (argc > 1) return after_exec(), puts("child done"), 0;
    in_parent();
    if (!fork()) {
        in_child();
        execl(argv[0], argv[0], "again", NULL);
    }
    wait(NULL);
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
    touch_pages(40000);
    puts("parent done");
}
