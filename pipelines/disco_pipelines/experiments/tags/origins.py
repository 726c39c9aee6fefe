"""Where the photographs come from."""

from disco.datasets.mirflickr import IMAGES_ARCHIVE, TAGS_ARCHIVE
from disco_pipelines.api import Download, Source

_LEIDEN = "press.liacs.nl/mirflickr/mirflickr25k.v3b"

MIRFLICKR = Source(
    "mirflickr",
    {
        name: Download(f"https://{_LEIDEN}/{name}", f"md5:{md5}", (f"http://{_LEIDEN}/{name}",))
        for name, md5 in {
            IMAGES_ARCHIVE: "a23d0a8564ee84cda5622a6c2f947785",
            TAGS_ARCHIVE: "aa0138c79892b1b670184d142380948f",
        }.items()
    },
    size=31 * 10**8,
    patterns=("mirflickr/im*.jpg", "annotations/*.txt", IMAGES_ARCHIVE, TAGS_ARCHIVE),
)
