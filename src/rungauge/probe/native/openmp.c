/* OpenMP: GNU's entry points are replaced; LLVM's and Intel's runtimes call an OMPT tool.

   A region is one event on the thread that starts it. Each thread adds an event for each stretch
   of work between barriers, with the region's correlation. Readers take the gaps for waiting. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

#include "abi.h"
#include "linking.h"

struct region {
    void *reductions; /* GOMP_parallel_reductions reads the first word of its data. */
    struct site *site;
    uint64_t correlation; /* 0 while not recording. */
    void (*body)(void *);
    void *data;
};

/* A place in the program that starts regions. */
struct site {
    const void *address;
    const void *runtime; /* Any address in the GNU runtime that this place was linked to. */
    void *entry, *barriers[3];
    uint64_t parallel, work;
    struct site *next;
    struct region posted; /* Read by the team, so apart from what changes with each region. */
    char apart[128];
    bool busy;
    char apart_from_others[64];
};

#define ADDRESS_BITS 48
#define SERIAL 0xffffULL
#define OPENMP_CORRELATION (1U << 31) /* Apart from those of launches. */
#define REGION_KEY(correlation) ((void *)(1ULL << 62 | (uint32_t)(correlation)))

static struct site *sites[1024];
static uint32_t regions;
static __thread const struct region *current;
static __thread bool replaced; /* LLVM's runtime also serves GNU's entry points. */

struct search {
    struct library caller;
    const void *runtime;
};

static void find_runtime(const char *name, void **slot, void *context) {
    struct search *search = context;
    struct library target, self;
    if (search->runtime || (strncmp(name, "omp_", 4) && strncmp(name, "GOMP_", 5))) return;
    if (!library_at(*slot, &target) || !library_at(sites, &self)) return;
    if (target.base != search->caller.base && target.base != self.base) search->runtime = *slot;
}

/* Wheels bring their own copies of the runtime, and a region must run on the one that its code
   asks for thread numbers. So what the caller's other imports are bound to decides. */
static const void *runtime_of(const void *address) {
    struct search search = {0};
    if (library_at(address, &search.caller)) each_import(&search.caller, find_runtime, &search);
    return search.runtime ? search.runtime : original("GOMP_barrier", address);
}

static struct site *site_at(const void *address, bool gnu) {
    static struct site no_memory;
    struct site **slot = &sites[(uintptr_t)address / 4 % COUNT(sites)], *site;
    for (site = __atomic_load_n(slot, __ATOMIC_ACQUIRE); site; site = site->next)
        if (LIKELY(site->address == address)) return site;
    if (!(site = calloc(1, sizeof *site))) site = &no_memory;
    *site = (struct site){address, gnu ? runtime_of(address) : NULL, .next = *slot};
    if (site != &no_memory) __atomic_store_n(slot, site, __ATOMIC_RELEASE);
    return site;
}

/* Under PyTorch every operator may be a region, so regions share the operators' budget. */
static uint32_t begin_region(struct site *site) {
    if (!recording(PROBE_OPENMP) || (rg_meter.governs && !rg_meter.active)) return 0;
    if (UNLIKELY(!site->parallel)) {
        note_runtime("openmp", NULL);
        site->work = intern_code("work", site->address);
        site->parallel = intern_code("parallel", site->address);
    }
    rg_meter.count += 3;
    uint32_t correlation = __atomic_add_fetch(&regions, 1, __ATOMIC_RELAXED) | OPENMP_CORRELATION;
    begin(REGION_KEY(correlation), site->parallel, KIND_OPENMP, correlation);
    return correlation;
}

__attribute__((section("rungauge_share"))) static void run_share(void *shared) {
    uintptr_t serial = (uintptr_t)shared >> ADDRESS_BITS;
    struct region region = *(struct region *)((uintptr_t)shared - (serial << ADDRESS_BITS));
    const struct region *outer = current;
    region.correlation |= serial;
    current = &region;
    replaced = false;
    if (region.correlation) begin(&region, region.site->work, KIND_OPENMP, region.correlation);
    region.body(region.data);
    if (region.correlation) end(&region);
    current = outer;
}

typedef word (*parallel)(void (*)(void *), void *, word, word, word, word, word, word);

/* A cache line that one thread writes and its team then reads costs up to 500 ns. So a site keeps
   its last region, and the part of the correlation that changes rides in the pointer's top bits. */
static inline word fork_team(struct region region, bool opaque, word a, word b, word c, word d,
                             word e, word f) {
    struct site *site = region.site;
    uintptr_t shared = (uintptr_t)&region, correlation = region.correlation;
    bool posts = opaque && !((uintptr_t)&site->posted >> ADDRESS_BITS) &&
                 !__atomic_test_and_set(&site->busy, __ATOMIC_ACQUIRE);
    if (posts) {
        region.correlation &= ~SERIAL;
        if (memcmp(&site->posted, &region, sizeof region)) site->posted = region;
        shared = (uintptr_t)&site->posted | correlation << ADDRESS_BITS;
    }
    replaced = true;
    word result = ((parallel)site->entry)(run_share, (void *)shared, a, b, c, d, e, f);
    if (posts) __atomic_clear(&site->busy, __ATOMIC_RELEASE);
    if (correlation) end(REGION_KEY(correlation));
    return result;
}

#define PARALLEL(name, first_word)                                                             \
    EXPORT word name(void (*body)(void *), void *data, word a, word b, word c, word d, word e, \
                     word f) {                                                                 \
        struct site *site = site_at(body, true);                                               \
        if (UNLIKELY(!site->entry)) site->entry = symbol_from(site->runtime, #name);           \
        if (UNLIKELY(!site->entry)) return body(data), 1; /* A weak import, and no runtime. */ \
        struct region region = {first_word, site, begin_region(site), body, data};             \
        return fork_team(region, !region.reductions, a, b, c, d, e, f);                        \
    }

PARALLEL(GOMP_parallel, NULL)
PARALLEL(GOMP_parallel_sections, NULL)
PARALLEL(GOMP_parallel_reductions, *(void **)data)
PARALLEL(GOMP_parallel_loop_static, NULL)
PARALLEL(GOMP_parallel_loop_dynamic, NULL)
PARALLEL(GOMP_parallel_loop_guided, NULL)
PARALLEL(GOMP_parallel_loop_runtime, NULL)
PARALLEL(GOMP_parallel_loop_nonmonotonic_dynamic, NULL)
PARALLEL(GOMP_parallel_loop_nonmonotonic_guided, NULL)
PARALLEL(GOMP_parallel_loop_nonmonotonic_runtime, NULL)
PARALLEL(GOMP_parallel_loop_maybe_nonmonotonic_runtime, NULL)

static void wait_at(struct site *site, int which, const char *name) {
    const struct region *region = current && current->correlation ? current : NULL;
    if (UNLIKELY(!site->barriers[which])) site->barriers[which] = symbol_from(site->runtime, name);
    if (region) end(region);
    if (site->barriers[which]) ((void (*)(void))site->barriers[which])();
    if (region) begin(region, region->site->work, KIND_OPENMP, region->correlation);
}

extern const char __start_rungauge_share[], __stop_rungauge_share[];

/* A body may end by jumping to a barrier, which then seems to be called from run_share. */
#define BARRIER(name, which)                                                              \
    EXPORT void name(void) {                                                              \
        const char *caller = __builtin_return_address(0);                                 \
        bool jumped = caller >= __start_rungauge_share && caller < __stop_rungauge_share; \
        wait_at(jumped ? current->site : site_at(caller, true), which, #name);            \
    }

BARRIER(GOMP_barrier, 0)
BARRIER(GOMP_loop_end, 1)
BARRIER(GOMP_sections_end, 2)

/* OMPT gives a word for each region and each task. Ours holds a correlation and a site's number. */
static uint64_t work_names[1 << 16];
static uint32_t named_sites;
#define WORKING (1ULL << 63)

static void region_begins(void *task, const void *frame, uint64_t *region, unsigned threads,
                          int flags, const char *address) {
    (void)task, (void)frame, (void)threads;
    *region = 0;
    if (replaced || !address || flags & OMPT_PARALLEL_LEAGUE) return;
    struct site *site = site_at(address - 1, false);
    uint32_t correlation = begin_region(site);
    if (!correlation) return;
    if (UNLIKELY(!site->entry)) {
        uint16_t number = __atomic_add_fetch(&named_sites, 1, __ATOMIC_RELAXED);
        work_names[number] = site->work;
        site->entry = &work_names[number];
    }
    *region = (uint64_t)((uint64_t *)site->entry - work_names) << 32 | correlation;
}

static void region_ends(uint64_t *region, void *task, int flags, const void *address) {
    (void)task, (void)flags, (void)address;
    if (*region) end(REGION_KEY(*region));
}

/* The runtime moves these words about, so a key is made of the value and the thread. */
static void set_working(uint64_t *task, bool working) {
    if (!*task || working == !!(*task & WORKING)) return;
    const void *key = (const void *)(((uintptr_t)&current << 14) + (*task & 0x3fff));
    if (working)
        begin(key, work_names[(uint16_t)(*task >> 32)], KIND_OPENMP, *task);
    else
        end(key);
    *task ^= WORKING;
}

static void share(int endpoint, uint64_t *region, uint64_t *task, unsigned threads, unsigned index,
                  int flags) {
    (void)threads, (void)index;
    if (!task || flags & OMPT_TASK_INITIAL) return;
    if (endpoint == OMPT_SCOPE_BEGIN) *task = region ? *region : 0;
    set_working(task, endpoint == OMPT_SCOPE_BEGIN);
}

/* The end of a region's last barrier comes without its region, and as late as the next region. */
static void barrier(int kind, int endpoint, uint64_t *region, uint64_t *task, const void *address) {
    (void)address;
    if (!task || (kind >= OMPT_SYNC_TASKWAIT && kind <= OMPT_SYNC_REDUCTION)) return;
    set_working(task, endpoint == OMPT_SCOPE_END && region && kind != OMPT_SYNC_IMPLICIT_PARALLEL);
}

static int initialize(void *(*look_up)(const char *), int device, uint64_t *data) {
    (void)device, (void)data;
    int (*set)(int, void *) = look_up("ompt_set_callback");
    set(OMPT_PARALLEL_BEGIN, region_begins);
    set(OMPT_PARALLEL_END, region_ends);
    set(OMPT_IMPLICIT_TASK, share);
    set(OMPT_SYNC_REGION, barrier);
    note_runtime("openmp", NULL);
    return 1;
}

static void finalize(uint64_t *data) { (void)data; }

/* A runtime takes one tool, and the user's comes first. */
EXPORT struct ompt_tool *ompt_start_tool(unsigned version, const char *runtime) {
    static struct ompt_tool ours = {initialize, finalize, 0};
    struct ompt_tool *(*start_next)(unsigned, const char *) = dlsym(RTLD_NEXT, "ompt_start_tool");
    struct ompt_tool *theirs = start_next ? start_next(version, runtime) : NULL;
    const char *listed = getenv("OMP_TOOL_LIBRARIES");
    if (!wanted(PROBE_OPENMP)) return theirs;
    if (!theirs && !(listed && *listed)) return &ours;
    note_runtime("openmp", "the job has an OMPT tool of its own");
    return theirs;
}
