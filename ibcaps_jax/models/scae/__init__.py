"""Stacked capsule autoencoders (Kosiorek et al., 2019). See docs/part-whole.md."""
