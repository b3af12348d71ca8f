#include "aclnnop/aclnn_frac.h"
#include "common.h"

int main(void)
{
    aclrtStream stream = start();
    float values[] = {1.5f, -2.25f, 3, 0.125f};
    Matrix input = upload(values, 2, 2, ACL_FLOAT), out = upload(values, 2, 2, ACL_FLOAT);

    RUN(stream, aclnnFrac, input.tensor, out.tensor);

    download(out, values);
    EXPECT(values[0] == 0.5f && values[1] == -0.25f && values[2] == 0 && values[3] == 0.125f);
    release(input);
    release(out);
    return finish(stream);
}
