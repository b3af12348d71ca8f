#include <bitset>
#include <vector>

#include "aclnnop/aclnn_dropout_gen_mask.h"
#include "common.h"

int main()
{
    aclrtStream stream = start();
    const int64_t dims[] = {100, 128}, zero = 0;
    std::vector<uint8_t> bytes(100 * 128 / 8);
    Matrix seed = upload(&zero, 1, 1, ACL_INT64), offset = upload(&zero, 1, 1, ACL_INT64);
    Matrix mask = upload(bytes.data(), 1, static_cast<int64_t>(bytes.size()), ACL_UINT8);
    aclIntArray *shape = aclCreateIntArray(dims, 2);

    RUN(stream, aclnnDropoutGenMaskV2Tensor, shape, 0.25, seed.tensor, offset.tensor, 0, ACL_FLOAT, mask.tensor);

    download(mask, bytes.data());
    size_t kept = 0;
    for (uint8_t byte : bytes) kept += std::bitset<8>(byte).count();
    EXPECT(kept > 9600 - 250 && kept < 9600 + 250);  // three quarters, within five standard deviations
    CHECK(aclDestroyIntArray(shape));
    for (Matrix matrix : {seed, offset, mask}) release(matrix);
    return finish(stream);
}
