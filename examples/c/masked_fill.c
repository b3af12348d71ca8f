#include "aclnnop/aclnn_masked_fill_scalar.h"
#include "common.h"

int main(void)
{
    aclrtStream stream = start();
    float scores[] = {1, 2, 3, 4, 5, 6};
    const bool is_padding[] = {false, false, true};
    aclFloat16 low = aclFloatToFloat16(-10000);
    Matrix x = upload(scores, 2, 3, ACL_FLOAT), mask = upload(is_padding, 1, 3, ACL_BOOL);
    aclScalar *value = aclCreateScalar(&low, ACL_FLOAT16);

    RUN(stream, aclnnInplaceMaskedFillScalar, x.tensor, mask.tensor, value);

    download(x, scores);
    for (int k = 0; k < 6; k++) EXPECT(scores[k] == (is_padding[k % 3] ? -10000 : k + 1));
    CHECK(aclDestroyScalar(value));
    release(x);
    release(mask);
    return finish(stream);
}
