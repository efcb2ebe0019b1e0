"""What a picture's bands are for, as far as their names tell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rs_engine.errors import InputError

COLOUR_NAMES = ("red", "green", "blue")
# STAC's common names. Sentinel-2 and Landsat 8 and 9 number the colours alike.
_COMMON_NAMES = {
    "red": r"red|(sr_)?b0?4",
    "green": r"green|(sr_)?b0?3",
    "blue": r"blue|(sr_)?b0?2",
    "nir": r"nir(08)?|near[ _-]?infra-?red|b0?8|sr_b5",
    "swir16": r"swir[ _-]?16?|b11|sr_b6",
    "swir22": r"swir[ _-]?22?|b12|sr_b7",
}
_CLASS_NAME = re.compile(
    r"(?<![a-z0-9])(b?qa\d*|qc|scl|c?fmask|udm2?|pixelqa|cloudmask|landcover|lulc)(?![a-z0-9])"
    # Everyday words count only at the end: quality_survey is a picture.
    r"|(?<![a-z0-9])(quality|flags?|mask|class(es|ification)?|labels?)$"
)


@dataclass(frozen=True)
class BandRoles:
    """The roles of a picture's bands, each given by its place, counted from 0."""

    names: tuple[str, ...]  # common names where they are known, and "" for a band with none
    visible: tuple[int, ...]  # red, green and blue or, failing that, the first bands
    are_colours: bool  # whether `visible` is known to be red, green and blue
    classes: tuple[int, ...] = ()  # flags and classes, which are repeated and never interpolated
    are_chosen: bool = False  # whether the user put them in this order

    @classmethod
    def of(
        cls, names: Sequence[str], classes: Sequence[int], tagged: Sequence[int] = ()
    ) -> "BandRoles":
        """`tagged` are the places of red, green and blue by a file's colour interpretation."""
        measured = [i for i in range(len(names)) if i not in classes]
        colours = [names.index(name) for name in COLOUR_NAMES if name in names]
        # Names come first: GDAL tags any three 8-bit bands as red, green and blue.
        for found in (colours, tagged):
            if len(found) == 3 and set(found) <= set(measured):
                return cls(tuple(names), tuple(found), True, tuple(classes))
        first = measured[: 3 if len(measured) >= 3 else 1] or [0]
        return cls(tuple(names), tuple(first), False, tuple(classes))

    @property
    def measured(self) -> list[int]:
        return [i for i in range(len(self.names)) if i not in self.classes]

    def order(self, wanted: Sequence[str] = ()) -> list[int]:
        """The measured bands, led by those that a model names, or else by the visible ones."""
        first = self.named(wanted) if wanted else [i for i in self.visible if i in self.measured]
        return first + [i for i in self.measured if i not in first]

    def named(self, wanted: Sequence[str]) -> list[int]:
        """Their places. Bands that have no names are taken to be in the order that is wanted."""
        known = {self.names[i]: i for i in reversed(self.measured) if self.names[i]}
        if self.are_chosen and not set(wanted) <= set(known):
            return self._counted(wanted, {}, self.measured)
        if self.are_colours and not self.are_chosen:
            known |= dict(zip(COLOUR_NAMES, self.visible, strict=True))
        unnamed = [i for i in self.measured if not self.names[i] and i not in known.values()]
        return self._counted(wanted, known, unnamed)

    @staticmethod
    def _counted(wanted: Sequence[str], known: dict[str, int], others: list[int]) -> list[int]:
        missing = [name for name in wanted if name not in known]
        if missing and len(missing) != len(others):
            raise InputError(
                f"the model takes the bands {', '.join(wanted)}, and none here is named "
                f"{missing[0]}: give them in that order with --bands"
            )
        known |= dict(zip(missing, others, strict=False))
        return [known[name] for name in wanted]


def short_name(description: str | None) -> str:
    """Without the remarks that follow a comma, and without the zero that some put in B04."""
    name = (description or "").split(",")[0].strip().lower()
    return "" if re.fullmatch(r"(band|layer)[ _]?\d+", name) else re.sub(r"^b0(?=\d)", "b", name)


def common_name(description: str | None) -> str:
    name = short_name(description)
    return next((key for key, form in _COMMON_NAMES.items() if re.fullmatch(form, name)), name)


def names_classes(name: str | None) -> bool:
    """Whether a band or a file of this name holds flags or classes."""
    return bool(_CLASS_NAME.search(short_name(name)))
