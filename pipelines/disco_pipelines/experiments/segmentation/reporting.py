"""What the slides assert of segmentation."""

from disco.scoring.uncertainty import CONFUSION
from disco_pipelines.api import Claim, Columns, Gap, Reporting
from disco_pipelines.experiments.segmentation.figures import draw
from disco_pipelines.experiments.segmentation.scoring import GALLERY
from disco_pipelines.experiments.segmentation.tables import PUBLISHED, tabulate
from disco_pipelines.experiments.structured.lines import SLIDES
from disco_pipelines.experiments.structured.settings import JOINT, LONGER


def recompute(columns: Columns) -> Columns:
    if CONFUSION not in columns:
        return {}
    right, pixels = columns[CONFUSION].trace(axis1=1, axis2=2), columns[CONFUSION].sum((1, 2))
    return {"pixel_accuracy": 100 * right / pixels.clip(1), "weight_pixel_accuracy": pixels}


REPORTING = Reporting(
    tabulate,
    draw,
    recompute,
    published=[PUBLISHED],
    claims=[
        Claim(
            "joint_helps",
            SLIDES,
            "The joint CRF beats the network alone, at equal steps.",
            Gap("mean_iou", [(LONGER, JOINT)], higher_is_better=True),
        )
    ],
    departures=(
        "VOC's validation set is the test split, and ours comes out of its training set.",
        "The loss is that of each pixel's marginal after a fixed number of mean-field steps, and "
        "each pixel gets its likeliest label.",
        "The optimiser's settings, the piecewise row and the control of equal steps are ours.",
    ),
    restricted=(GALLERY, "predictions"),
)
