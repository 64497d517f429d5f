"""GLOM (Hinton, 2021). See docs/part-whole.md."""
