/* The exports that no Python function declares. */

/* Leaves the message for a symbol that exists only so that a client loads. */
static int refuse_unsupported(const char *function)
{
    struct call call;
    int status = ACL_ERROR_INTERNAL_ERROR;
    if (!enter(&call, NULL)) return status;
    object *reply = PyObject_CallMethod(bridge, "refuse_unsupported", "s", function);
    if (reply) status = (int)integer(reply);
    leave(&call, reply);
    return status;
}

/* The callers of C++ methods would go on without a result, but they expect exceptions. */
static void throw_unsupported(const char *method)
{
    refuse_unsupported(method);
    void (*throw)(const char *) = dlsym(dlopen("libstdc++.so.6", RTLD_NOW), "_ZSt21__throw_runtime_errorPKc");
    throw(aclGetRecentErrMsg());
}

void aclAppLog(aclLogLevel level, const char *function, const char *file, uint32_t line, const char *format, ...)
{
    static const char *const LEVELS[] = {"DEBUG", "INFO", "WARNING", "ERROR"};
    const char *is_wanted = getenv("ASCEND_SLOG_PRINT_TO_STDOUT"), *least = getenv("ASCEND_GLOBAL_LOG_LEVEL");
    if (!is_wanted || strcmp(is_wanted, "1") || (unsigned)level > ACL_ERROR || !function || !file || !format) return;
    if ((int)level < (least ? atoi(least) : ACL_ERROR)) return;
    va_list values;
    va_start(values, format);
    flockfile(stdout);
    printf("[%s] APP(%d) [%s:%u] %s: ", LEVELS[level], getpid(), file, line, function);
    vprintf(format, values);
    putchar('\n');
    funlockfile(stdout);
    va_end(values);
}

/* HCCL's one setting, HCCL_DETERMINISTIC, which torch_npu sets whether or not it uses collectives. */

static atomic_int hccl_determinism;

HcclResult HcclSetConfig(HcclConfig config, HcclConfigValue configValue)
{
    int32_t value = configValue.value;
    return config || value < 0 || value > 2 ? HCCL_E_PARA : (hccl_determinism = value, 0);
}

HcclResult HcclGetConfig(HcclConfig config, HcclConfigValue *configValue)
{
    return config ? HCCL_E_PARA : !configValue ? HCCL_E_PTR : (configValue->value = hccl_determinism, 0);
}

/* The planners of Ascend C kernels look this up, and crash without it. */
int rtGetSocVersion(char *name, uint32_t size)
{
    const char *own = aclrtGetSocName();
    return name && own && (uint32_t)snprintf(name, size, "%s", own) < size ? ACL_SUCCESS : ACL_ERROR_RT_PARAM_INVALID;
}
