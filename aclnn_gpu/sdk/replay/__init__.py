"""The Python side of c/handles.c, c/first_phase.c and c/second_phase.c, which replay calls with no Python code."""
