/* File I/O: stands in for the C library's calls. Pipes, sockets and devices pass straight through.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "linking.h"
#include "system.h"

enum action { READ, WRITE, SYNC, OPEN, CLOSE, ACTIONS };
static const char *const verbs[] = {"read", "write", "sync", "open", "close"};

/* By descriptor: the id of "<verb> <path>", once looked up. */
#define UNWATCHED 1
static uint64_t names[16384][ACTIONS];

static bool ends_with(const char *text, size_t length, const char *end) {
    return length >= strlen(end) && !strcmp(text + length - strlen(end), end);
}

/* Asks /proc, since fstat may cost a round trip on a network file system. */
static uint64_t look_up(int file, enum action action) {
    static const char *const ignored[] = {"/proc/", "/sys/", "/dev/", "/memfd:"};
    char link[32], path[900];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, sizeof path - 1);
    if (length <= 0) return 0;
    path[length] = 0;
    bool in_memory = !strncmp(path, "/dev/shm/", 9);
    for (size_t i = 0; i < COUNT(ignored) && !in_memory; i++)
        if (!strncmp(path, ignored[i], strlen(ignored[i]))) return UNWATCHED;
    if (path[0] != '/' || strstr(path, "/rungauge-spool-")) return UNWATCHED;
    /* Python's imports would bury the job's own files. */
    if (strstr(path, "/__pycache__/") || strstr(path, ".dist-info/") ||
        ends_with(path, length, ".py"))
        return UNWATCHED;
    return intern_format("%s %s", verbs[action], path);
}

/* 0 when the call is not to be recorded. */
static inline uint64_t name_of(int file, enum action action) {
    if ((unsigned)file >= COUNT(names) || !recording(PROBE_IO)) return 0;
    uint64_t *name = &names[file][action];
    if (UNLIKELY(!*name)) {
        int saved_errno = errno;
        *name = look_up(file, action);
        errno = saved_errno;
    }
    return *name == UNWATCHED ? 0 : *name;
}

static inline void forget(int file) {
    if ((unsigned)file >= COUNT(names)) return;
    for (int action = 0; action < ACTIONS; action++)
        if (names[file][action]) names[file][action] = 0;
}

static inline void finish(const void *key, int64_t bytes) {
    emit((struct record){.key = (uintptr_t)key, .name = bytes + 1, .type = END});
}

typedef long (*function)(word, word, word, word, word, word);

/* The assembler name keeps these from clashing with the C library's declarations. */
#define REPLACE(name, body)                                                         \
    EXPORT long replaced_##name(word, word, word, word, word, word) __asm__(#name); \
    long replaced_##name(word a, word b, word c, word d, word e, word f) {          \
        function real = ORIGINAL(#name);                                            \
        if (UNLIKELY(!real)) return errno = ENOSYS, -1;                             \
        body;                                                                       \
    }
#define CALL real(a, b, c, d, e, f)

#define TIMED(name, action, bytes)        \
    REPLACE(name, {                       \
        uint64_t id = name_of(a, action); \
        if (!id) return CALL;             \
        begin(&id, id, KIND_IO, 0);       \
        long result = CALL;               \
        finish(&id, bytes);               \
        return result;                    \
    })
#define TRANSFER(name, action) TIMED(name, action, result < 0 ? 0 : result)

TRANSFER(read, READ)
TRANSFER(__read_chk, READ)
TRANSFER(readv, READ) TRANSFER(pread, READ) TRANSFER(__pread_chk, READ) TRANSFER(preadv, READ)
    TRANSFER(pread64, READ) TRANSFER(__pread64_chk, READ) TRANSFER(preadv64, READ)
        TRANSFER(preadv64v2, READ) TRANSFER(write, WRITE) TRANSFER(writev, WRITE)
            TRANSFER(pwrite, WRITE) TRANSFER(pwritev, WRITE) TRANSFER(pwrite64, WRITE)
                TRANSFER(pwritev64, WRITE) TRANSFER(pwritev64v2, WRITE) TRANSFER(sendfile, WRITE)
                    TRANSFER(sendfile64, WRITE) TIMED(fsync, SYNC, -1) TIMED(fdatasync, SYNC, -1)

                        static void opened(int file, int64_t began) {
    forget(file);
    uint64_t id = name_of(file, OPEN);
    if (!id) return;
    emit((struct record){began, (uintptr_t)&id, id, BEGIN, KIND_IO, 0, 0, 0});
    end(&id);
}

#define OPENS(name, descriptor)    \
    REPLACE(name, {                \
        int64_t began = now();     \
        long result = CALL;        \
        opened(descriptor, began); \
        return result;             \
    })
OPENS(open, result)
OPENS(open64, result)
OPENS(openat, result) OPENS(openat64, result) OPENS(fopen, result ? fileno((FILE *)result) : -1)
    OPENS(fopen64, result ? fileno((FILE *)result) : -1)

    /* Only a written file can be slow to close. */
    REPLACE(close,
            {
                uint64_t id =
                    (unsigned)a < COUNT(names) && names[(int)a][WRITE] ? name_of(a, CLOSE) : 0;
                if (id) begin(&id, id, KIND_IO, 0);
                forget(a);
                long result = CALL;
                if (id) end(&id);
                return result;
            }) REPLACE(dup2,
                       {
                           long result = CALL;
                           forget(b);
                           return result;
                       }) REPLACE(dup3,
                                  {
                                      long result = CALL;
                                      forget(b);
                                      return result;
                                  }) REPLACE(closedir,
                                             {
                                                 int dirfd(void *);
                                                 if (a) forget(dirfd((void *)a));
                                                 return CALL;
                                             })

    /* Streams count what leaves or enters their buffer, so that tiny calls cost almost nothing. */
    static inline int64_t buffered(const FILE *stream, enum action action) {
    return action == READ ? stream->_IO_read_end - stream->_IO_read_ptr
                          : stream->_IO_write_ptr - stream->_IO_write_base;
}

static inline bool stays_in_buffer(const FILE *stream, enum action action, size_t bytes) {
    return (int64_t)bytes <= (action == READ ? buffered(stream, READ)
                                             : stream->_IO_write_end - stream->_IO_write_ptr);
}

#define STREAMS(name, action, stream, size, count)                                            \
    REPLACE(name, {                                                                           \
        FILE *file = (FILE *)stream;                                                          \
        if (!recording(PROBE_IO) || stays_in_buffer(file, action, size * count)) return CALL; \
        uint64_t id = name_of(file->_fileno, action);                                         \
        if (!id) return CALL;                                                                 \
        int64_t before = buffered(file, action);                                              \
        begin(&id, id, KIND_IO, 0);                                                           \
        long result = CALL;                                                                   \
        int64_t change = buffered(file, action) - before;                                     \
        int64_t bytes = result * size + (action == READ ? change : -change);                  \
        finish(&id, bytes < 0 ? 0 : bytes);                                                   \
        return result;                                                                        \
    })
STREAMS(fread, READ, d, b, c)
STREAMS(__fread_chk, READ, e, c, d)
STREAMS(fwrite, WRITE, d, b, c)

#define FLUSHES(name, then)                                          \
    REPLACE(name, {                                                  \
        FILE *file = (FILE *)a;                                      \
        if (!file || !on_glibc()) return CALL;                       \
        int64_t bytes = buffered(file, WRITE);                       \
        uint64_t id = bytes > 0 ? name_of(file->_fileno, WRITE) : 0; \
        if (id) begin(&id, id, KIND_IO, 0);                          \
        then;                                                        \
        long result = CALL;                                          \
        if (id) finish(&id, (int)result ? 0 : bytes);                \
        return result;                                               \
    })
    FLUSHES(fflush, ) FLUSHES(fclose, forget(file->_fileno)) FLUSHES(pclose, forget(file->_fileno))
