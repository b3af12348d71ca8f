/* The C++ methods of libplatform.so by which a client plans its Ascend C kernels. They describe the imitated chip.

The client's strings have libstdc++'s old layout, which is one pointer to the text. */

#define PLATFORM(result, name, symbol, ...) \
    result name(__VA_ARGS__) CXX(symbol);   \
    result name(__VA_ARGS__)

static bool platform_fact(const char *key, char **text)
{
    struct call call;
    if (!enter(&call, NULL)) return false;
    object *reply = PyObject_CallMethod(bridge, "platform_fact", "s", key);
    bool is_known = reply && keep_text(text, reply);
    leave(&call, reply);
    return is_known;
}

PLATFORM(void *, platform_manager, "_ZN2fe19PlatformInfoManager8InstanceEv", void)
{
    static char manager;
    return &manager;
}

PLATFORM(uint32_t, platform_load, "_ZN2fe19PlatformInfoManager24InitRuntimePlatformInfosERKSs", void) { return 0; }

PLATFORM(uint32_t, platform_of_device,
         "_ZN2fe19PlatformInfoManager31GetRuntimePlatformInfosByDeviceERKjRNS_13PlatFormInfosEb", void)
{
    return 0;
}

PLATFORM(bool, platform_text, "_ZN2fe13PlatFormInfos22GetPlatformResWithLockERKSsS2_RSs", void *self,
         const char *const *section, const char *const *key, void *value)
{
    char *text = NULL;
    if (!platform_fact(*key, &text)) return false;
    void (*assign)(void *, const char *) = dlsym(dlopen("libstdc++.so.6", RTLD_NOW), "_ZNSs6assignEPKc");
    assign(value, text);
    free(text);
    return true;
}

static uint64_t platform_number(const char *key)
{
    char *text = NULL;
    uint64_t number = platform_fact(key, &text) ? strtoull(text, NULL, 10) : 0;
    free(text);
    return number;
}

PLATFORM(void, platform_memory, "_ZN2fe13PlatFormInfos15GetLocalMemSizeERKNS_12LocalMemTypeERm", void *self,
         const unsigned *kind, uint64_t *size)
{
    static const char *const KEYS[] = {"l0_a_size", "l0_b_size", "l0_c_size", "l1_size", "l2_size", "ub_size"};
    *size = *kind < sizeof KEYS / sizeof *KEYS ? platform_number(KEYS[*kind]) : 0;
}

static bool platform_counts_vector_cores;

PLATFORM(void, platform_choose_cores, "_ZN2fe13PlatFormInfos20SetCoreNumByCoreTypeERKSs", void *self, const char *const *kind)
{
    platform_counts_vector_cores = !strcmp(*kind, "VectorCore");
}

PLATFORM(uint32_t, platform_cores, "_ZNK2fe13PlatFormInfos10GetCoreNumEv", void)
{
    return platform_number(platform_counts_vector_cores ? "vector_core_cnt" : "ai_core_cnt");
}
