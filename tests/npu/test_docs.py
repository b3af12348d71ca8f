"""The manual's commands that need torch_npu."""

import pytest
from manual import follow, pages_with_commands


@pytest.mark.backend("cpu")
@pytest.mark.parametrize("page", pages_with_commands("npu"), ids=lambda page: page.name)
def test_the_commands_on_a_page(page, tmp_path):
    follow(page, "npu", tmp_path)
