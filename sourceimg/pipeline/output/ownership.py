"""Decide which results of an output directory belong to a study file, and retire outdated ones."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..._utils.files.atomic import remove_partial_files
from ..._utils.files.checksums import read_json_object
from ..config.labels import make_label
from ..config.study import Study
from ..steps.report import REPORT_FILE
from .derivatives import PROVENANCE_SUFFIX, get_group_prefix, join_entities
from .directory import OutputDirectory
from .manifest import (
    MANIFEST_DIRECTORY,
    FileState,
    Manifest,
    Owner,
    get_manifest_path,
    read_manifest,
    write_manifest,
)
from .summary import DESCRIPTION_FILE, SUMMARY_FILE

# The manifest of the files at the root of the output directory.
_ROOT_MANIFEST = "study"
_ROOT_FILES = DESCRIPTION_FILE, SUMMARY_FILE, REPORT_FILE


@dataclass(frozen=True)
class Claim:
    """The part of an output directory that a study may write.

    Attributes
    ----------
    manifests : dict
        The study's manifests by name: those that it needs now, and those of its earlier runs.
    departed : list of str
        The names of those that it no longer needs.
    root_manifest, root_prefix : str
        The manifest and the name prefix of its report and summary. The prefix is empty unless
        another study has the plain names.
    group_manifest : str
    """

    manifests: dict[str, Manifest]
    departed: list[str]
    root_manifest: str
    root_prefix: str
    group_manifest: str

    def apply(self, output: OutputDirectory) -> None:
        """Record the ownership, and archive the results of subjects and groups that left."""
        for name, manifest in self.manifests.items():
            write_manifest(output.root, name, manifest)
            for directory in {(output.root / filename).parent for filename in manifest.files}:
                remove_partial_files(directory)
        # The group's results include the departed subjects, so they are archived first.
        has_departed_subject = any(
            name.startswith("sub-") and _has_result(self.manifests[name], output.root)
            for name in self.departed
        )
        if has_departed_subject and self.group_manifest in self.manifests.keys() - self.departed:
            output.publish_files(self.group_manifest, {}, archive_unlisted=True)
            output.warnings.clear()  # repeated when the group is published
        for name in self.departed:
            output.publish_files(name, {}, archive_unlisted=True)
            if not (read_manifest(output.root, name) or Manifest()).files:
                get_manifest_path(output.root, name).unlink()

    def list_stale(self, output: OutputDirectory) -> list[str]:
        """Return the manifests with results that the run neither confirmed nor replaced."""
        unpublished = sorted(self.manifests.keys() - output.published)
        return [name for name in unpublished if _has_result(self.manifests[name], output.root)]


def find_claim(output: OutputDirectory, study: Study, path: Path) -> Claim:
    """Return the claim of the study file ``path``, without writing anything.

    Raises `FileExistsError` if it needs the results of another study file, or a user's files.
    """
    owner, group_manifest = Owner.from_paths(path, output.root), get_group_prefix(study.subjects)
    manifests = _read_study_manifests(output.root)
    own, foreign = set(), {}
    for name, manifest in manifests.items():
        if manifest.owner and manifest.owner.is_same_study(owner):
            own.add(name)
        elif (
            manifest.owner
            and manifest.owner.has_claim_on(owner.output_directory)
            and any((output.root / filename).exists() for filename in manifest.files)
        ):
            foreign[name] = manifest.owner.study

    prefix = f"study-{make_label(path.stem)}_" if _ROOT_MANIFEST in foreign else ""
    root_manifest = prefix.removesuffix("_") or _ROOT_MANIFEST
    results = [join_entities(subject.entities) for subject in study.subjects]
    results += [group_manifest] if len(study.subjects) > 1 else []
    required = [*results, root_manifest]
    for name in required:
        if name in foreign:
            raise FileExistsError(
                f"{output.root} holds the results {name} of another study file, {foreign[name]}, "
                "which would be overwritten; choose another output directory, or another task."
            )
    names = [prefix + name for name in _ROOT_FILES if not (prefix and name == DESCRIPTION_FILE)]
    output.check_listed(manifests.get(root_manifest, Manifest()), names)

    # The study inherits the results of its task whose owner is unknown, or is a study file that
    # no longer exists and had some of the same results, as after a rename.
    unowned = {name: manifests[name].owner for name in manifests.keys() - own - foreign.keys()}
    predecessors = {None, *map(unowned.get, results)}
    tasks = set(map(_strip_subject, results))
    inherited = {
        name
        for name, old_owner in unowned.items()
        if name in required or (old_owner in predecessors and _strip_subject(name) in tasks)
    }
    claimed = dict.fromkeys(required, Manifest()) | {name: manifests[name] for name in own}
    claimed |= {name: replace(manifests[name], is_inherited=True) for name in inherited}
    claimed = {name: replace(manifest, owner=owner) for name, manifest in claimed.items()}
    departed = sorted(claimed.keys() - required)
    return Claim(claimed, departed, root_manifest, prefix, group_manifest)


def _strip_subject(manifest_name: str) -> str:
    return manifest_name.partition("_")[2] if manifest_name.startswith("sub-") else manifest_name


def _has_result(manifest: Manifest, root: Path) -> bool:
    """Return whether an unedited provenance file, the mark of a complete result, exists."""
    return any(
        name.endswith(PROVENANCE_SUFFIX)
        and (root / name).exists()
        and not state.is_edited(root / name)
        for name, state in manifest.files.items()
    )


def _read_study_manifests(root: Path) -> dict[str, Manifest]:
    """Read all manifests. Those lost by damage or in a copy are recovered from the results."""
    names = [path.name.removesuffix(".json") for path in root.glob(f"{MANIFEST_DIRECTORY}/*.json")]
    manifests = {name: manifest for name in names if (manifest := read_manifest(root, name))}
    for pattern in ("sub-*/**", "group"):
        for path in root.glob(f"{pattern}/*{PROVENANCE_SUFFIX}"):
            name = path.name.removesuffix(PROVENANCE_SUFFIX)
            if name not in manifests and (manifest := _recover_manifest(root, path)):
                manifests[name] = manifest
    if _ROOT_MANIFEST not in manifests and _is_own_dataset(root):
        manifests[_ROOT_MANIFEST] = Manifest(dict.fromkeys(_ROOT_FILES, FileState()))
    return manifests


def _recover_manifest(root: Path, provenance_path: Path) -> Manifest | None:
    record, directory = read_json_object(provenance_path), provenance_path.parent.relative_to(root)
    if not {"format", "software", "files"} <= record.keys():
        return None
    checksums = record.get("sha256", {})  # version 1 may have none
    names = [*(Path(name).name for name in record["files"]), provenance_path.name]
    return Manifest(
        {(directory / name).as_posix(): FileState(checksums.get(name)) for name in names}
    )


def _is_own_dataset(root: Path) -> bool:
    match read_json_object(root / DESCRIPTION_FILE):
        case {"GeneratedBy": [{"Name": "sourceimg"}, *_]}:
            return True
    return False
