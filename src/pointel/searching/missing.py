"""Tell a file that was deleted or moved from one that is only out of reach.

An unmounted share or an unplugged disk shows as a folder that is absent, empty or unreadable, so
none of those is evidence that its files are gone.
"""

import os
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from pointel.data.layouts import walk
from pointel.searching.store import Item


def out_of_reach(
    missing: Sequence[Item],
    present: Collection[str],
    added: Sequence[Item],
    folders: Collection[Path],
) -> set[Item]:
    """The items to keep in an index although their files were not found.

    Args:
        missing: The indexed items whose files were not found.
        present: The paths of the files that were found.
        added: The items that this update adds, among which a moved file would be.
        folders: The resolved folders that were given to this update, and so searched whole.
    """
    if not missing:
        return set()
    parents = map(Path, {os.path.dirname(path) for path in present})  # noqa: PTH120 (speed)
    occupied = {folder for parent in parents for folder in (parent, *parent.parents)}
    # Renaming a folder keeps the stamps of its files, and copying it does not. A stamp's low byte
    # also depends on the release.
    renamed = {(item.stamp >> 8, item.digest) for item in added}
    new_digests = {item.digest for item in added if item.path}

    @cache
    def is_searched(folder: Path) -> bool:
        return any(folder.is_relative_to(given) for given in folders)

    @cache
    def is_plainly_there(folder: Path) -> bool:
        """Whether it holds shapes, or was itself removed from a searched folder that does."""
        if not _is_absent(folder):
            return folder in occupied or walk.holds_shapes(folder)
        return is_searched(folder.parent) and is_plainly_there(folder.parent)

    def is_gone(item: Item) -> bool:
        file = Path(item.path or "")
        if (item.stamp >> 8, item.digest) in renamed:
            return True
        was_moved = item.digest in new_digests and is_searched(file.parent)
        return _is_absent(file) and (was_moved or is_plainly_there(file.parent))

    return {item for item in missing if not is_gone(item)}


def _is_absent(path: Path) -> bool:
    """A broken link, or a path that cannot be looked up, may yet lead to something."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
