"""The pieces that a section of the report is made of. The template knows how to show each."""

from __future__ import annotations

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from logitkit.display.plots.canvas import tidy
from logitkit.errors import UnavailableError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Small enough that its text is still legible when a phone shrinks it.
PICTURE_SIZE = (4.7, 3.7)
MOST_VECTOR_POINTS = 100
PICTURE_STYLE: dict[Any, str] = {
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for every script
    "svg.hashsalt": "logitkit",  # the same model gives the same file
}
NO_ROWS = "This needs the training rows, which a model that was loaded or streamed does not hold."
ADVICE = re.compile(r"(?<=\.) (?=(?:Refit|Fit|Use|Pass|See|Remove) |`)")


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: str = ""  # or "heading", "small" or "omitted"
    kind: ClassVar[str] = "paragraph"


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str]]
    caption: str = ""
    kind: ClassVar[str] = "table"


@dataclass(frozen=True)
class Measure:
    name: str
    value: str
    detail: str
    meaning: str


@dataclass(frozen=True)
class Measures:
    measures: list[Measure]
    kind: ClassVar[str] = "measures"


@dataclass(frozen=True)
class Ratio:
    """One odds ratio. `marks` and the interval's `span` are placed by share of the axis."""

    name: str
    detail: str
    value: str
    interval: str = ""
    p: str = ""
    marks: list[tuple[str, float]] = field(default_factory=list)  # a style of the page, and where
    span: tuple[float, float] | None = None


@dataclass(frozen=True)
class Forest:
    caption: str
    ratios: list[Ratio]
    ticks: list[tuple[str, float]]
    one: float
    kind: ClassVar[str] = "forest"


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    source: str


@dataclass(frozen=True)
class Gallery:
    pictures: list[Picture] = field(default_factory=list)
    kind: ClassVar[str] = "gallery"


Part = Paragraph | Table | Measures | Forest | Gallery


@dataclass
class Section:
    title: str
    badge: str = ""
    parts: list[Part] = field(default_factory=list)

    def say(self, text: str, style: str = "") -> None:
        self.parts.append(Paragraph(text, style))

    def omit(self, what: str, reason: object) -> None:
        self.say(f"Left out: {what}. {plainly(str(reason))}", "omitted")

    @contextmanager
    def if_defined(self, what: str) -> Iterator[None]:
        """Give the reason in place of something that this model does not have."""
        try:
            yield
        except UnavailableError as reason:
            self.omit(what, reason)

    def show(
        self, name: str, caption: str, draw: Callable[[Axes], object], height: float = 0.0
    ) -> None:
        """Add a picture, beside the one before it if there is room."""
        picture = Picture(name, caption, _as_image(draw, max(height, PICTURE_SIZE[1])))
        if not isinstance(gallery := self.parts[-1] if self.parts else None, Gallery):
            self.parts.append(gallery := Gallery())
        gallery.pictures.append(picture)


def plainly(reason: str) -> str:
    """The reader can do nothing with a method's name, or with advice on what to call instead."""
    return re.sub(r"^`\w+`", "This", ADVICE.split(reason)[0])


def _as_image(draw: Callable[[Axes], object], height: float) -> str:
    """Draw without pyplot, so that no display is needed and no figure stays open."""
    from matplotlib import rc_context, style
    from matplotlib.figure import Figure

    image = io.BytesIO()
    with style.context("default"), rc_context(PICTURE_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((PICTURE_SIZE[0], height), layout="constrained")
        draw(ax := tidy(figure.add_subplot()))
        for collection in ax.collections:  # as vectors, thousands of points would take megabytes
            if len(np.asarray(collection.get_offsets())) > MOST_VECTOR_POINTS:
                collection.set_rasterized(True)
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(image, format="svg", dpi=200, metadata=blank)
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
