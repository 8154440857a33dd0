"""Contact sheets of crops."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from sanlite.formats.pictures import write_picture
from sanlite.train.bank import as_pixels

_GAP = 4


def write_sheet(path: Path, rows: Sequence[Tensor]) -> None:
    """A line of tiles for each float (N, 3, S, S) BGR batch in 0..1."""
    size = rows[0].shape[3]
    pitch = size + _GAP
    sheet = np.full((len(rows) * pitch - _GAP, max(map(len, rows)) * pitch - _GAP, 3), 255, np.uint8)
    for y, row in enumerate(rows):
        for x, tile in enumerate(as_pixels(row).cpu().numpy()):
            sheet[y * pitch : y * pitch + size, x * pitch : x * pitch + size] = tile
    write_picture(path, sheet)
