"""Renderers and exporters of `SceneData`. They import nothing from `viz.scene`."""
