"""Writes the image files that Go cannot encode, each beside a PNG of what Pillow decodes from it.

Run it in this folder. It needs Pillow with WebP.
"""

from PIL import Image, ImageOps


def gradient(mode: str, width: int = 24, height: int = 16) -> Image.Image:
    image = Image.new("RGBA", (width, height))
    image.putdata(
        [
            (10 * x % 256, 15 * y % 256, 3 * x * y % 200, 255 - 8 * x % 256)
            for y in range(height)
            for x in range(width)
        ]
    )
    return image.convert(mode)


def write(name: str, image: Image.Image, **options: object) -> None:
    image.save(name, None, **options)
    ImageOps.exif_transpose(Image.open(name)).convert("RGBA").save(name + ".png", optimize=True)


turned = Image.Exif()
turned[0x0112] = 6
write("lossy.webp", gradient("RGB"))
write("lossy-alpha.webp", gradient("RGBA"))
write("lossless-turned.webp", gradient("RGB"), lossless=True, exif=turned)
write("lzw-turned.tif", gradient("RGB"), compression="tiff_lzw", exif=turned)
write("fax.tif", gradient("1"), compression="group4")
write("bitmap.pbm", gradient("1", width=21))

gradient("RGB", 96, 64).save(
    "progressive-restart.jpg", progressive=True, restart_marker_rows=1, quality=20
)
gradient("RGB").save("animated.webp", save_all=True, append_images=[gradient("L")])
gradient("CMYK", 4, 4).save("cmyk.tif")
