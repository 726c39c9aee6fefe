"""The hand experiment's downloads, with their addresses and checksums.

NYU's labels are Tompson, Stein, LeCun and Perlin's, under CC BY 4.0. CVAR is by Oberweger, Riegler,
Wohlhart and Lepetit, for non-commercial research only.
"""

from disco.datasets import cvar
from disco.datasets.nyu import ARCHIVE
from disco_pipelines.api import Download, Source

_DRIVE = (
    "https://drive.usercontent.google.com/download"
    "?id=10P-_gv0D0CrbPDNVOPPIGKYdPJrQoyjI&export=download&confirm=t"
)
_GITHUB = "https://raw.githubusercontent.com"
_JOINTS = f"{_GITHUB}/jsupancic/deep_hand_pose/22cbeae1a8410ff5d37c060c7315719d0a5d608f"
_SURVEY = (
    f"{_GITHUB}/xinghaochen/awesome-hand-pose-estimation/e297a6ea7fd557bd5701c97a3437c551c4b4fbce"
)
_FRAME = f"{_GITHUB}/wdkwyf/pose/b0e96c9b2cba89125b6cdb026cc38b3eaef587ee"

SAMPLE_FRAME = "dataset/test/depth_1_0000001.png"
PUBLISHED_LABELS = "nyu_test_groundtruth_label.txt"
_PRIOR, _REFINED = "CVWW15_NYU_Prior.txt", "CVWW15_NYU_Prior-Refinement.txt"
_FEEDBACK = "ICCV15_NYU_Feedback.txt"
PUBLISHED_PREDICTIONS = {
    "nyu_prior": _PRIOR,
    "nyu_prior_refined": _REFINED,
    "nyu_feedback": _FEEDBACK,
}


def _pinned(folder_url: str, hashes: dict[str, str]) -> dict[str, Download]:
    return {name: Download(f"{folder_url}/{name}", sha256) for name, sha256 in hashes.items()}


NYU = Source(
    "nyu",
    {ARCHIVE: Download(_DRIVE, None)},
    size=92 * 10**9,
    patterns=tuple(
        f"{top}{part}/{name}"
        for top in ("", "dataset/")
        for part in ("train", "test")
        for name in ("depth_1_*.png", "*.mat")
    ),
    advice=(
        f"Get {ARCHIVE} (92 GB) from https://jonathantompson.github.io/NYU_Hand_Pose_Dataset.htm, "
        f"put it or its contents into a folder named nyu, and set DISCO_DATA to its parent."
    ),
)
JOINTS = Source(
    "nyu-joints",
    _pinned(
        f"{_JOINTS}/nyu_csv_annotations/test",
        {
            "joint_1_u.csv": "3afd85c004f94f6f613b9e7ce9942cd573b9c6ccc238de40755ac4820ba6460f",
            "joint_1_v.csv": "80d2885ee0b95ae31324adbe8eed0ed42e063f04850a503594f76445a6407c88",
            "joint_1_d.csv": "289c6822ba6085883e5f4a2b93ae7913161d1db883ca11575d7dd2e48c9ab11f",
        },
    ),
    size=6 * 10**6,
)
PUBLISHED = Source(
    "nyu-published",
    _pinned(
        f"{_SURVEY}/evaluation/groundtruth/nyu",
        {PUBLISHED_LABELS: "ffd64a0b6c2040231d91334a5b08ac4d7f0fc40fecf4f4a32deb7370c7db3707"},
    )
    | _pinned(
        f"{_SURVEY}/evaluation/results/nyu",
        {
            _PRIOR: "dc1b30d99c816f105336cdbf12739fece716a23a4ce84619c35e0b2cc91249b0",
            _REFINED: "390fe08d962c81f760c62b85485282f0a906d16d38f356211244891e0aa72e61",
            _FEEDBACK: "d8660937cccbebea591b00e16f41f4d1e2ce58541059d7901604ea4abeb92a9e",
        },
    ),
    size=11 * 10**6,
)
SAMPLE = Source(
    "nyu-sample",
    {
        SAMPLE_FRAME: Download(
            f"{_FRAME}/depth_1_0000001.png",
            "2917ad0c5ca3d13e6174f03f05f8d2c4ca76a15d19c202e1768cc000462d0304",
        )
    },
    size=10**5,
)
# A third party's copy of the authors' files. `open_cvar` checks its content against a pinned hash.
CVAR = Source(
    "cvar",
    {
        cvar.ARCHIVE: Download(
            f"https://github.com/monajalal/OpenARK_test/archive/{cvar.COMMIT}.zip", None
        )
    },
    size=5 * 10**7,
    patterns=cvar.PATTERNS,
    advice=(
        f"Put {cvar.ARCHIVE}, or the data set's folder {cvar.FOLDER}, into a folder named cvar, "
        "and set DISCO_DATA to its parent."
    ),
)
