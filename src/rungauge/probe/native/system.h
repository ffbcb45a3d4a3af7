/* The probe's own use of the system. It goes around the C library's file calls, which the probe
   itself replaces and where a thread can be cancelled. */
#pragma once
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline int open_file(const char *path, int flags) {
    return syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600);
}

static inline void close_file(int file) { syscall(SYS_close, file); }

static inline void read_text(const char *path, char *text, size_t size) {
    int file = open_file(path, O_RDONLY);
    long length = file < 0 ? 0 : syscall(SYS_read, file, text, size - 1);
    text[length > 0 ? length : 0] = 0;
    if (file >= 0) close_file(file);
}

/* Anyone can make a folder with the spool's name. */
static inline bool is_ours(int file) {
    struct stat status;
    return !syscall(SYS_fstat, file, &status) && (status.st_uid == geteuid() || !geteuid());
}

/* Weak, like every symbol that musl lacks: its loader would refuse to start the program. */
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *)
    __attribute__((weak, visibility("default")));

static inline bool on_glibc(void) { return __register_atfork; }

static inline void on_fork(void (*before)(void), void (*parent)(void), void (*child)(void)) {
    __register_atfork(before, parent, child, NULL);
}
