"""Chen, Schwing, Yuille and Urtasun's results (2015), as Ashuha's slides (2016) print them."""

from scipy.spatial.distance import squareform

from disco_pipelines.api import Published, Within
from disco_pipelines.experiments.structured.lines import LABELS, SLIDES
from disco_pipelines.experiments.structured.settings import JOINT, PIECEWISE, UNARY

ERRORS = Published(
    f"{SLIDES}: tagging with AlexNet",
    {"tag_error": Within(share=0.1)},
    {
        row: f"{LABELS[row]} | | {error}"
        for row, error in {UNARY: "9.36", PIECEWISE: "7.70", JOINT: "7.25"}.items()
    },
)

_RIGHT_OF_THE_DIAGONAL = {
    "female": (0.68, 0.04, 0.24, -0.01, -0.05, 0.07, -0.01, 0.01),
    "people": (0.06, 0.36, -0.05, -0.12, 0.74, -0.04, -0.03),
    "indoor": (0.07, -0.35, -0.34, 0.02, -0.15, -0.21),
    "portrait": (-0.02, -0.01, 0.12, 0.02, 0.05),
    "sky": (0.24, -0.00, 0.44, 0.30),
    "plant_life": (-0.07, 0.09, 0.68),
    "male": (0.00, -0.02),
    "clouds": (0.11,),
    "tree": (),
}
NINE_TAGS = list(_RIGHT_OF_THE_DIAGONAL)
NINE_PAIRS = squareform([value for row in _RIGHT_OF_THE_DIAGONAL.values() for value in row])
