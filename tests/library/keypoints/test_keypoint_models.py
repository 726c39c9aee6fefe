import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.nn import functional

from disco.errors import InputError
from disco.keypoints.backbones import Backbone, Dinov2
from disco.keypoints.metrics import keypoint_metrics
from disco.keypoints.network import Architecture, KeypointNet
from support.oracles import es_ensemble

PIXELS, SMALL = Backbone("pixels", 4, 2), Architecture(8, 1, 2, 32, 4)


def as_published(state):
    """timm's weights, under the names that they have in facebook/dinov2-small."""
    names = {
        "cls_token": "embeddings.cls_token",
        "pos_embed": "embeddings.position_embeddings",
        "patch_embed.proj": "embeddings.patch_embeddings.projection",
        "blocks": "encoder.layer",
        "attn.proj": "attention.output.dense",
        "ls1.gamma": "layer_scale1.lambda1",
        "ls2.gamma": "layer_scale2.lambda1",
    }
    published = {}
    for key, values in state.items():
        for old, new in names.items():
            key = key.replace(old, new)
        parts = ("query", "key", "value") if "qkv" in key else ("",)
        for part, each in zip(parts, values.chunk(len(parts)), strict=True):
            published[key.replace("attn.qkv", f"attention.attention.{part}")] = each.clone()
    return published


@torch.no_grad()
def test_dinov2_computes_what_timms_does(tmp_path):
    torch.manual_seed(0)
    theirs = timm.create_model("vit_small_patch14_dinov2", depth=3, img_size=98).eval()
    for parameter in theirs.parameters():
        parameter += torch.randn_like(parameter) * (0.3 if parameter.ndim == 1 else 0.03)
    save_file(as_published(theirs.state_dict()), path := tmp_path / "model.safetensors")
    (ours := Dinov2(42, 2)).load_published(path)
    theirs.set_input_size(42)
    images = torch.randint(256, (2, 42, 42, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(theirs.pretrained_cfg[key]) for key in ("mean", "std"))
    normalised = ((images / 255 - mean) / std).movedim(-1, 1)
    (wanted,) = theirs.forward_intermediates(normalised, [1], intermediates_only=True)
    wanted = functional.layer_norm(wanted.movedim(1, -1), [384])
    torch.testing.assert_close(ours(images), wanted, atol=1e-4, rtol=1e-4)
    with pytest.raises(InputError, match="does not hold DINOv2's weights"):
        Dinov2(42, 4).load_published(path)


def test_the_metrics_are_those_of_the_observed_joints_alone():
    rng = np.random.default_rng(0)
    samples, truth = rng.normal(0, 0.1, (6, 19, 5, 2)), rng.normal(0, 0.1, (6, 5, 2))
    observed = (rng.random((6, 5)) < 0.6) | (np.arange(5) == 0)
    junk = np.where(observed[..., None], truth, np.nan)
    found = keypoint_metrics(*map(torch.tensor, (samples, junk, observed)))
    for at, seen in enumerate(observed):
        poses, label = samples[at][:, seen], truth[at][seen]
        errors, ordered = np.linalg.norm(poses.mean(0) - label, axis=1), np.sort(poses, axis=0)
        wanted = {
            "prob_loss": es_ensemble(label.ravel(), poses.reshape(19, -1), estimator="fair"),
            "joint_error": errors.mean(),
            "pck": 100 * np.mean(errors <= 0.1),
            "coverage80": 100 * np.mean((ordered[1] <= label) & (label <= ordered[-2])),
            "weight_pck": seen.sum(),
        }
        assert {name: found[name][at].item() for name in wanted} == pytest.approx(wanted)
    assert all(values.isfinite().all() for values in found.values())


@pytest.mark.parametrize(
    ("kind", "sees", "correlated", "one_spread"),
    [
        ("disco", True, True, False),
        ("marginal", False, True, False),
        ("gaussian", True, False, False),
        ("base", True, False, True),
    ],
)
@torch.no_grad()
def test_each_kind_of_network_is_what_its_row_says(kind, sees, correlated, one_spread):
    torch.manual_seed(0)
    network = KeypointNet(kind, 3, PIXELS, SMALL).eval()
    network.head.second.weight *= 30
    features = torch.randn(2, 4, 4, PIXELS.channels)
    noise = (2 * torch.rand(1, 5000, network.noise_size) - 1).expand(2, -1, -1)
    first, second = network(features, noise)
    assert torch.allclose(first, second) != sees
    assert ((first.T.corrcoef() - torch.eye(6)).abs().max() > 0.1) == correlated
    assert (first.std(0).max() < 1.1 * first.std(0).min()) == one_spread
    for extreme in (-1.0, 1.0):
        assert network(features, torch.full_like(noise[:, :1], extreme)).isfinite().all()
