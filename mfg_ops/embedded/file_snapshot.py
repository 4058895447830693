"""A copy of a changing directory tree, made of hard links."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

PARTIAL_UPLOAD_PREFIX = ".artifact.uploading."  # MLflow renames such a file when its upload is complete.


class FileSnapshot:
    """Mirrors the files and directories at `relative_paths` from `source_directory` into `output_directory`.

    MLflow replaces a file by renaming a new one over it, so a hard link keeps its content through any later change.
    """

    def __init__(self, source_directory: Path, relative_paths: Sequence[str], output_directory: Path) -> None:
        self._source_directory = source_directory
        self._relative_paths = relative_paths
        self._output_directory = output_directory
        self._signatures: dict[Path, tuple[int, int, int]] = {}

    def update(self) -> bool:
        """Mirror the changes since the last call, and return whether there were any."""
        previous = self._signatures
        current = self._read_signatures()
        self._signatures = {path: signature for path, signature in current.items() if previous.get(path) == signature}
        for path in previous.keys() - self._signatures.keys():
            (self._output_directory / path).unlink()
        for path in current.keys() - self._signatures.keys():
            with suppress(FileNotFoundError):  # The file was deleted after the scan.
                _link_or_copy(self._source_directory / path, self._output_directory / path)
                self._signatures[path] = current[path]
        return current != previous

    def _read_signatures(self) -> dict[Path, tuple[int, int, int]]:
        """Return the inode, modification time and size of each file, by relative path."""
        signatures = {}
        for path in self._iter_files():
            with suppress(FileNotFoundError):
                status = path.stat()
                signature = (status.st_ino, status.st_mtime_ns, status.st_size)
                signatures[path.relative_to(self._source_directory)] = signature
        return signatures

    def _iter_files(self) -> Iterator[Path]:
        for relative_path in self._relative_paths:
            root = self._source_directory / relative_path
            if not root.is_dir():
                yield root
                continue
            for directory, _, file_names in root.walk(on_error=_raise_unless_deleted, follow_symlinks=True):
                for file_name in file_names:
                    if not file_name.startswith(PARTIAL_UPLOAD_PREFIX):
                        yield directory / file_name


def _raise_unless_deleted(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target, follow_symlinks=True)
    except OSError:  # The target is on another file system, or on one without hard links.
        shutil.copy(source, target)
