"""Reading and writing at indices that are data."""

from . import advanced, bags, counting, embedding, gathering, scattering, selection, slabs  # noqa: F401
