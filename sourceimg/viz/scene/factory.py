"""Build any kind of scene from one result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._utils.checks import check_type
from ..._utils.spelling import find_closest_match
from ...inverse.hbm.posterior import Posterior
from ...inverse.registry import METHODS, POSTERIOR_MAPS
from ...inverse.solution_space import AnySourceEstimate
from ...inverse.source import Source
from ...inverse.source_table import describe_area, make_source_columns
from ..colors import DISTRIBUTED, MapStyle
from .alignment import make_alignment_scene
from .base import Scene, show_if_possible
from .head import HeadGeometry
from .maps import SourceMap, make_glass_scene, share_limits
from .overlays import (
    make_cortex_scene,
    make_mri_slices,
    make_panels_scene,
    make_slices_scene,
    set_slice_views,
)
from .sources import add_true_positions, make_sources_scene

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = (
    *("sources", "currents", "glass", "white", "inflated", "slices", "panels", "extent"),
    *("methods", "alignment"),
)
_PROBABILITY, _MAX_PIXELS = "probability", 4e7
MapLoader = Callable[[], np.ndarray]


@dataclass(frozen=True, repr=False, eq=False)
class SceneFactory:
    """The maps and sources of one result, with its head geometry."""

    head: HeadGeometry
    times: np.ndarray
    maps: Mapping[str, MapLoader]  # by method; each lazily computes the values at all locations
    currents: Mapping[str, MapLoader]  # the same for the methods with vector estimates
    sources: Sequence[Source] | None = None  # None if there is no posterior
    truth: np.ndarray | None = None  # (n, 3)
    title: str = ""  # names the subject and the condition

    @classmethod
    def from_estimates(
        cls, estimates: Mapping[str, AnySourceEstimate], head: HeadGeometry
    ) -> SceneFactory:
        """Create a factory from source estimates with identical times."""
        check_type("estimates", estimates, Mapping, "a dict of source estimates by name")
        if not estimates:
            raise ValueError("estimates is empty; pass at least one source estimate.")
        maps = {str(name): head.expand_data(stc).view for name, stc in estimates.items()}
        times = next(iter(estimates.values())).times
        for name, stc in estimates.items():
            if stc.times.shape != times.shape or not np.allclose(stc.times, times, 0, 1e-6):
                raise ValueError(f"The times of {name!r} differ from those of the first estimate.")
        currents = {name: load for name, load in maps.items() if load().ndim == 3}
        return cls(head, times, maps, currents)

    @classmethod
    def from_posterior(cls, posterior: Posterior, head: HeadGeometry) -> SceneFactory:
        """Create a factory for a posterior's estimates, standard deviation and probability."""

        def make_loader(compute: Callable[..., AnySourceEstimate], *arguments: Any) -> MapLoader:
            return lambda: head.expand_data(compute(*arguments))

        maps, currents = {}, {}
        for name, method in METHODS.items():
            if method.posterior_estimate:
                maps[name] = make_loader(method.get_posterior_estimate, posterior)
                currents[name] = make_loader(method.get_posterior_estimate, posterior, "vector")
        maps |= {name: make_loader(getattr(posterior, name)) for name in POSTERIOR_MAPS}
        if np.any(posterior.distributed_fraction > 0):
            maps[DISTRIBUTED] = make_loader(posterior.distributed)
        title = ": ".join(filter(None, [head.anatomy.subject, posterior.evoked.comment]))
        return cls(head, posterior.times, maps, currents, posterior.sources, title=title)

    def get_map(
        self, method: str | None, style: MapStyle | None = None, vectors: bool = False
    ) -> SourceMap:
        """Return the map of ``method``, by default the first."""
        loaders = self.currents if vectors else self.maps
        if not loaders:
            raise ValueError(
                "kind='currents' requires an estimate with pick_ori='vector'; use kind='glass'."
            )
        names = {name.lower(): name for name in loaders}
        name = names.get(method.lower()) if method else next(iter(loaders))
        if name is None:
            raise ValueError(f"method must be one of {', '.join(loaders)}, got {method!r}.")
        return SourceMap(name, loaders[name](), self.times, style or MapStyle())

    def make_scene(
        self,
        kind: str | None = None,
        method: str | None = None,
        time: float | None = None,
        threshold: float | None = None,
        *,
        cmap: Any = None,
        vlim: Any = None,
        unit: str | None = None,
        **layout: Any,
    ) -> Scene:
        """Build a scene of ``kind``: by default the sources, or else the map of ``method``.

        ``layout`` are the options of `apply_layout`.
        """
        kind = kind.lower() if kind else "glass" if method or self.sources is None else "sources"
        if kind not in KINDS:
            raise ValueError(
                f"kind must be one of {', '.join(KINDS)}, got {kind!r}; did you mean "
                f"{find_closest_match(kind, KINDS)!r}?"
            )
        is_shared = isinstance(vlim, str) and vlim == "shared"
        style = MapStyle(threshold, cmap, None if is_shared else vlim, unit)
        if kind == "alignment":
            scene = make_alignment_scene(self.head)
        elif kind == "extent":
            scene = self._make_extent_scene(style, time)
        elif kind == "sources" or (kind == "slices" and self.sources and not method):
            scene = self._make_sources_scene(kind == "slices", time)
        else:
            names = list(self.maps) if kind == "methods" else [method]
            maps = [self.get_map(name, style, kind == "currents") for name in names]
            scene = self._make_map_scene(kind, share_limits(maps) if is_shared else maps, time)
        if kind not in ("alignment", "inflated", "panels", "extent"):
            scene = add_true_positions(scene, self.truth)
        return apply_layout(replace(scene, title=self.title), **layout)

    def plot(
        self, *arguments: Any, show: bool, axes: "Axes | None" = None, **options: Any
    ) -> Scene:
        """Return the scene of `make_scene`, after drawing it into ``axes`` or showing it."""
        scene = self.make_scene(*arguments, **options)
        if axes is not None:
            scene.plot(axes)
        return show_if_possible(scene, show and axes is None)

    def _make_map_scene(self, kind: str, maps: Sequence[SourceMap], time: float | None) -> Scene:
        if kind in ("white", "inflated"):
            return make_cortex_scene(maps[0], self.head, kind == "inflated", time)
        if kind == "slices":
            return make_slices_scene(maps[0], self.head, time)
        if kind == "panels":
            return make_panels_scene(maps[0], self.head, time)
        return make_glass_scene(maps, self.head, time)

    def _make_sources_scene(self, on_slices: bool, time: float | None) -> Scene:
        if self.sources is None:
            raise ValueError("kind='sources' requires a posterior; use kind='glass'.")
        slices = make_mri_slices(self.head, self.sources[0].pos) if on_slices else None
        scene = make_sources_scene(self.sources, self.times, self.head, time, slices)
        return set_slice_views(scene, self.head, self.sources[0].pos) if on_slices else scene

    def _make_extent_scene(self, style: MapStyle, time: float | None) -> Scene:
        areas = [
            f"Source {number}: {describe_area(make_source_columns(source, None, True))}."
            for number, source in enumerate(self.sources or (), 1)
            if source.area_draws is not None
        ]
        if not areas:
            raise ValueError(
                "kind='extent' requires a posterior whose sources have an area; fit on a surface "
                "source space."
            )
        vlim = (style.threshold or 0.1, 1) if style.vlim is None else style.vlim
        source_map = self.get_map(_PROBABILITY, replace(style, vlim=vlim))
        note = f"The probability that each location belongs to a source. {' '.join(areas)}"
        return replace(make_cortex_scene(source_map, self.head, None, time), note=note)


def apply_layout(
    scene: Scene,
    views: str | Sequence[str] | None = None,
    size: tuple[float, float] | None = None,
    dpi: float | None = None,
) -> Scene:
    """Return the scene with the figure options that are not ``None``."""
    dpi, inches = scene.dpi if dpi is None else dpi, (7, 4) if size is None else size
    if np.shape(inches) != (2,) or not all(value > 0 for value in (*inches, dpi)):
        raise ValueError(
            f"size must be (width, height) in inches and dpi positive, got {size} and {dpi}."
        )
    if inches[0] * inches[1] * dpi**2 > _MAX_PIXELS:
        raise ValueError(f"size={size} inches at dpi={dpi} exceeds {_MAX_PIXELS:,.0f} pixels.")
    if views is not None:
        views = [views] if isinstance(views, str) else views
        scene = replace(scene.seen_from(*views), panels=scene.panels)  # slices keep their views
    return replace(scene, size=size, dpi=dpi)
