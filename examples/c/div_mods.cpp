#include <memory>
#include <vector>

#include "aclnnop/aclnn_div.h"
#include "common.h"

int main()
{
    aclrtStream stream = start();
    std::vector<int32_t> values = {7, -7, 9, -1};
    Matrix x = upload(values.data(), 1, 4, aclDataType::ACL_INT32);
    int32_t two = 2;
    std::unique_ptr<aclScalar, decltype(&aclDestroyScalar)> divisor(aclCreateScalar(&two, ACL_INT32), aclDestroyScalar);
    const int floor = 2;

    RUN(stream, aclnnInplaceDivMods, x.tensor, divisor.get(), floor);

    download(x, values.data());
    EXPECT((values == std::vector<int32_t>{3, -4, 4, -1}));
    release(x);
    return finish(stream);
}
