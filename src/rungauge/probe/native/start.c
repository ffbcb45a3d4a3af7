/* Runs as each process of the job starts: finds the spool, or has one made on a new node. */
#define _GNU_SOURCE
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "linking.h"
#include "system.h"

#define VARIABLE "RUNGAUGE_PROBE"
#define PRELOAD "LD_PRELOAD="

/* Long enough for a recorder to start from a slow file system, short enough not to be a hang. */
#define FLUSH_TIMEOUT_NS 5000000000LL

static uint64_t introduction; /* On an agent's node: how many records that took. */
static const char *own_path;

static size_t length_of(char *const *list) {
    size_t count = 0;
    while (list && list[count]) count++;
    return count;
}

/* The command returns once the spool exists, and leaves the agent that empties it. */
static void start_agent(char **command) {
    char *environment[length_of(environ) + 1], **kept = environment;
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, VARIABLE "=", sizeof VARIABLE)) *kept++ = *entry;
    *kept = NULL;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int file = 0; file < 3; file++)
        posix_spawn_file_actions_addopen(&actions, file, "/dev/null", O_RDWR, 0);
    pid_t child;
    if (!posix_spawn(&child, command[0], &actions, NULL, command, environment))
        while (waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
    posix_spawn_file_actions_destroy(&actions);
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static void join(char *lines) {
    char *words[16] = {0}, boot[9], node[128], spool[512];
    size_t count = 0;
    while (lines && count < COUNT(words) - 2) words[count++] = strsep(&lines, "\n");
    if (count < 3) return;
    read_text("/proc/sys/kernel/random/boot_id", boot, sizeof boot);
    snprintf(node, sizeof node, "%s%s", boot, variable("SLURMD_NODENAME"));
    bool remote = boot[0] && strcmp(node, words[1]);
    /* The end of each Slurm step kills its agent. */
    snprintf(spool, sizeof spool, "%s-%s%s%s", words[0], remote ? node : words[1],
             remote ? "-" : "", remote ? variable("SLURM_STEP_ID") : "");
    if (remote && access(spool, F_OK)) {
        words[count] = spool;
        start_agent(words + 2);
    }
    if (rg_open(spool) || !remote) return;
    rg_note("{'remote': True}");
    introduction = own_ring ? own_ring->head : 0;
}

__attribute__((constructor)) static void start(void) {
    int saved_errno = errno;
    struct library self;
    own_path = library_at(start, &self) ? self.path : NULL;
    char *lines = getenv(VARIABLE);
    if (lines && on_glibc() && (lines = strdup(lines))) {
        join(lines);
        free(lines);
    }
    errno = saved_errno;
}

__attribute__((destructor)) static void finish(void) {
    /* The recorder looks only twice a second. Not for every `ls`: a ring costs 0.1 ms. */
    struct timespec used;
    if (recording(0) && !clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) &&
        (used.tv_sec || used.tv_nsec > 10000000)) {
        rg_counter(0, "cpu_s", used.tv_sec * 1000000000LL + used.tv_nsec, -1);
        note_peak_memory(0);
    }
    /* Launchers kill an agent when their tasks end, so the last records must be stored first. */
    if (!introduction || !own_ring || own_ring->head == introduction) return;
    int64_t asked = rg_control->wanted_at = now();
    while (rg_control->flushed_at < asked && rg_control->state != STOPPED &&
           now() < asked + FLUSH_TIMEOUT_NS)
        usleep(10000);
}

/* In a sandbox that hides this library, the loader would complain on the job's stderr. */
static int execute(int (*run)(const char *, char *const *, char *const *), const char *program,
                   char *const *arguments, char *const *environment) {
    if (!own_path || !access(own_path, R_OK)) return run(program, arguments, environment);
    size_t count = length_of(environment);
    char *copy[count + 1], preload[4096];
    for (size_t i = 0; i < count; i++) {
        const char *entry = copy[i] = environment[i], *found = strstr(entry, own_path);
        if (!found || strncmp(entry, PRELOAD, strlen(PRELOAD)) || strlen(entry) >= sizeof preload)
            continue;
        snprintf(preload, sizeof preload, "%.*s%s", (int)(found - entry), entry,
                 found + strlen(own_path));
        copy[i] = preload;
    }
    copy[count] = NULL;
    return run(program, arguments, copy);
}

static int (*real_execve)(const char *, char *const *, char *const *),
    (*real_execvpe)(const char *, char *const *, char *const *);

/* Now, because the child of a vfork must not call the loader. */
__attribute__((constructor)) static void find_exec(void) {
    real_execve = original("execve", NULL);
    real_execvpe = original("execvpe", NULL);
}

EXPORT int execve(const char *path, char *const *arguments, char *const *environment) {
    if (!real_execve) find_exec();
    return execute(real_execve, path, arguments, environment);
}

EXPORT int execv(const char *path, char *const *arguments) {
    return execve(path, arguments, environ);
}

EXPORT int execvp(const char *name, char *const *arguments) {
    if (!real_execvpe) find_exec();
    return execute(real_execvpe, name, arguments, environ);
}
