"""A page of pairs with their labels drawn on, to check a training set by eye."""

import random
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from tabcap.images import read_image, resize
from tabcap_training.data.geometry import facts
from tabcap_training.data.pairs import Pair
from tabcap_training.data.wording import describe

SIDE, TEXT, GAP, COLUMNS, ROWS = 176, 34, 10, 4, 7


def draw_contact_sheet(pairs: list[Pair], path: Path) -> None:
    shown = random.Random(0).sample(pairs, min(len(pairs), COLUMNS * ROWS))
    sheet = Image.new("RGB", (COLUMNS * (2 * SIDE + GAP), ROWS * (SIDE + TEXT)), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for index, pair in enumerate(sorted(shown, key=lambda pair: pair.id)):
        left, top = index % COLUMNS * (2 * SIDE + GAP), index // COLUMNS * (SIDE + TEXT)
        for offset, side in ((0, "before"), (SIDE + 2, "after")):
            picture = Image.fromarray(resize(read_image(getattr(pair, side)), SIDE))
            for part in filter(None, (getattr(change, side) for change in pair.changes)):
                box = [edge * SIDE / extent for edge, extent in zip(part.box, pair.size * 2, strict=True)]
                ImageDraw.Draw(picture).rectangle(box, outline="yellow")
            sheet.paste(picture, (left + offset, top))
        caption = pair.captions[0] if pair.captions else describe(facts(pair))
        text = "\n".join(textwrap.wrap(f"{pair.split}: {caption}", 54)[:2])
        draw.text((left, top + SIDE + 1), text, fill="black", font=font, spacing=1)
    sheet.save(path, quality=88)
