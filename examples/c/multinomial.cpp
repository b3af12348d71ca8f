#include <algorithm>
#include <vector>

#include "aclnnop/aclnn_multinomial.h"
#include "common.h"

int main()
{
    aclrtStream stream = start();
    const float chances[] = {1, 0, 3};
    const int64_t seven = 7, zero = 0, samples = 4000;
    std::vector<int64_t> drawn(samples, -1);
    Matrix weights = upload(chances, 1, 3, ACL_FLOAT), out = upload(drawn.data(), 1, samples, ACL_INT64);
    Matrix seed = upload(&seven, 1, 1, ACL_INT64), offset = upload(&zero, 1, 1, ACL_INT64);

    RUN(stream, aclnnMultinomialTensor, weights.tensor, samples, true, seed.tensor, offset.tensor, 0, out.tensor);

    download(out, drawn.data());
    const auto first = std::count(drawn.begin(), drawn.end(), 0), last = std::count(drawn.begin(), drawn.end(), 2);
    EXPECT(first + last == samples && std::abs(first - 1000) < 137);  // five standard deviations
    for (Matrix matrix : {weights, out, seed, offset}) release(matrix);
    return finish(stream);
}
