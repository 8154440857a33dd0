"""Files that come with the package. README.md credits them."""

from pathlib import Path

PORTRAIT = Path(__file__).parent / "portrait.jpg"
PORTRAIT_BOX = (179.0, 87.0, 271.0, 177.0)  # round its landmarks
PORTRAIT_EYES = 61.0  # pixels between the outer eye corners
