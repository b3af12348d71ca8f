// Calls the launchers of vllm-ascend's kernels, and the methods that plan them, as that project's extension declares them.
#define _GLIBCXX_USE_CXX11_ABI 0
#include <acl/acl.h>

#include <cstdio>
#include <string>
#include <vector>

namespace fe {
enum class LocalMemType { L0_A, L0_B, L0_C };
struct PlatFormInfos {
    bool GetPlatformResWithLock(const std::string &section, const std::string &key, std::string &value);
    void GetLocalMemSize(const LocalMemType &kind, uint64_t &size);
};
}

namespace vllm_ascend {
void batch_matmul_transpose_impl(void *stream, void *a, void *b, void *c, void *tiling, uint32_t cores);
void get_masked_input_and_mask_impl(void *stream, void *tokens, void *rows, void *mask, int64_t start, int64_t end,
                                    int64_t padding, int64_t added_start, int64_t added_end, int64_t count,
                                    uint32_t loops, uint32_t cores);
}

template <typename T> static void *on_device(std::vector<T> values)
{
    void *address;
    size_t size = values.size() * sizeof(T);
    aclrtMalloc(&address, size, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMemcpy(address, size, values.data(), size, ACL_MEMCPY_HOST_TO_DEVICE);
    return address;
}

static void *in_f16(std::vector<float> values)
{
    std::vector<aclFloat16> halves;
    for (float value : values) halves.push_back(aclFloatToFloat16(value));
    return on_device(halves);
}

template <typename T> static std::vector<T> on_host(void *address, size_t count)
{
    std::vector<T> values(count);
    aclrtMemcpy(values.data(), count * sizeof(T), address, count * sizeof(T), ACL_MEMCPY_DEVICE_TO_HOST);
    return values;
}

int main()
{
    aclrtStream stream;
    aclInit(nullptr), aclrtSetDevice(0), aclrtCreateStream(&stream);

    fe::PlatFormInfos platform;
    std::string cores, other;
    uint64_t bytes;
    platform.GetPlatformResWithLock("SoCInfo", "vector_core_cnt", cores);
    platform.GetLocalMemSize(fe::LocalMemType::L0_C, bytes);
    printf("%s %lu %d\n", cores.c_str(), bytes, platform.GetPlatformResWithLock("SoCInfo", "unknown", other));

    void *tokens = on_device<int>({9, 10, 19, 20, 30, 34, 35}), *rows = on_device(std::vector<int>(7, -1));
    void *mask = on_device(std::vector<char>(7, -1));
    vllm_ascend::get_masked_input_and_mask_impl(stream, tokens, rows, mask, 10, 20, 2, 30, 35, 7, 1, 48);
    aclrtSynchronizeStream(stream);
    for (int row : on_host<int>(rows, 7)) printf("%d ", row);
    for (char is_absent : on_host<char>(mask, 7)) printf("%d", is_absent);

    // Three tokens of two heads with two features each. The key says f16 thrice, and then whether b is in tiles.
    void *a = in_f16({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}), *b = in_f16({1, 10, 2, -1});
    void *c = in_f16(std::vector<float>(6));
    for (uint32_t is_tiled : {0, 1}) {
        void *tiling = on_device<uint32_t>({2, 3, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0111 << 4 | is_tiled << 2});
        vllm_ascend::batch_matmul_transpose_impl(stream, a, b, c, tiling, 24);
        printf("\n%s", aclrtSynchronizeStream(stream) ? aclGetRecentErrMsg() : "");
        if (!is_tiled)
            for (aclFloat16 value : on_host<aclFloat16>(c, 6)) printf("%g ", aclFloat16ToFloat(value));
    }
}
