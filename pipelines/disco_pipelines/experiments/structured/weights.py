"""Where the backbones' ImageNet weights come from."""

from disco_pipelines.api import Download, Source, hub_file

WEIGHTS = {
    "resnet18": hub_file(
        "resnet18",
        "timm/resnet18.a1_in1k",
        "model.safetensors",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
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
    "vgg16": Source(
        "vgg16",
        {
            "vgg16-397923af.pth": Download(
                "https://download.pytorch.org/models/vgg16-397923af.pth",
                "397923af8e79cdbb6a7127f12361acd7a2f83e06b05044ddf496e83de57a5bf0",
            )
        },
        size=554 * 10**6,
    ),
}
