#define _GNU_SOURCE
#include "linking.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static const ElfW(Phdr) *
    segment(const struct library *library, uint32_t type, const void *holding) {
    for (int i = 0; i < library->segment_count; i++) {
        const ElfW(Phdr) *found = &library->segments[i];
        uintptr_t offset = (uintptr_t)holding - library->base - found->p_vaddr;
        if (found->p_type == type && (!holding || offset < found->p_memsz)) return found;
    }
    return NULL;
}

struct listing {
    struct library *libraries;
    size_t count, capacity;
};

static struct library library_of(const struct dl_phdr_info *info) {
    return (struct library){info->dlpi_name, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum};
}

static int list(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    struct listing *listing = context;
    if (listing->count < listing->capacity) listing->libraries[listing->count] = library_of(info);
    listing->count++;
    return 0;
}

/* Listed first, since a visitor that called the loader during the walk could deadlock. */
void each_library(bool (*visit)(const struct library *, void *), void *context) {
    struct listing counted = {0};
    dl_iterate_phdr(list, &counted);
    struct listing all = {calloc(counted.count, sizeof *all.libraries), 0, counted.count};
    if (!all.libraries) return;
    dl_iterate_phdr(list, &all);
    for (size_t i = 0; i < all.count && i < all.capacity; i++)
        if (!segment(&all.libraries[i], PT_LOAD, list) && visit(&all.libraries[i], context)) break;
    free(all.libraries);
}

static int holds(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    struct library *found = context, library = library_of(info);
    if (!segment(&library, PT_LOAD, (void *)found->base)) return 0;
    *found = library;
    return 1;
}

bool library_at(const void *address, struct library *found) {
    found->base = (uintptr_t)address;
    return address && dl_iterate_phdr(holds, found);
}

void each_import(const struct library *library, void (*visit)(const char *, void **, void *),
                 void *context) {
    const ElfW(Phdr) *dynamic = segment(library, PT_DYNAMIC, NULL);
    if (!dynamic) return;
    uintptr_t values[DT_NUM] = {0}, base = library->base;
    for (const ElfW(Dyn) *entry = (void *)(base + dynamic->p_vaddr); entry->d_tag; entry++)
        if (entry->d_tag < DT_NUM) values[entry->d_tag] = entry->d_un.d_val;
    /* The loader has added the base to these, unless the segment is read-only. */
#define ADDRESS(tag) ((void *)(values[tag] < base ? values[tag] + base : values[tag]))
    const ElfW(Sym) *symbols = ADDRESS(DT_SYMTAB);
    const char *names = ADDRESS(DT_STRTAB);
    const int tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    for (size_t t = 0; t < COUNT(tables); t++) {
        const ElfW(Rela) *relocations = ADDRESS(tables[t][0]);
        for (size_t i = 0; i < values[tables[t][1]] / sizeof *relocations; i++) {
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
            if (!relocations[i].r_addend && symbol->st_name && symbol->st_shndx == SHN_UNDEF)
                visit(names + symbol->st_name, (void **)(base + relocations[i].r_offset), context);
        }
    }
}

void overwrite_import(const struct library *library, void **slot, void *value) {
    const ElfW(Phdr) *loaded = segment(library, PT_LOAD, slot),
                     *relro = segment(library, PT_GNU_RELRO, slot);
    uintptr_t size = sysconf(_SC_PAGESIZE), page = (uintptr_t)slot & -size;
    if (!loaded || !(loaded->p_flags & PF_W)) return;
    /* The loader leaves the last, partial page of that range writable. */
    bool sealed = relro && page + size <= library->base + relro->p_vaddr + relro->p_memsz;
    if (sealed && mprotect((void *)page, size, PROT_READ | PROT_WRITE)) return;
    *slot = value;
    if (sealed) mprotect((void *)page, size, PROT_READ);
}

static void *symbol_in(const struct library *library, const char *name) {
    void *handle = library->path[0] ? dlopen(library->path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = dlsym(handle ? handle : RTLD_NEXT, name);
    if (handle && !found) dlclose(handle); /* Otherwise it stays, as we now point into it. */
    dlerror();
    return found;
}

void *symbol_from(const void *address, const char *name) {
    struct library library;
    return library_at(address, &library) ? symbol_in(&library, name) : NULL;
}

struct search {
    const char *name;
    void *found;
};

static bool search_in(const struct library *library, void *context) {
    struct search *search = context;
    return (search->found = symbol_in(library, search->name));
}

void *original(const char *name, const void *caller) {
    int saved_errno = errno;
    struct search search = {name, dlsym(RTLD_NEXT, name)};
    if (!search.found) search.found = symbol_from(caller, name);
    if (!search.found) each_library(search_in, &search); /* After a tail call, for one. */
    errno = saved_errno;
    return search.found;
}

uint64_t intern_code(const char *prefix, const void *address) {
    struct library library = {0};
    char executable[512] = "";
    if (!library_at(address, &library)) return intern_format("%s (generated code)", prefix);
    const char *path = library.path;
    char *resolved = path[0] ? realpath(path, NULL) : NULL;
    if (!path[0] && readlink("/proc/self/exe", executable, sizeof executable - 1) > 0)
        path = executable;
    uintptr_t offset = (uintptr_t)address - library.base;
    uint64_t id = intern_format("\1%s\1%lx\1%s", prefix, offset, resolved ? resolved : path);
    free(resolved);
    return id;
}
