"""Find data files in the cache, or download them, and verify their checksums."""

import os
from dataclasses import dataclass
from pathlib import Path

import pooch

# One line per file: its path in the cache, its SHA-256 and a URL pinned to a commit.
REGISTRY = Path(__file__).with_name("registry.txt")

DataHome = str | os.PathLike[str] | None


def get_data_home(data_home: DataHome = None) -> Path:
    """Return the cache: ``data_home``, else ``$SKTENSOR_NEURAL_DATA``, else the user's cache."""
    chosen = (
        data_home or os.environ.get("SKTENSOR_NEURAL_DATA") or pooch.os_cache("sktensor_neural")
    )
    return Path(chosen).expanduser()


@dataclass(frozen=True)
class Cache:
    """The files of one data set. A cache that holds them all may be read-only."""

    data_home: DataHome
    download_if_missing: bool
    terms: str

    def __call__(self, name: str) -> Path:
        """Return the path of a verified file."""
        files = pooch.create(get_data_home(self.data_home), base_url="", registry={})
        files.load_registry(REGISTRY)
        path = Path(files.abspath, name)
        exists = path.exists()
        if exists and pooch.file_hash(path) == files.registry[name]:
            return path
        problem = f"{path} {'fails its checksum' if exists else 'is missing'}"
        if not self.download_if_missing:
            raise (OSError if exists else FileNotFoundError)(
                f"{problem}, and download_if_missing=False."
            )
        pooch.get_logger().info("Terms of use of %s: %s", name, self.terms)
        try:
            return Path(files.fetch(name))
        except (OSError, ValueError) as error:
            raise OSError(
                f"{problem}, and could not be downloaded from {files.get_url(name)}: {error}"
            ) from error
