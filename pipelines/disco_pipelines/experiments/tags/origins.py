"""Where the photographs and the backbones' ImageNet weights come from."""

from disco.datasets.mirflickr import IMAGES_ARCHIVE, TAGS_ARCHIVE
from disco_pipelines.engine.sources import Download, Source

_LEIDEN = "https://press.liacs.nl/mirflickr/mirflickr25k.v3b"

MIRFLICKR = Source(
    "mirflickr",
    {
        name: Download(f"{_LEIDEN}/{name}", f"md5:{md5}")
        for name, md5 in {
            IMAGES_ARCHIVE: "a23d0a8564ee84cda5622a6c2f947785",
            TAGS_ARCHIVE: "aa0138c79892b1b670184d142380948f",
        }.items()
    },
    size=31 * 10**8,
    patterns=("mirflickr/im*.jpg", "annotations/*.txt", IMAGES_ARCHIVE, TAGS_ARCHIVE),
)
WEIGHTS = {
    "resnet18": Source(
        "resnet18",
        {
            "model.safetensors": Download(
                "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors",
                "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
            )
        },
        size=47 * 10**6,
    ),
    "alexnet": Source(
        "alexnet",
        {
            "alexnet-owt-7be5be79.pth": Download(
                "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
                "7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02",
            )
        },
        size=245 * 10**6,
    ),
}
