"""Draws what a TensorFlow detector finds in a picture.

kiln build frozen_inference_graph.pb -o ssd.engine
python draw_detections.py ssd.engine street.jpg found.png
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import tensorkiln


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("engine")
    parser.add_argument("picture")
    parser.add_argument("drawing")
    parser.add_argument("--threshold", type=float, default=0.5)
    options = parser.parse_args()

    picture = ImageOps.exif_transpose(Image.open(options.picture)).convert("RGB")
    found = tensorkiln.load(options.engine).run(np.asarray(picture)[None])

    pen = ImageDraw.Draw(picture)
    for row in range(int(found["num_detections"][0])):
        score, label = found["detection_scores"][0, row], found["detection_classes"][0, row]
        if score < options.threshold:
            break
        top, left, bottom, right = found["detection_boxes"][0, row] * (picture.size[::-1] * 2)
        caption = f"class {label:.0f}: {score:.0%}"
        pen.rectangle((left, top, right, bottom), outline="lime", width=2)
        pen.text((left + 4, top + 2), caption, fill="lime")
        print(f"{caption} at ({left:.0f}, {top:.0f}) to ({right:.0f}, {bottom:.0f})")
    picture.save(options.drawing)


if __name__ == "__main__":
    main()
