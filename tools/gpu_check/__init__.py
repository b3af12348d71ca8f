"""Everything that needs a card. docs/performance.md says how to run it."""
