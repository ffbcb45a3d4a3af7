/* NVTX ranges. Each library that uses NVTX hands over its function table, with or without a GPU. */
#include <stdio.h>

#include "abi.h"
#include "ring.h"

#define DOMAINS 8

static __thread uint16_t depths[DOMAINS]; /* Each domain has its own stack. */
static uint64_t started;

static uint64_t name_of(int type, const void *message) {
    if (!recording(PROBE_CUDA)) return 0;
    if (type == MESSAGE_REGISTERED && message) return (uintptr_t)message;
    if (type == MESSAGE_WIDE && message) return intern_format("%ls", (const wchar_t *)message);
    const char *text = type == MESSAGE_ASCII && message ? message : "NVTX range";
    return intern(text, strlen(text));
}

static uint64_t named(const struct nvtx_attributes *attributes) {
    return name_of(attributes ? attributes->message_type : 0,
                   attributes ? attributes->message : NULL);
}

static const void *top(uintptr_t domain) {
    return (const void *)(((uintptr_t)&depths[domain % DOMAINS] << 13) + depths[domain % DOMAINS]);
}

static int push(uintptr_t domain, uint64_t name) {
    depths[domain % DOMAINS]++;
    if (name) begin(top(domain), name, KIND_ANNOTATION, 0);
    return NO_PUSH_POP_TRACKING;
}

static int DomainRangePop(uintptr_t domain) {
    if (depths[domain % DOMAINS]) {
        rg_end((uintptr_t)top(domain));
        depths[domain % DOMAINS]--;
    }
    return NO_PUSH_POP_TRACKING;
}

static uint64_t start(uint64_t name) {
    uint64_t key = __atomic_add_fetch(&started, 1, __ATOMIC_RELAXED) | 3ULL << 61;
    if (name) begin((void *)key, name, KIND_ANNOTATION, 0);
    return key;
}

typedef const struct nvtx_attributes *attributes;
static void RangeEnd(uint64_t key) { rg_end(key); }
static void MarkEx(attributes given) { RangeEnd(start(named(given))); }
static void MarkA(const char *text) { RangeEnd(start(name_of(MESSAGE_ASCII, text))); }
static uint64_t RangeStartEx(attributes given) { return start(named(given)); }
static uint64_t RangeStartA(const char *text) { return start(name_of(MESSAGE_ASCII, text)); }
static int RangePushEx(attributes given) { return push(0, named(given)); }
static int RangePushA(const char *text) { return push(0, name_of(MESSAGE_ASCII, text)); }
static int RangePushW(const void *text) { return push(0, name_of(MESSAGE_WIDE, text)); }
static int RangePop(void) { return DomainRangePop(0); }
static void DomainMarkEx(uintptr_t domain, attributes given) { (void)domain, MarkEx(given); }
static uint64_t DomainRangeStartEx(uintptr_t domain, attributes given) {
    return (void)domain, RangeStartEx(given);
}
static void DomainRangeEnd(uintptr_t domain, uint64_t key) { (void)domain, RangeEnd(key); }
static int DomainRangePushEx(uintptr_t domain, attributes given) {
    return push(domain, named(given));
}

static uint64_t DomainRegisterStringA(uintptr_t domain, const char *text) {
    (void)domain;
    return text ? intern(text, strlen(text)) : 0;
}

static uint64_t DomainCreateA(const char *text) { return DomainRegisterStringA(0, text); }

EXPORT int InitializeInjectionNvtx2(const struct nvtx_tools *(*exported)(uint32_t)) {
    const struct nvtx_tools *tools = wanted(PROBE_CUDA) ? exported(TOOLS_TABLE) : NULL;
    void ***table;
    unsigned count;
#define INSTALL(name, place) \
    if (place < count && table[place]) *table[place] = name;
    if (tools && tools->functions(TOOLS_CORE, &table, &count)) {
        NVTX_CORE(INSTALL)
    }
    if (tools && tools->functions(TOOLS_DOMAINS, &table, &count)) {
        NVTX_DOMAINS(INSTALL)
    }
    return 1;
}
