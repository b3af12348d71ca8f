"""Batches of copies. The statuses are those of CANN's runtime."""

import numpy as np
import pytest
from harness import D2H, H2D, ok, refused, run_python

from aclnn_gpu import acl

HOST, DEVICE = (12345, acl.ACL_MEM_LOCATION_TYPE_HOST), (0, acl.ACL_MEM_LOCATION_TYPE_DEVICE)
UP, DOWN = [*DEVICE, *HOST, 0, 0, 0, 0], [*HOST, *DEVICE, 0, 0, 0, 0]
NO_INDEX = 2**64 - 1


class Batch:
    """Two uploads and a download."""

    def __init__(self, program):
        self.program = program
        self.device, self.host = program.allocate(12), program.pinned(np.arange(12, dtype="u1"))
        ok(acl.aclrtMemcpy(self.device, 12, np.arange(100, 112, dtype="u1"), 12, H2D))
        host, self.failed = self.host.ctypes.data, np.uint64([7])
        self.arrays = {
            "dsts": [self.device, self.device + 4, host + 8],
            "destMaxs": [4, 4, 4],
            "srcs": [host + 2, host, self.device + 8],
            "sizes": [4, 2, 3],
            "attrs": [UP, DOWN],
            "attrsIndexes": [0, 2],
        }

    def run(self, **changes):
        given = self.arrays | changes
        arrays = {name: np.array(values, "u4" if name == "attrs" else "u8") for name, values in given.items()}
        arrays |= {"numBatches": len(given["sizes"]), "numAttrs": len(given["attrs"]), "failIndex": self.failed}
        return acl.aclrtMemcpyBatchAsync(**arrays, stream=self.program.stream)

    def contents(self):
        self.program.wait()
        ok(acl.aclrtMemcpy(on_device := np.zeros(12, "u1"), 12, self.device, 12, D2H))
        return on_device.tolist(), self.host.tolist()


@pytest.fixture
def batch(program):
    return Batch(program)


def test_each_attribute_holds_up_to_the_next(batch):
    ok(batch.run())
    assert batch.contents() == ([2, 3, 4, 5, 0, 1, *range(106, 112)], [*range(8), 108, 109, 110, 11])
    assert batch.failed == NO_INDEX


@pytest.mark.parametrize(
    ("changes", "status", "phrase", "index"),
    [
        ({"destMaxs": [4, 4, 2]}, 100000, "sizes[2] is 3", NO_INDEX),
        ({"sizes": []}, 100000, "numBatches is 0", NO_INDEX),
        ({"attrs": [UP, [*DOWN[:-1], 1]]}, 100000, "attrs[1].rsv", NO_INDEX),
        ({"attrs": [UP] * 4, "attrsIndexes": [0, 1, 2, 3]}, 107000, "numAttrs is 4", NO_INDEX),
        ({"attrsIndexes": [1, 2]}, 107000, "attrsIndexes is [1, 2]", NO_INDEX),
        ({"attrsIndexes": [0, 0]}, 107000, "attrsIndexes is [0, 0]", NO_INDEX),
        ({"attrsIndexes": [0, 3]}, 107000, "attrsIndexes is [0, 3]", NO_INDEX),
        ({"attrs": [UP, UP]}, 107000, "dsts[2] is on the host", 2),
        ({"attrs": [UP, [*HOST, 5, DEVICE[1], 0, 0, 0, 0]]}, 107000, "srcs[2] is on device 0", 2),
        ({"sizes": [4, 2, 4096], "destMaxs": [4096] * 3}, 107000, "dsts[2] covers", 2),
    ],
)
def test_a_refused_batch_copies_nothing(batch, changes, status, phrase, index):
    before = batch.contents()
    refused(batch.run(**changes), status, phrase)
    assert (batch.contents(), batch.failed) == (before, index)


def test_a_copy_within_a_device_is_refused(batch):
    targets = [*batch.arrays["dsts"][:2], batch.device]
    refused(batch.run(dsts=targets, attrs=[UP, [*DEVICE, *DEVICE, 0, 0, 0, 0]]), 107000, "dsts[2] and srcs[2]")


def test_empty_copies(batch):
    ok(batch.run(sizes=[0, 0, 0], dsts=[0, 0, 0], attrsIndexes=[9, 9]))
    refused(batch.run(sizes=[4, 0, 3]), 107000, "sizes[1] is 0")


def test_older_chips_lack_them():
    code = """if True:
        import numpy as np
        from aclnn_gpu import acl
        acl.aclrtSetDevice(0)
        print(acl.aclrtMemcpyBatchAsync(*[np.uint64([8])] * 4, 1, bytes(32), np.uint64([0]), 1, None, None))
    """
    assert run_python(code, ACLNN_GPU_SOC="Ascend310P3").stdout == "207000\n"
