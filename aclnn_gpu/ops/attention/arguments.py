"""The layouts, masks and lengths that the attention operators share."""

import itertools
from collections.abc import Sequence

from ...core.dtypes import BOOL, I8, U8
from ...core.layout import Shape, broadcasts_into
from ...core.status import AclError, invalid
from ...steps import View
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_rank, require_shape
from .problem import UNBOUNDED, Band

MOST_FEATURES = 768
LONGEST = 2**20

_COMPRESSED_MASK = (2048, 2048)


def pointers(kind: str, names: str, suffix: str = "") -> str:
    """C parameters of one type."""
    return ", ".join(f"const acl{kind} *{name}{suffix}" for name in names.split())


def require_layout(layout: str | None, choices: Sequence[str]) -> str:
    if (name := (layout or "").upper()) not in choices:
        raise invalid(f"inputLayout is {layout!r}; it must be one of {', '.join(choices)}")
    return name


def by_heads(tensor: TensorArgument, layout: str, heads: int | None = None, features: int | None = None) -> View:
    """The tensor as (batch, heads, sequence, features). A layout with H needs `heads` or `features`."""
    require_rank(tensor, len(layout))
    view = tensor.view
    if layout.endswith("H"):
        width, divisor = tensor.shape[-1], heads or features
        if not divisor or divisor < 0 or width % divisor:
            raise misfit(tensor, f"in layout {layout} its last size must be a multiple of {divisor}")
        count = heads or width // divisor
        view, layout = view.split(2, count, width // divisor if heads else divisor), f"{layout[:2]}ND"
    elif "B" not in layout:
        view, layout = view.repeated(0), f"B{layout.replace('T', 'S')}"
    view = view.permuted([layout.index(letter) for letter in "BNSD"])
    if heads is not None and view.shape[1] != heads:
        raise misfit(tensor, f"it must have {heads} heads")
    if not (view.shape[1] > 0 and 0 < view.shape[3] <= MOST_FEATURES and view.shape[2] <= LONGEST):
        raise misfit(tensor, f"it must have heads, each of 1 to {MOST_FEATURES} features, and at most 2^20 tokens")
    return view


def result_by_heads(tensor: TensorArgument, layout: str, shape: Shape) -> View:
    sizes = dict(zip("BNSD", shape, strict=True)) | {"T": shape[2], "H": shape[1] * shape[3]}
    require_shape(tensor, tuple(sizes[letter] for letter in layout))
    return by_heads(tensor, layout, shape[1])


def require_matching(query: View, key: View, value: View) -> None:
    (batch, heads, _, features), (key_batch, groups, _, key_features) = query.shape, key.shape
    if (batch, features) != (key_batch, key_features) or heads % groups or value.shape[:3] != key.shape[:3]:
        raise invalid(
            f"as (batch, heads, tokens, features), query is {list(query.shape)}, key is {list(key.shape)} and value is "
            f"{list(value.shape)}; all must have one batch, key the features of query and a divisor of its heads, "
            "and value the heads and tokens of key"
        )


def spread_over_scores(tensor: TensorArgument, view: View, shape: Shape) -> View:
    """A mask or a bias, broadcast to the scores' `shape`. It may have more queries and keys than there are."""
    if len(view.shape) in (2, 4):
        for dim, size in zip((len(view.shape) - 2, len(view.shape) - 1), shape[2:], strict=True):
            view = view.narrowed(dim, 0, min(size, view.shape[dim]))
        if broadcasts_into(view.shape, shape) and view.shape[-1] == shape[-1]:
            return view.broadcast_to(shape)
    raise misfit(tensor, f"it must have 2 or 4 dimensions, and broadcast to that of the scores, {list(shape)}")


def require_room_for_scores(tensor: TensorArgument, view: View, shape: Shape) -> None:
    """Refuses what `spread_over_scores` would. It is quick, for lengths that are checked at each call."""
    own = view.shape
    fits = len(own) in (2, 4) and (own[-2] == 1 or own[-2] >= shape[2]) and own[-1] >= shape[3]
    if not (fits and (len(own) == 2 or (own[0] in (1, shape[0]) and own[1] in (1, shape[1])))):
        spread_over_scores(tensor, view, shape)


def as_term(view: View, shape: Shape) -> View:
    """A mask or a bias that has room for each sequence's scores, which are at most `shape`. It may be smaller."""
    view = view if len(view.shape) == 4 else view.repeated(0).repeated(0)
    batch, _, queries, keys = view.shape
    sizes = (shape[0] if batch == 1 else batch, shape[1], shape[2] if queries == 1 else min(queries, shape[2]))
    return view.broadcast_to((*sizes, min(keys, shape[3])))


def require_mask(mask: TensorArgument | None, mode: int, modes: Sequence[int]) -> bool:
    """Checks the mask and the mode, and returns whether the mask is read. In other modes it only stands for a band."""
    if mode not in modes:
        raise invalid(f"sparseMode is {mode}; it must be one of {', '.join(map(str, modes))}")
    if not mask:
        return False
    require_dtypes([BOOL, U8, I8], mask)
    if mode not in (0, 1, 5) and mask.shape[-2:] != (wanted := (3072, 2048) if mode == 6 else _COMPRESSED_MASK):
        raise misfit(mask, f"for sparseMode {mode} it must be the compressed mask, {list(wanted)}")
    return mode in (0, 1, 5)


def band_of(mode: int, before: int, after: int, queries: int, keys: int) -> Band:
    before, after, shift = *(max(min(end, 2**31), -(2**31)) for end in (before, after)), keys - queries
    causal = Band(UNBOUNDED, shift)
    bands = {
        0: Band(before, after),
        2: Band(UNBOUNDED, 0),
        3: causal,
        4: Band(before - shift, after + shift),
        6: causal,
    }
    return bands.get(mode, Band())


def spans(name: str, ends: Sequence[int] | None, tokens: int) -> list[range]:
    """Each sequence's tokens, from the running totals of their lengths. Callers may pad those with zeros."""
    totals = [0, *(ends or ())]
    while len(totals) > 1 and not totals[-1] and max(totals):
        totals.pop()
    if len(totals) < 2 or totals != sorted(totals) or totals[-1] > tokens:
        shown = "NULL" if ends is None else list(ends)
        raise invalid(f"{name} is {shown}; it must hold running totals of lengths, up to the {tokens} tokens")
    return list(itertools.starmap(range, itertools.pairwise(totals)))


def misfit(tensor: TensorArgument, rule: str) -> AclError:
    return invalid(f"{tensor.name} has shape {list(tensor.shape)}; {rule}")
