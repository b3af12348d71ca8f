import pytest

import aclnn_gpu as ag


@pytest.fixture(autouse=True)
def no_error_is_left_behind():
    yield
    ag.synchronize()
