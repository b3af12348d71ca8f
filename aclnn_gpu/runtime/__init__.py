"""Devices, memory, streams, events and graphs. pyproject.toml lists the layers of these modules."""
