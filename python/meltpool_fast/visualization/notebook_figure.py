"""A Matplotlib figure that needs no pyplot."""

import io

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """A figure that notebooks display directly. They display a base Figure only after pyplot has been used."""

    def __init__(self, size_in: tuple[float, float], title: str = "", dpi: int = 130) -> None:
        super().__init__(figsize=size_in, dpi=dpi, layout="constrained")
        if title:
            self.suptitle(title, parse_math=False)

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi=80)
        return image.getvalue()
