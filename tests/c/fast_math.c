/* Built with -Ofast, which flushes subnormals: here, but not in the operators. */
#include "aclnnop/aclnn_frac.h"
#include "common.h"

int main(void)
{
    aclrtStream stream = start();
    uint32_t bits = 0x116c2;
    Matrix x = upload(&bits, 1, 1, ACL_FLOAT);
    RUN(stream, aclnnInplaceFrac, x.tensor);
    download(x, &bits);
    volatile float tiny = 1e-30f;
    tiny *= 1e-10f;
    EXPECT(bits == 0x116c2 && tiny == 0);
    return finish(stream);
}
