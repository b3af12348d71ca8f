"""Ascend's rules for devices, contexts, streams, events, memory and graphs, written once for all back ends."""
