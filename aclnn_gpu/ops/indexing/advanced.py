"""Indexing as NumPy does, by a list of tensors in which an empty one stands for a whole dimension."""

from collections.abc import Sequence

from ...core.dtypes import BOOL, I32, I64
from ...core.layout import broadcast_shape, broadcasts_into
from ...core.status import declined, invalid
from ...formula import Value
from ...steps import Step, View, fill, mapping
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_result
from ..declaration import operator
from ..results import unchecked_on_a_card
from .places import Places, size
from .selection import gather_chosen
from .writing import add, store

_INDEX_DTYPES = (*(I32, I64), BOOL)
_ABSENT = -(2**62)  # in place of a mask's coordinates, once those run out


@operator("Index", "const aclTensor *self, const aclTensorList *indices, aclTensor *out")
def index(self: TensorArgument, indices: list[TensorArgument], out: TensorArgument) -> list[Step]:
    """self[indices].

    A tensor of shape [0] in `indices` stands for a whole dimension, as `:` does in Python. It could also be an empty
    index, so the shape of an empty `out` is not checked. A mask with one true element does not broadcast against longer
    indices. Negative indices count from the end.
    """
    require_dtypes(_INDEX_DTYPES, *(index for index in indices if index.size))
    if not out.size:  # in which case an empty index may be meant as one
        return []
    with unchecked_on_a_card():
        places, steps = _places(self, indices, out)
        return steps + places.read(require_result(out, self, places.shape), self.view)


@operator(
    "IndexPutImpl",
    "aclTensor *selfRef, const aclTensorList *indices, const aclTensor *values, const bool accumulate, "
    "const bool unsafe",
)
def index_put(
    self: TensorArgument, indices: list[TensorArgument], values: TensorArgument, adds: bool, _: bool
) -> list[Step]:
    """self[indices] = values, or += with every repeat counted.

    A tensor of shape [0] in `indices` stands for a whole dimension, as `:` does in Python. A mask with one true element
    does not broadcast against longer indices. Negative indices count from the end.

    torch_npu passes a program's empty index just as it passes `:`, and CANN takes both for the whole dimension. We tell
    them apart where we can. torch_npu's stand-in for `:` has the dtype of `selfRef` and no storage. So nothing is
    stored if an empty index has another dtype, or has storage, as one that comes from a mask or from `nonzero` does.
    Otherwise, an empty last index beside indices of length 1 is refused.

    One case cannot be told apart. If x is int64, `x[torch.tensor([], dtype=torch.int64), [1]] = 7` arrives as the very
    same call as `x[:, [1]] = 7`, and fills the column. The same goes for an int32 tensor with int32 indices.
    """
    _require_indices(self, indices)
    if not (self.size and values.size and indices) or _picks_nothing(self, indices):
        return []
    places, steps = _places(self, indices, values, may_be_fewer=True)
    extra = max(len(values.shape) - len(places.shape), 0)
    if values.shape[:extra] != (1,) * extra or not broadcasts_into(values.shape[extra:], places.shape):
        raise invalid(
            f"values has shape {list(values.shape)}; it must broadcast to what is indexed, {list(places.shape)}"
        )
    source = values.view.permuted(range(extra, len(values.shape)))
    return steps + (add(places, self.view, source, self.view) if adds else store(places, self.view, source))


def _require_indices(self: TensorArgument, indices: Sequence[TensorArgument]) -> None:
    """What CANN asks of IndexPutImpl's indices, even if there is nothing to store."""
    if len(indices) > len(self.shape):
        raise invalid(f"indices holds {len(indices)} tensors; it may hold one for each dimension of {list(self.shape)}")
    given, dim = [index for index in indices if index.size], 0
    require_dtypes(_INDEX_DTYPES, *given)
    if any(index.dtype is BOOL for index in given):
        for index in indices:
            if index.size:
                _require_mask_shape(index, self, dim)
            dim += len(index.shape) if index.size else 1


def _require_mask_shape(index: TensorArgument, self: TensorArgument, dim: int) -> None:
    if index.shape != (self.shape or (1,))[dim : dim + len(index.shape)]:
        raise invalid(
            f"{index.name} has shape {list(index.shape)}; a mask, and an index that is stored at beside one, "
            f"must have the sizes of {self.name}, {list(self.shape)}, from dimension {dim} on"
        )


def _stands_for_all(index: TensorArgument) -> bool:
    return index.shape == (0,)


def _picks_nothing(self: TensorArgument, indices: Sequence[TensorArgument]) -> bool:
    """Whether an empty index is meant as one, though CANN takes each for a whole dimension.

    torch_npu passes a program's own as they are. Those with which it fills gaps have self's dtype and no storage.
    """
    blanks, others = ([x for x in indices if _stands_for_all(x) is wanted] for wanted in (True, False))
    if not (blanks and others):
        return bool(blanks)
    if any(x.shape[-1:] not in ((), (1,)) for x in others):  # which would not broadcast with it
        return False
    if any(x.dtype in (I32, I64) and (x.dtype is not self.dtype or x.is_empty_view) for x in blanks):
        return True
    if (last := indices[-1]) in blanks and all(x.dtype is last.dtype for x in indices):  # Python leaves no gap there
        raise declined(
            f"{last.name} is empty and has the dtype of {self.name}, so it may mean no places or a whole dimension; "
            "for the first the call must be skipped, and for the second it must be left out of indices"
        )
    return False


def _places(
    self: TensorArgument, indices: list[TensorArgument], other: TensorArgument, may_be_fewer: bool = False
) -> tuple[Places, list[Step]]:
    """The places that `indices` choose.

    A mask becomes coordinates. Only the shape of `other`, which has an element for each place, tells how many.
    """
    numbers, masks = _by_dimension(self, indices)
    coordinates = {dim + k: View.scratch(I64, (1,)) for dim, mask in masks.items() for k in range(len(mask.shape))}
    if broadcast_shape(*(view.shape for view in numbers.values()), ()) is None:
        shapes = ", ".join(str(list(view.shape)) for view in numbers.values())
        raise invalid(f"indices has shapes {shapes}; they must broadcast together")
    places = Places.of_slices(self.shape, dict(sorted((numbers | coordinates).items())), "indices", wraps=True)
    if not masks:
        return places, []

    from_end = places.walked[::-1].index(None) + 1
    count = max(places.shape[-from_end], other.shape[-from_end] if len(other.shape) >= from_end else 1)
    if is_unknown := may_be_fewer and count == 1:
        count = min(mask.size for mask in masks.values())
    elif places.shape[-from_end] not in (1, count):
        raise invalid(f"{other.name} has shape {list(other.shape)}; it must agree with indices, {list(places.shape)}")
    coordinates = {dim: View.scratch(I64, (count,)) for dim in coordinates}
    steps: list[Step] = [fill(view, size(_ABSENT)) for view in coordinates.values()]
    for first, mask in masks.items():
        dims = range(len(mask.shape))
        positions = [View.positions(mask.shape, dim) for dim in dims]
        steps += gather_chosen(mask.view, positions, [coordinates[first + dim] for dim in dims])[0]
    places = Places.of_slices(self.shape, dict(sorted((numbers | coordinates).items())), "indices", wraps=True)
    if is_unknown:
        leader = places.indices[min(masks)]
        places = places._replace(chosen=(exists := View.scratch(BOOL, leader.shape)))
        steps.append(mapping(_exists, exists, leader))
    return places, steps


def _exists(coordinate: Value) -> Value:
    return coordinate != _ABSENT


def _by_dimension(
    self: TensorArgument, indices: list[TensorArgument]
) -> tuple[dict[int, View], dict[int, TensorArgument]]:
    """The integer indices and the masks, each under the first dimension that it indexes."""
    numbers, masks, dim, shape = {}, {}, 0, self.shape or (1,)
    for index in indices:
        span = 1
        if not _stands_for_all(index):
            if index.dtype is BOOL:
                masks[dim], span = index, len(index.shape)
                if not span:
                    raise declined(f"{index.name} has shape []; we take only masks with at least one dimension")
                _require_mask_shape(index, self, dim)
            else:
                with unchecked_on_a_card():  # which looks only at the dtypes of those that are not empty
                    require_dtypes(_INDEX_DTYPES, index)
                numbers[dim] = index.view
        dim += span
    if dim > len(shape) or not (numbers or masks):
        raise invalid(
            f"indices covers {dim} dimensions; for {self.name} of shape {list(self.shape)} it must cover "
            f"from 1 to {len(shape)}, and hold a tensor that is not empty"
        )
    return numbers, masks
