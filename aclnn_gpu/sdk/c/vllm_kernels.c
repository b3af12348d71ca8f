/* The functions by which vllm-ascend's extension launches its Ascend C kernels. vllm_kernels.py does the work. */

/* The extension of 0.35.0rc1 refuses to be imported if its kernels could not learn the chip. */
ACL_FUNC_VISIBILITY bool direct_kernel_soc_query_failed(void) { return false; }

struct adaptation {
    aclrtStream stream;
    int dtype;
    void *x, *weight, *indices;
    uint32_t choices;
    void *lengths;
    uint32_t runs;
    void *y;
    uint32_t pitch, first, tokens, depth, features;
    double scale;
};

static void adapt(const char *name, void *caller, struct adaptation a)
{
    struct call call;
    if (!enter(&call, caller)) return;
    leave(&call, PyObject_CallMethod(bridge, "adapt_with_lora", "sKiKKKIKIKIIIIId", name, a.stream, a.dtype, a.x, a.weight,
                                     a.indices, a.choices, a.lengths, a.runs, a.y, a.pitch, a.first, a.tokens, a.depth,
                                     a.features, a.scale));
}

#define LAUNCHER(name, symbol, ...)                  \
    void name(__VA_ARGS__) CXX("_ZN11vllm_ascend" symbol); \
    void name(__VA_ARGS__)
#define FACTORS int dtype, aclrtStream stream, void *x, void *weight, void *indices, uint32_t choices
#define SHRINKING void *y, uint32_t tokens, uint32_t per_core, uint32_t depth, uint32_t rank, float scale
#define EXPANDING                                                                                          \
    void *y, void *same_y, uint32_t tokens, uint32_t per_core, uint32_t rank, uint32_t features, uint32_t first, \
        uint32_t pitch
#define ADAPT(...) \
    adapt(__func__, __builtin_return_address(0), (struct adaptation){stream, dtype, x, weight, indices, choices, __VA_ARGS__})

LAUNCHER(bgmv_shrink, "16bgmv_shrink_implENS_10AscendTypeEPvS1_S1_S1_jS1_jjjjf", FACTORS, SHRINKING)
{
    ADAPT(NULL, 0, y, rank, 0, tokens, depth, rank, scale);
}

LAUNCHER(sgmv_shrink, "16sgmv_shrink_implENS_10AscendTypeEPvS1_S1_S1_jS1_jS1_jjjjf", FACTORS, void *lengths, uint32_t runs,
         SHRINKING)
{
    ADAPT(lengths, runs, y, rank, 0, tokens, depth, rank, scale);
}

LAUNCHER(bgmv_expand, "16bgmv_expand_implENS_10AscendTypeEPvS1_S1_S1_jS1_S1_jjjjjj", FACTORS, EXPANDING)
{
    ADAPT(NULL, 0, y, pitch, first, tokens, rank, features, 1);
}

LAUNCHER(sgmv_expand, "16sgmv_expand_implENS_10AscendTypeEPvS1_S1_S1_jS1_jS1_S1_jjjjjj", FACTORS, void *lengths,
         uint32_t runs, EXPANDING)
{
    ADAPT(lengths, runs, y, pitch, first, tokens, rank, features, 1);
}

LAUNCHER(batch_matmul_transpose, "27batch_matmul_transpose_implEPvS0_S0_S0_S0_j", aclrtStream stream, void *a, void *b,
         void *c, void *tiling)
{
    struct call call;
    if (!enter(&call, __builtin_return_address(0))) return;
    leave(&call, PyObject_CallMethod(bridge, "multiply_heads", "sKKKKK", __func__, stream, a, b, c, tiling));
}

LAUNCHER(get_masked_input_and_mask, "30get_masked_input_and_mask_implEPvS0_S0_S0_lllllljj", aclrtStream stream, void *tokens,
         void *rows, void *mask, long start, long end, long padding, long added_start, long added_end, long count)
{
    struct call call;
    if (!enter(&call, __builtin_return_address(0))) return;
    leave(&call, PyObject_CallMethod(bridge, "locate_tokens", "sKKKKllllll", __func__, stream, tokens, rows, mask, count,
                                     start, end, padding, added_start, added_end));
}

static void refuse_kernel(const char *name, void *caller, aclrtStream stream)
{
    struct call call;
    if (enter(&call, caller)) leave(&call, PyObject_CallMethod(bridge, "refuse_kernel", "sK", name, stream));
}

#define REFUSED(name, symbol) \
    LAUNCHER(name, symbol, aclrtStream stream) { refuse_kernel(__func__, __builtin_return_address(0), stream); }

REFUSED(mla_preprocess, "19mla_preprocess_implEPv"
                        "S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_S0_j")

static bool is_vllm_ascend(void *caller)
{
    Dl_info found;
    return dladdr(caller, &found) && strstr(found.dli_fname, "vllm_ascend_C");
}

/* A first phase that refuses the extension where its own operator of that name differs from CANN's.

It gives the grouped SwiGlu products one more argument, `limit`. That is their only real number, so it has a register
to itself wherever it is declared. Other callers leave anything there. */
#define OWN_IN_VLLM(function, parameters, differs, plan)                                                   \
    aclnnStatus function##ByCaller parameters CXX(#function);                                              \
    aclnnStatus function##ByCaller parameters                                                              \
    {                                                                                                      \
        static const char name[] = #function;                                                              \
        return (differs) && is_vllm_ascend(__builtin_return_address(0)) ? refuse_unsupported(name) : plan; \
    }
