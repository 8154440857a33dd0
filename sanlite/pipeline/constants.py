"""The pipeline's constants. Those that depend on a model's weights are in its model.json."""

import math
from typing import NamedTuple


class Constants(NamedTuple):
    # What the finder sees. Lengths are in its own pixels.
    view_scale: float = 0.5  # of the default view, whose long side stays within the next two
    view_side: int = 320
    greatest_view_side: int = 640
    smallest_face: int = 16
    largest_face: int = 384
    max_enlargement: int = 2
    level_ratio: int = 5  # between the scales at which a large frame is searched
    tile: int = 1024  # the largest view, which bounds memory
    tile_margin: int = 64  # context round the part that a tile answers for
    largest_tiled_face: int = 160  # a larger one may be cut by a tile's edge, and is left to the next level

    # A large frame first gets a glance at `view_side`. Even a face of 8 pixels leaves a faint peak there, so
    # the finest view is needed only in windows round the peaks that the glance does not settle.
    least_glanced_side: int = 480  # of the finest view
    glance_margin: float = 2.4  # a peak this far below the candidates' least logit still gets a window
    window: int = 128
    window_margin: int = 16  # context round the part that a window answers for

    # Which of its peaks become candidates, by their probability.
    lowest_threshold: float = 0.1  # however low `min_confidence` is
    small_face_threshold: float = 0.15  # with `min_face`, since the finder is unsure of its smallest faces
    max_overlap: float = 0.35  # two boxes with a higher IoU show the same face

    # A face does not fit its crop, and gets another pass, beyond any of these. Chosen on validation faces.
    edge: float = 0.875  # of the way from the crop's centre to its edge, where a heatmap's last cell begins
    max_shift: float = 0.07  # of the face's size
    max_zoom: float = 1.17
    max_roll: float = math.radians(15)
    # A crop that cuts off a dropped jaw gets a chin guessed well inside it, with a low score. The chins of
    # small, masked or half-hidden faces score low anyway, and another pass would gain nothing.
    unsure_chin: float = 0.5
    least_chin_judged: int = 72  # the face's size in pixels; a reduced JPEG leaves a face larger
    clear_face: float = 0.6  # the mean score of its points, from which a face counts as clear
    max_passes: int = 3
    # Of the face's size: the room that it gets on each side where it reached the edge. With more than
    # `max_zoom` allows, the new crop would nearly always be too large, and cost a third pass.
    growth: float = 0.1
    guess_zoom: float = 1.05  # a crop is this much wider where the finder or the last frame has placed it
    guess_drop: float = 0.01  # and this much lower, in the box's height, where the finder has: jaws hang low
    second_pass_margin: float = 1.0  # how far below the threshold, as a logit, a face still gets one
    blend_sharpness: float = 20.0  # a pass whose mean score is higher by 0.1 counts e^2 times as much
    least_fit: float = 1 / 3  # of the first box: points that huddle together must not shrink the crop further

    # The box of a found face. Fitted to WIDER FACE's training scenes.
    forehead: float = 0.32  # above the landmarks, in their height
    landmarks_share: float = 0.8  # of the box; the rest is the finder's

    @staticmethod
    def is_settled(logit: float, size: float) -> bool:
        """Whether a closer look would say no more of a glance's peak, whose box is `size` pixels across."""
        return size > (24 if logit > 1 else 40)

    def room(self, crop_scale: float) -> float:
        """The part of a crop that is clear of its edge, in sizes of the box that it was made for."""
        return self.edge * max(crop_scale, 1.2)  # or no face would ever fit a tighter crop


CONSTANTS = Constants()
