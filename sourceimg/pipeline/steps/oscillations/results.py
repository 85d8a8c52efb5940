"""The cache entries of a subject's or the group's band analyses."""

from dataclasses import dataclass, field

from ...engine.cache import CacheEntry
from ..inverse import PosteriorMetadata, Row
from .power import PowerMetadata


@dataclass
class BandResults:
    """The entries of one case: its maps and label outputs, and its posteriors by band."""

    power: CacheEntry[PowerMetadata] | None = None
    posteriors: dict[str, CacheEntry[PosteriorMetadata]] = field(default_factory=dict)

    @property
    def entries(self) -> list[CacheEntry]:
        """All entries."""
        return [*filter(None, [self.power]), *self.posteriors.values()]

    def list_rows(self) -> list[Row]:
        """Return a row for each source of a posterior, and for the peak of each map."""
        sources = [row for entry in self.posteriors.values() for row in entry.metadata.sources]
        return sources + (self.power.metadata.peaks if self.power else [])
