"""Writes `made/`, in which each `NAME.VARIANT.EXTENSION` holds the picture of `NAME.png`.

The files of `dpi/` each state a resolution in another way.
It needs numpy, pillow, tifffile and imagecodecs.
"""

import struct
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

MADE = Path(__file__).parent / "made"
DPI = Path(__file__).parent / "dpi"
MADE.mkdir(exist_ok=True)

# Odd sides leave partial bytes, blocks and tiles.
y, x = np.mgrid[:21, :27]
rgb = np.stack([40 + 6 * x, 30 + 8 * y, 220 - 3 * x - 4 * y], axis=2).astype(np.uint8)
grey = ((x + 2 * y) % 16 * 17).astype(np.uint8)
bits = (x // 3 + y // 2) % 3 > 0
alpha = (255 - 9 * x).astype(np.uint8)[..., None]
dark = rgb // 4
over_white = np.round(dark * (alpha / 255) + 255 - alpha).astype(np.uint8)


def pillow(name: str, pixels: np.ndarray, mode: str | None = None, **options: Any) -> None:
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(MADE / name, **options)


def tiff(name: str, pixels: np.ndarray, **options: Any) -> None:
    tifffile.imwrite(MADE / f"{name}.tif", pixels, metadata=None, **options)


for name, pixels in [("rgb", rgb), ("grey", grey), ("bits", bits), ("clear", over_white)]:
    pillow(f"{name}.png", pixels)
    if name != "clear":
        pillow(f"{name}.binary.pnm", pixels)
(MADE / "grey.text.pnm").write_text("P2\n27 21\n255\n" + " ".join(map(str, grey.flat)) + "\n")

FILL_ORDER, T4_OPTIONS, PHOTOMETRIC = 266, 292, 262
for name, compression, tags in [
    ("g3-2d", "group3", {T4_OPTIONS: 1}),
    ("g3-2d-filled-lsb", "group3", {T4_OPTIONS: 5, FILL_ORDER: 2}),
    ("g4-white-is-zero", "group4", {PHOTOMETRIC: 0}),
    ("lzw-lsb", "tiff_lzw", {FILL_ORDER: 2}),
]:
    pillow(f"bits.{name}.tif", bits, compression=compression, tiffinfo=tags, strip_size=32)

deep = rgb.astype(np.uint16) * 257
tiff("rgb.bigtiff", rgb, bigtiff=True, rowsperstrip=8)
tiff("rgb.tiles", rgb, tile=(16, 16), compression="zlib", predictor=True)
tiff("rgb.deep-big-endian", deep, byteorder=">", compression="lzw", predictor=True)
tiff("rgb.planar", rgb.transpose(2, 0, 1), photometric="rgb", planarconfig=2, rowsperstrip=8)
tiff("rgb.float", (rgb / 255).astype(np.float32), photometric="rgb", compression="zlib")
tiff("rgb.jpeg-lossy", rgb, compression="jpeg", subsampling=(2, 2), rowsperstrip=16)
pillow("rgb.jpeg-rgb-lossy.tif", rgb, compression="jpeg", quality=95)
pillow("rgb.cmyk.tif", rgb, "CMYK", compression="packbits")
pillow("rgb.ycbcr-lossy.tif", rgb, "YCbCr")
tiff("rgb.turned", np.rot90(rgb), tile=(16, 16), extratags=[(274, "H", 1, 6)])
tiff("grey.white-is-zero", 255 - grey, photometric="miniswhite")
tiff("grey.nibbles", grey // 17, bitspersample=4)
palette = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))
tiff("grey.palette", 255 - grey, colormap=palette)
pillow("grey.alpha.tif", grey, "LA")
tiff("clear.straight", np.dstack([dark, alpha]), extrasamples=["unassalpha"])
premultiplied = np.round(dark * (alpha / 255)).astype(np.uint8)
tiff("clear.premultiplied-lossy", np.dstack([premultiplied, alpha]), extrasamples=["assocalpha"])
for name, order in [("last", 1), ("first", -1)]:
    with tifffile.TiffWriter(MADE / f"rgb.thumbnail-{name}.tif") as writer:
        for pixels, kind in [(rgb, 0), (rgb[::4, ::4], 1)][::order]:
            writer.write(pixels, subfiletype=kind, metadata=None)

# Neither library subsamples YCbCr, so the blocks of 2x2 are packed here.
ycbcr = np.pad(np.array(Image.fromarray(rgb).convert("YCbCr")), [(0, 1), (0, 1), (0, 0)], "edge")
blocks = ycbcr.reshape(11, 2, 14, 2, 3).transpose(0, 2, 4, 1, 3).reshape(11, 14, 3, 4)
data = np.dstack([blocks[:, :, 0], blocks[:, :, 1:].mean(3).round()]).astype(np.uint8).tobytes()
tags = {256: 27, 257: 21, 258: 8, 262: 6, 273: 8, 277: 3, 279: len(data)}
entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
head, count = struct.pack("<2sHI", b"II", 42, 8 + len(data)), struct.pack("<H", len(tags))
(MADE / "rgb.subsampled-lossy.tif").write_bytes(head + data + count + entries + bytes(4))

pillow("rgb.boxed.jp2", rgb)
pillow("grey.codestream.j2k", grey)
pillow("clear.alpha.jp2", np.dstack([dark, alpha]))
pillow("grey.interlaced.gif", grey, interlace=True)
exif = Image.Exif()
exif[274] = 8
pillow("rgb.turned.png", np.rot90(rgb, -1), exif=exif)
pillow("rgb.turned-progressive-lossy.jpg", np.rot90(rgb, -1), exif=exif, progressive=True)

DPI.mkdir(exist_ok=True)
dot = Image.new("L", (3, 2))
dot.save(DPI / "inches.tif", dpi=(204, 98))
dot.save(DPI / "centimetres.tif", x_resolution=100, y_resolution=50, resolution_unit=3)
dot.save(DPI / "turned.tif", dpi=(204, 98), tiffinfo={274: 6})
dot.save(DPI / "unitless.tif", x_resolution=72, y_resolution=72, resolution_unit=1)
dot.save(DPI / "jfif.jpg", dpi=(300, 150))
dot.save(DPI / "metres.png", dpi=(300, 150))
dot.save(DPI / "unstated.jpg")
dot.save(DPI / "unstated.png")
for name, endian, orientation in [("big-endian", ">", 1), ("turned", "<", 6)]:
    exif = Image.Exif()
    exif.endian = endian
    exif.update({274: orientation, 282: 300, 283: 150, 296: 2})
    dot.save(DPI / f"exif-{name}.jpg", exif=exif)
