"""Reads one page for each line of JSON. Each argument is a RapidOCR setting, as in Global.text_score=0.6."""

import base64
import io
import json
import os
import sys
from typing import Any

import pypdfium2
from PIL import Image, ImageOps
from rapidocr import EngineType, ModelType, OCRVersion, RapidOCR

# RapidOCR refuses plain text for these settings.
CHOICES: dict[str, Any] = {"engine_type": EngineType, "model_type": ModelType, "ocr_version": OCRVersion}


def picture(request: dict[str, Any]) -> tuple[Image.Image, int]:
    """Returns the page, upright and on white, and how many pages there are."""
    data = base64.b64decode(request["file"])
    if request["pdf"]:
        with pypdfium2.PdfDocument(data) as pdf:
            page = pdf[request["page"] - 1]
            scale = min(request["dpi"] / 72, request["longest"] / max(page.get_size()))
            return page.render(scale=scale).to_pil().convert("RGB"), len(pdf)
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode.startswith("I"):  # 16 bits, which a conversion would clip
        image = image.point(lambda value: value / 256)
    image = image.convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"), 1


def squarer(image: Image.Image, longest: int) -> tuple[Image.Image, float]:
    """Puts a strip on a wider sheet, and returns its scale there.

    The detector enlarges the shorter side to 736 pixels, which makes gigabytes of a strip.
    """
    if image.height <= 4 * image.width and image.width <= 50 * image.height:
        return image, 1.0
    scale = min(1.0, longest / max(image.size))
    width, height = (max(1, round(side * scale)) for side in image.size)
    sheet = Image.new("RGB", (max(width, height // 4), max(height, width // 50)), "white")
    sheet.paste(image.resize((width, height)))
    return sheet, scale


def read(engine: RapidOCR, request: dict[str, Any]) -> dict[str, Any]:
    try:
        image, pages = picture(request)
    except (OSError, SyntaxError, ValueError, IndexError, pypdfium2.PdfiumError) as error:
        message = f"the file cannot be read ({error}); send a whole one, without a password"
        return {"refusal": {"status": 415, "code": "unsupported_payload", "message": message}}
    recognize = not request["detect"]
    sheet, scale = squarer(image, request["longest"])
    found: Any = engine(sheet, use_det=True, use_cls=recognize, use_rec=recognize)
    lines = []
    for i, corners in enumerate([] if found.boxes is None else found.boxes):
        (left, top), (right, bottom) = corners.min(axis=0) / scale, corners.max(axis=0) / scale
        box = {"x": int(left), "y": int(top), "w": int(right - left), "h": int(bottom - top)}
        text = found.txts[i] if recognize else ""
        lines.append({"text": text, "confidence": round(float(found.scores[i]), 4), "bbox": box})
    return {"width": image.width, "height": image.height, "lines": lines, "pages": pages}


def setting(name: str, text: str) -> Any:
    if choice := CHOICES.get(name.rpartition(".")[2]):
        return choice(text)
    try:
        return json.loads(text)
    except ValueError:
        return text


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    settings = {name: setting(name, value) for name, _, value in (arg.partition("=") for arg in sys.argv[1:])}
    engine = RapidOCR(params={"Global.log_level": "error", **settings})
    engine(Image.new("RGB", (64, 64), "white"))  # it loads its models when they are first used
    print("{}", file=replies, flush=True)
    for line in sys.stdin:
        print(json.dumps(read(engine, json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    main()
