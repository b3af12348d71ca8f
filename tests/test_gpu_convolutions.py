"""The launches and the compiled code of convolutions on an H100. None of this needs a GPU."""

import pytest

from bench import compiled
from bench.layers import convolution

pytestmark = [pytest.mark.slow, pytest.mark.backend("cpu")]  # they depend on no back end, so once is enough

IMAGES = (64, 64, 56, 56)


def products_of(launches):
    return [launch for launch in launches if launch.kernel.function.startswith("convolution")]


@pytest.mark.parametrize(
    ("code", "is_gradient", "most"), [("bf16", False, 3), ("bf16", True, 6), ("f4", False, 2), ("f4", True, 4)]
)
@pytest.mark.parametrize("images", [IMAGES, (64, 256, 28, 28)], ids=str)
def test_a_layer_takes_few_launches_and_fills_the_card(images, code, is_gradient, most):
    launches = compiled.launches_of(convolution(images, code, None, is_gradient))
    assert len(launches) <= most
    assert min(launch.size for launch in products_of(launches)) >= 100


def test_16_bit_convolutions_use_pipelined_wgmma_and_whole_vectors_and_do_not_spill():
    for launch in products_of(compiled.launches_of(convolution(IMAGES, "bf16", None, is_gradient=True))):
        found = compiled.inspect(launch.kernel)
        counts = {
            prefix: sum(count for name, count in found.instructions.items() if name.startswith(prefix))
            for prefix in ("HGMMA", "WARPGROUP.DEPBAR", "LDG.", "LDGSTS", "LDGSTS.E.BYPASS.128")
        }
        assert found.stack_bytes == 0
        assert counts["HGMMA"] > counts["WARPGROUP.DEPBAR"], "a wait after each would mean that ptxas serialised them"
        assert counts["LDGSTS"] == counts["LDGSTS.E.BYPASS.128"] > counts["LDG."] == 0
