"""Pictures that need no pyplot. Import this only to draw: matplotlib is slow to load."""

import io

from matplotlib import figure


class Figure(figure.Figure):
    """Shows itself in a notebook, which a plain figure does only once pyplot has drawn something."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()
