"""Image files as people have them, turned into upright RGB."""

import glob
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from towers.data.text import zip_name
from towers.errors import InputError
from towers.task import Problem

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".ppm", ".pgm"),
)
LUMA = np.array([0.299, 0.587, 0.114])
"""The shares of red, green and blue in brightness."""
MAX_PIXELS = 175_000_000
MAX_UNPACKED_BYTES = 2**30
"""The most that one entry of a zip or npz file may unpack to."""

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_JPEG_FRAMES, _JPEG_SCAN, _JPEG_EXIF = (0xC0, 0xC1, 0xC2), 0xDA, 0xE1
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, struct.error, zlib.error)


class ImageError(InputError):
    """An image that cannot be used. Readers report it as a `problem` and go on."""

    def __init__(self, source: object, kind: str, detail: str = "") -> None:
        cause = f"{kind} ({detail})" if detail else kind
        super().__init__(f"{source}: {cause}. Replace the file, or take it out of the data.")
        self.kind = kind
        self.detail = detail

    def problem(self, where: object) -> Problem:
        return Problem(str(where), self.kind, self.detail)


@dataclass(frozen=True, slots=True)
class ImageSource:
    """Where an encoded image lies: a file, a slice of one, or an entry of a zip file."""

    path: Path
    member: str = ""
    """The image's name inside `path`. Without a `length`, `path` is a zip file."""
    offset: int = 0
    length: int | None = None

    @property
    def name(self) -> str:
        """The file name, without folders."""
        return zip_name(self.member).rpartition("/")[2] or self.path.name

    def read(self) -> bytes:
        """Return the encoded image."""
        with _explained(self), self._open() as file:
            return file.read()

    def _open(self) -> BinaryIO:
        if self.length is not None:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                return io.BytesIO(file.read(self.length))
        if self.member:
            with zipfile.ZipFile(self.path) as archive:
                if archive.getinfo(self.member).file_size > MAX_UNPACKED_BYTES:
                    raise ImageError(self, "image too large", "it unpacks to more than 1 GiB")
                return io.BytesIO(archive.read(self.member))
        return self.path.open("rb")

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else str(self.path)


@dataclass(frozen=True, slots=True)
class ImageHeader:
    """The upright size of an image, and the EXIF orientation (1 to 8) that makes it so."""

    width: int
    height: int
    orientation: int


def open_image(source: ImageSource) -> Image.Image:
    """Decode to 8-bit RGB, turned as the EXIF tag says. Alpha is dropped; 16 bits lose their low 8.

    The content decides the format, not the name. Raises `ImageError`.
    """
    with _opened(source) as (image, _):
        turn = _UPRIGHT.get(_orientation(image.info.get("exif")))
        image.load()
        rgb = _to_rgb(image)
        # Without this, a caller that saves the image could carry the spent tag along.
        rgb.info = {}
        return rgb if turn is None else rgb.transpose(turn)


def image_size(source: ImageSource) -> tuple[int, int]:
    """Return the width and height that `open_image` would give, from the header alone."""
    with _opened(source) as (image, _):
        header = _header(image)
    return header.width, header.height


def probe_image(source: ImageSource) -> ImageHeader:
    """Read the header, and raise `ImageError` for a file that is missing, empty or cut short.

    Readers call this so that a broken download is found before training and not hours into it.
    Pixels are decoded only if the file does not end as its format should, so damage in the middle
    of a file is left for `open_image` to find.
    """
    with _explained(source), source._open() as file:
        if header := _plain_jpeg_header(file):
            return header
    with _opened(source) as (image, file):
        header = _header(image)
        if not _looks_whole(image, file):
            image.load()
    return header


def list_images(path: Path) -> list[Path]:
    """Return the image that `path` is, those under it, or those that it matches as a glob."""
    if path.is_file():
        return [path]
    if path.is_dir():
        found = walk_files(path)
    else:
        found = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        if not found:
            raise InputError(f"{path} does not exist.")
    images = sorted(file for file in found if file.suffix.lower() in IMAGE_SUFFIXES)
    if not images:
        raise InputError(
            f"{path} holds no images: none of its {len(found)} files ends in "
            f"{', '.join(IMAGE_SUFFIXES)}."
        )
    return images


def walk_files(folder: Path) -> list[Path]:
    """Return the files under `folder`, sorted, without hidden ones and macOS's leftovers."""
    files: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__MACOSX")
        base = Path(parent)
        files += [base / name for name in sorted(names) if name[0] != "."]
    return files


@contextmanager
def _explained(source: ImageSource) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise ImageError(source, "missing image") from None
    except UnidentifiedImageError:
        raise ImageError(source, "unreadable image", f"not {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise ImageError(source, "image too large", f"over {MAX_PIXELS:,} pixels") from None
    except (*_DECODER_ERRORS, zipfile.BadZipFile, KeyError) as error:
        kind = "truncated image" if "truncated" in str(error).lower() else "unreadable image"
        raise ImageError(source, kind, str(error)) from None


@contextmanager
def _opened(source: ImageSource) -> Iterator[tuple[Image.Image, BinaryIO]]:
    with _explained(source), source._open() as file:
        if not file.read(1):
            raise ImageError(source, "empty image file")
        file.seek(0)
        image = Image.open(file, formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image, file


def _plain_jpeg_header(file: BinaryIO) -> ImageHeader | None:
    """Read a whole, ordinary JPEG's header several times faster than Pillow, or return None."""
    if file.read(2) != b"\xff\xd8":
        return None
    height = width = 0
    exif = None
    while len(start := file.read(4)) == 4 and start[0] == 0xFF and 0xC0 <= start[1] < 0xFF:
        body = file.read(max(int.from_bytes(start[2:]) - 2, 0))
        if start[1] == _JPEG_SCAN:
            whole = 0 < width * height <= MAX_PIXELS and _ends_with(file, _ENDINGS["JPEG"])
            return _upright(width, height, exif) if whole else None
        if start[1] in _JPEG_FRAMES and len(body) > 5 and body[0] == 8 and body[5] in (1, 3, 4):
            height, width = struct.unpack_from(">HH", body, 1)
        elif start[1] == _JPEG_EXIF and body.startswith(b"Exif\0\0"):
            exif = exif or body
    return None


def _orientation(block: bytes | None) -> int:
    # Not `getexif`, which decodes a whole PNG to look for a late tag. Pillow turns a TIFF itself.
    if not block:
        return 1
    exif = Image.Exif()
    try:
        exif.load(block)
        return int(exif.get(ExifTags.Base.Orientation, 1))
    except (*_DECODER_ERRORS, TypeError):
        return 1


def _header(image: Image.Image) -> ImageHeader:
    return _upright(image.width, image.height, image.info.get("exif"))


def _upright(width: int, height: int, exif: bytes | None) -> ImageHeader:
    if 5 <= (orientation := _orientation(exif)) <= 8:
        width, height = height, width
    return ImageHeader(width, height, orientation)


def _ends_with(file: BinaryIO, ending: bytes) -> bool:
    """Allows for a little padding."""
    file.seek(max(file.seek(0, os.SEEK_END) - 32, 0))
    return ending in file.read(32)


def _looks_whole(image: Image.Image, file: BinaryIO) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        tags = image.tag_v2
        starts = tags.get(TiffImagePlugin.STRIPOFFSETS) or tags.get(TiffImagePlugin.TILEOFFSETS)
        counts = tags.get(TiffImagePlugin.STRIPBYTECOUNTS) or tags.get(
            TiffImagePlugin.TILEBYTECOUNTS
        )
        return bool(starts and counts and starts[-1] + counts[-1] <= file.seek(0, os.SEEK_END))
    if ending := _ENDINGS.get(image.format or ""):
        return _ends_with(file, ending)
    return image.format == "WEBP"  # Opening one has already checked its length.


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "RGB":
        return image
    if image.mode.startswith("I"):
        # Pillow's own conversion clips at 255, which turns most 16-bit images white.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        scale = 255 if values.max() <= 1 else 1
        image = Image.fromarray((values * scale).clip(0, 255).round().astype(np.uint8))
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    return image.convert("RGB")
