"""The variance components of a window: noise, head-model error and distributed activity."""
