"""C declarations: the one description of a function, from which its doors are derived."""

import functools
import keyword
import re
from typing import NamedTuple


class Parameter(NamedTuple):
    ctype: str  # such as "const aclTensor *" or "int64_t"
    name: str

    def __str__(self) -> str:
        return f"{self.ctype}{'' if self.is_pointer else ' '}{self.name}"

    @property
    def python_name(self) -> str:
        return self.name + "_" * keyword.iskeyword(self.name)

    @property
    def base_type(self) -> str:
        """The type's name, without qualifiers and stars."""
        return self.ctype.removeprefix("const ").split()[0]

    @property
    def is_pointer(self) -> bool:
        return self.ctype.endswith("*")


class Signature(NamedTuple):
    returns: str
    name: str
    parameters: tuple[Parameter, ...]

    @property
    def has_status(self) -> bool:
        return self.returns in ("aclError", "aclnnStatus", "HcclResult")

    @classmethod
    def parse(cls, declaration: str) -> "Signature":
        head, _, parameters = declaration.removesuffix(")").partition("(")
        return cls(*_declarator(head), parse_parameters(parameters))

    def __str__(self) -> str:
        return f"{Parameter(self.returns, self.name)}({', '.join(map(str, self.parameters)) or 'void'})"


def parse_parameters(text: str) -> tuple[Parameter, ...]:
    return () if text == "void" else tuple(_declarator(item) for item in text.split(","))


@functools.cache  # thousands are declared at start-up, and most are repeats
def _declarator(text: str) -> Parameter:
    match = re.fullmatch(r"\s*(.+?)\s*\b(\w+)\s*", text, re.DOTALL)
    assert match, f"not a C declarator: {text!r}"
    return Parameter(match[1], match[2])
