"""From an image file to a network's square, by the same steps in training and prediction."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from distlesion.data.borders import lit_box
from distlesion.data.colour import shades_of_grey
from distlesion.data.corpus import Decoder, Source
from distlesion.data.images import DECODER_VERSION, BadImage, decode, fit_square
from distlesion.data.outlines import cut_to_lesion, decode_mask
from distlesion.errors import UserError
from distlesion.schema import Config

UNANNOTATED = 255  # in a stored mask, which otherwise holds 0 and 1
Box = tuple[float, float, float, float]
_WHOLE = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Preparation(Decoder):
    side: int
    fit: str = "squash"
    crop_borders: bool = False
    shades_of_grey: bool = False
    margin: float | None = None  # around the lesion, if the picture is cut to it
    blank: bool = False

    @classmethod
    def of(cls, config: Config) -> "Preparation":
        data, segment = config.data, config.segment
        cut = (segment.margin, segment.blank) if segment.enabled else ()
        return cls(data.side, data.fit, data.crop_borders, data.shades_of_grey, *cut)

    @property
    def name(self) -> str:
        steps = "-borders" * self.crop_borders + "-grey" * self.shades_of_grey
        steps += f"-margin{self.margin}" * (self.margin is not None) + "-blank" * self.blank
        return f"v{DECODER_VERSION}-{self.fit}-{self.side}{steps}"

    @property
    def image_bytes(self) -> int:
        return self.side * self.side * 3

    def __call__(self, source: Source) -> np.ndarray:
        return self.square(source.file.read(), source.outline)

    def square(self, data: bytes, outline: bytes | None = None) -> np.ndarray:
        image, _ = self._clean(decode(data, self.side * (1 if self.margin is None else 2)))
        if self.margin is not None:
            assert outline is not None
            image = cut_to_lesion(image, outline, self.margin, self.blank)
        return fit_square(image, self.side, self.fit)

    def _clean(self, image: Image.Image) -> tuple[Image.Image, Box]:
        """The picture without its surround and colour cast, and where it lay in the whole."""
        box = lit_box(np.asarray(image)) if self.crop_borders else _WHOLE
        image = _crop(image, box)
        return Image.fromarray(shades_of_grey(np.asarray(image))) if self.shades_of_grey else image, box


class MaskedPreparation(Preparation):
    """What the segmenter learns from: the square, with the lesion's mask as a fourth channel."""

    @property
    def name(self) -> str:
        return f"{super().name}-masked"

    @property
    def image_bytes(self) -> int:
        return self.side * self.side * 4

    def key(self, source: Source) -> str:
        return source.annotated_digest

    def __call__(self, source: Source) -> np.ndarray:
        whole = decode(source.file.read(), self.side)
        image, box = self._clean(whole)
        plane = np.full((self.side, self.side), UNANNOTATED, np.uint8)
        for file in source.masks.values():
            try:
                mask = decode_mask(file.read())
                if abs(mask.width * whole.height / (mask.height * whole.width) - 1) > 0.03:
                    raise BadImage("its proportions are not those of its image")
            except BadImage as error:
                raise UserError(
                    f"The mask {file.path} cannot be used ({error}); mend or remove it."
                ) from None
            plane = (fit_square(_crop(mask, box), self.side, self.fit) > 127).astype(np.uint8)
        return np.dstack([fit_square(image, self.side, self.fit), plane])


def _crop(image: Image.Image, box: Box) -> Image.Image:
    if box == _WHOLE:
        return image
    edges = np.multiply(box, image.size * 2)
    left, top, right, bottom = *np.floor(edges[:2]).astype(int), *np.ceil(edges[2:]).astype(int)
    return image.crop((left, top, right, bottom))
