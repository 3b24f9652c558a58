"""A real ext4 file system in an image file, which a test can fill, or cut the power to."""

import contextlib
import errno
import filecmp
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"


class Disk:
    """Entering it mounts the image at `folder`. End whatever uses that folder before leaving."""

    def __init__(self, image: Path):
        self.image = image
        self.folder = image.with_suffix("")

    @classmethod
    def new(cls, image: Path, megabytes: int):
        with image.open("wb") as file:
            file.truncate(megabytes << 20)
        # No blocks are kept back for root, and the kernel is left nothing to write in the background.
        _run("mkfs.ext4", "-q", "-m", "0", "-E", "lazy_itable_init=0,lazy_journal_init=0", image)
        return cls(image)

    def __enter__(self):
        self.folder.mkdir()
        _run("mount", "-o", "loop", self.image, self.folder)
        return self

    def __exit__(self, *_):
        _run("umount", "--lazy", self.folder)  # A process that was just killed may still hold a file.

    def sync(self):
        _run("sync", "--file-system", self.folder)

    def after_power_cut(self, image: Path):
        """A copy of what has reached the device, without what is only in the kernel's cache. Freeze writers first."""
        while True:
            _run("cp", "--sparse=always", self.image, image)
            # If the kernel wrote during the copy, the copy is of no single moment.
            filecmp.clear_cache()
            if filecmp.cmp(self.image, image, shallow=False):
                return Disk(image)

    @contextlib.contextmanager
    def full(self):
        """Yields a function that takes any room that has come free since."""
        with tempfile.TemporaryFile(dir=self.folder, buffering=0) as filler:

            def top_up():
                size = 1 << 30
                while size >= 1024:
                    try:
                        os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), size)
                    except OSError as error:
                        if error.errno != errno.ENOSPC:
                            raise
                        size //= 4

            top_up()
            yield top_up


def why_no_disk():
    """None if this machine can mount an image."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            with Disk.new(Path(folder, "trial.img"), 8):
                return None
        except OSError as error:
            return f"An ext4 image cannot be mounted here, which takes Linux, root and a loop device. {error}"


def _run(program, *arguments):
    if (found := shutil.which(program, path=_PATH)) is None:
        raise OSError(f"There is no {program}.")
    done = subprocess.run([found, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise OSError(" ".join(done.stderr.split()))
