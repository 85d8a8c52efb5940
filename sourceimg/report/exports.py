"""Export one condition for `sourceimg view`, web browsers and MRI viewers."""

from dataclasses import replace
from pathlib import Path

from ..viz import nifti
from ..viz.scene.head import HeadGeometry
from ..viz.view_file import write_view_file
from .data import ConditionReportData


def write_views(
    condition: ConditionReportData, head: HeadGeometry, stem: Path, title: str
) -> list[Path]:
    """Write the view file, the HTML scene and, for a volume source space, each map as NIfTI.

    File names start with ``stem``. ``title`` names the subject and the condition.
    """
    factory = replace(condition.make_scene_factory(head), title=title)
    paths = [Path(f"{stem}_view.h5"), Path(f"{stem}_scene.html")]
    write_view_file(factory, paths[0])
    factory.make_scene().save(paths[1], overwrite=True)
    for method in () if nifti.get_unsupported_reason(head) else factory.maps:
        paths.append(Path(f"{stem}+{method.replace('-', '')}_map.nii.gz"))
        nifti.write_nifti(factory.get_map(method), head, paths[-1], overwrite=True)
    return paths
