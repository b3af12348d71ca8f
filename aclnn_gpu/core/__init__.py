"""Types and rules that need no device."""
