/* Makes a loaded library call a wrapper in place of a function, by changing its table of imports in memory. */

typedef long any_function(void *, long, long, long, long, long); /* any that takes and returns only integers */

struct wrapper {
    const char *symbol;
    any_function **real; /* filled in if it is NULL */
    void *wrapped;
};

/* The libraries of C++ and of PyTorch are not in the global scope of a Python program. */
static void *find_symbol(const char *symbol)
{
    const char *home = strncmp(symbol, "_ZN3c10", 7) ? "libstdc++.so.6" : "libc10.so";
    void *found = dlsym(RTLD_DEFAULT, symbol), *library = found ? NULL : dlopen(home, RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, symbol) : found;
}

struct range {
    uintptr_t low, high;
};

struct library {
    uintptr_t address, base; /* the first is any within it */
    struct range whole, read_only;
    const ElfW(Dyn) *dynamic;
};

static bool is_within(struct range range, uintptr_t address) { return range.low <= address && address < range.high; }

static int find_library(struct dl_phdr_info *info, size_t size, void *data)
{
    struct library *wanted = data, found = {wanted->address, info->dlpi_addr, {UINTPTR_MAX, 0}};
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        uintptr_t low = found.base + segment->p_vaddr, high = low + segment->p_memsz, page = getpagesize();
        if (segment->p_type == PT_DYNAMIC) found.dynamic = (void *)low;
        if (segment->p_type == PT_GNU_RELRO) found.read_only = (struct range){low & -page, high & -page};
        if (segment->p_type == PT_LOAD && low < found.whole.low) found.whole.low = low;
        if (segment->p_type == PT_LOAD && high > found.whole.high) found.whole.high = high;
    }
    return (void)size, is_within(found.whole, found.address) && (*wanted = found, true);
}

static void bind_wrapper(const struct library *library, void **slot, const struct wrapper *wrapper)
{
    void *page = (void *)((uintptr_t)slot & -(uintptr_t)getpagesize());
    bool is_read_only = is_within(library->read_only, (uintptr_t)slot);
    if (!*wrapper->real && !(*wrapper->real = find_symbol(wrapper->symbol))) return;
    if (is_read_only && mprotect(page, 1, PROT_READ | PROT_WRITE)) return;
    __atomic_store_n(slot, wrapper->wrapped, __ATOMIC_RELEASE);
    if (is_read_only) mprotect(page, 1, PROT_READ);
}

static void rebind(const struct library *library, const struct wrapper *wrappers, size_t count)
{
    static const int TABLES[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    uintptr_t values[DT_NUM] = {0};
    for (const ElfW(Dyn) *entry = library->dynamic; entry && entry->d_tag; entry++)
        if (entry->d_tag < DT_NUM) values[entry->d_tag] = entry->d_un.d_ptr;
    for (int table = 0; table < 2; table++) {
        const ElfW(Rela) *relocation = (void *)values[TABLES[table][0]];
        for (size_t left = values[TABLES[table][1]] / sizeof *relocation; left--; relocation++) {
            const ElfW(Sym) *symbol = (ElfW(Sym) *)values[DT_SYMTAB] + ELF64_R_SYM(relocation->r_info);
            for (size_t k = 0; symbol->st_name && k < count; k++)
                if (!strcmp((char *)values[DT_STRTAB] + symbol->st_name, wrappers[k].symbol))
                    bind_wrapper(library, (void **)(library->base + relocation->r_offset), wrappers + k);
        }
    }
}
