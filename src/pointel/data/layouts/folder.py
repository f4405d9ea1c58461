"""Folders of files: class/file, class/split/file or split/class/file, with any folders below."""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from pointel.data.entry import SPLIT_NAMES, Entry, Listing, Split
from pointel.data.layouts import walk
from pointel.errors import PointelError
from pointel.io import Axis

_VIEW_ENDING = re.compile(r"[-_. /][^-_. /]*$")


class Role(NamedTuple):
    """What a folder's path says of the shapes in it."""

    layout: str
    label: str | None
    split: Split | None


def list_tree(root: Path, found: walk.Found, up: Axis | None) -> Listing:
    pictures = _pictures_beside(root, found)
    roles = _roles({name.rpartition("/")[0] for name in found.shapes})
    entries = []
    for name in found.shapes:
        _, label, split = roles[name.rpartition("/")[0]]
        views = tuple(pictures.get(stem(name), ()))
        entries.append(Entry(name, f"{root}/{name}", None, label, split, None, up, views))
    layouts = sorted({role.layout for role in roles.values()})
    passed_over = _empty_folders(found) + found.ignored + found.sets
    return Listing(" and ".join(layouts), entries, passed_over)


def refuse_unclear_splits(root: Path, found: walk.Found) -> None:
    """Guessing here would mix test shapes into training, or learn the splits as classes."""
    folders = sorted({name.rpartition("/")[0] for name in found.shapes})
    roles, below = _roles(set(folders)), _subfolders(set(folders))
    classes = {p.label for p in roles.values() if p.layout == "split/class/file"}
    for folder in folders:
        first, *_ = parts = folder.split("/")
        if roles[folder].split:
            continue
        if SPLIT_NAMES.keys() & [part.lower() for part in parts[2:]]:
            raise PointelError(
                f"{root}: the splits lie too deep, as in {folder}; give the folder that holds "
                "class/split or split/class"
            )
        if below[first] & classes:
            raise PointelError(f"{root}/{first}: looks like a split; name it train, val or test")


def stem(name: str) -> str:
    return name[: name.rfind(".")]


def _subfolders(folders: set[str]) -> dict[str, set[str]]:
    below: dict[str, set[str]] = defaultdict(set)
    for folder in folders - {""}:
        first, *rest = folder.split("/")
        below[first] |= {name for name in rest[:1] if name.lower() not in SPLIT_NAMES}
    return below


def _roles(folders: set[str]) -> dict[str, Role]:
    """What each folder's first two levels stand for."""
    below = _subfolders(folders)
    kinds = {SPLIT_NAMES.get(top.lower()) for top in below}
    in_splits = None not in kinds or ("train" in kinds and len(kinds) > 2)

    def is_split(top: str) -> bool:
        """Among classes, `train` is a vehicle and `valid` a verdict, unless they hold classes."""
        others = {name for other in below if other != top for name in (other, *below[other])}
        return in_splits or SPLIT_NAMES[top.lower()] == "test" or bool(below[top] & others)

    splits = {
        top: SPLIT_NAMES[top.lower()]
        for top in below
        if top.lower() in SPLIT_NAMES and is_split(top)
    }

    def role(folder: str) -> Role:
        first, second = [*unicodedata.normalize("NFC", folder).split("/"), ""][:2]
        if first in splits:
            return Role(
                "split/class/file" if second else "split/file", second or None, splits[first]
            )
        if split := SPLIT_NAMES.get(second.lower()):
            return Role("class/split/file", first, split)
        return Role("class/file" if first else "unlabelled files", first or None, None)

    return {folder: role(folder) for folder in folders}


def _empty_folders(found: walk.Found) -> list[str]:
    """Those, at the depth of a class, that hold no shape or picture."""
    used = {name.rpartition("/")[0] for name in found.shapes + found.pictures}
    filled = {"/".join(folder.split("/")[:depth]) + "/" for folder in used for depth in (1, 2)}
    empty = (name for name in found.folders if name.count("/") <= 2 and name not in filled)
    return [name for name in empty if not name.endswith("points_label/")]


def _pictures_beside(root: Path, found: walk.Found) -> dict[str, list[str]]:
    """For chair.ply: chair.png, chair_01.png, chair-left.jpg, or any picture in chair/."""
    pictures: dict[str, list[str]] = defaultdict(list)
    if not found.pictures:
        return pictures
    stems = {stem(name) for name in found.shapes}
    for name in found.pictures:
        shape, shortened = stem(name), 1
        while shortened and shape not in stems:
            shape, shortened = _VIEW_ENDING.subn("", shape)
        if shape in stems and name.rpartition("/")[2] not in _materials(root / shape):
            pictures[shape].append(f"{root}/{name}")
    return pictures


def _materials(shape: Path) -> str:
    """The text in which a mesh names its textures, which are not pictures of it."""
    text = ""
    for ending in ".mtl", ".obj.mtl", ".gltf":
        with suppress(OSError):
            text += unquote(Path(f"{shape}{ending}").read_text("utf-8", "replace"))
    return text
