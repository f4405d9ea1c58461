"""`python docs/picture.py pointel-demo` draws the README's picture from the demo's own results."""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

import pointel
from pointel.config import Preparation
from pointel.data.preprocess import sample
from pointel.io import PartLabels
from pointel.ops.render import render, view_rotations
from pointel.utils.part_ids import part_colours

SIDE, CAPTION = 200, 34
VIEW = view_rotations(torch.tensor([-0.9]), torch.tensor([0.45]))


def drawn(shape, labels=None):
    taken = sample(
        shape, Preparation(points=40_000), "", labels and PartLabels(labels[0], False, "")
    )
    points = torch.from_numpy(taken.points[: len(taken.anchors)])
    grey = render(points[None], VIEW, SIDE)[0, 0].numpy()
    tint = np.full((SIDE, SIDE, 3), [190, 215, 255], float)
    if labels:
        posed, colours = (points @ VIEW[0].T).numpy(), part_colours(taken.ids, labels[1])
        for row in posed[:, 2].argsort():  # far to near
            down, right = ((posed[row, :2] * 0.95 + 1) * SIDE / 2).astype(int)
            tint[down - 2 : down + 3, right - 2 : right + 3] = colours[row]
    shaded = np.where(grey[..., None] < 1, tint * (grey[..., None] + 0.35).clip(0, 1), 255)
    return Image.fromarray(shaded.astype(np.uint8))


def main(demo):
    classifier, cells = pointel.load(demo / "run"), []
    for kind in "bolt", "gear", "mug", "table":  # the last of each, which has no label
        (found,) = classifier.predict(file := max((demo / "shapes" / kind).iterdir()))
        cells.append((drawn(pointel.read(file)), f"{found.label}  {found.probability:.2f}"))
    scan = pointel.read(demo / "unseen-chair.xyz")
    (parts,) = pointel.predict(demo / "parts-run", scan)
    cells.append((drawn(scan, (parts.labels, list(parts.parts))), ", ".join(parts.counts)))

    page = Image.new("RGB", (SIDE * len(cells), SIDE + CAPTION), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(18)
    for place, (picture, caption) in enumerate(cells):
        page.paste(picture, (SIDE * place, 0))
        pen.text((SIDE * (place + 0.5), SIDE + CAPTION / 2), caption, "#223", font, "mm")
    page.save(Path(__file__).with_name("demo.png"), optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
