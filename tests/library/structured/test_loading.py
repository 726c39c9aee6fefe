"""Layers that are built on the meta device and then loaded, as large models are."""

import copy
import itertools

import pytest
import torch
from torch import nn

from disco.errors import InputError
from disco.structured import ChainCRF, DenseCRF, PairMlp, RegionGraph, Table, infer

OUTSIDE, BEGIN, INSIDE = range(3)
BIO = [[True, True, False], [True, True, True], [True, True, True]]
FIRST = [True, True, False]


def spans(form=list):
    return ChainCRF(3, allowed=form(BIO), allowed_start=form(FIRST))


def trained(module):
    torch.manual_seed(0)
    for weight in module.parameters():
        weight.data += torch.randn_like(weight)
    return module


def best_spans(crf, scores):
    """By enumeration, for one sentence's scores (N, 3)."""

    def total(tags):
        pairs = list(itertools.pairwise(tags))
        if tags[0] == INSIDE or (OUTSIDE, INSIDE) in pairs:
            return -torch.inf
        links = sum(crf.transitions[pair] for pair in pairs)
        return scores[range(len(tags)), tags].sum() + links + crf.start[tags[0]] + crf.end[tags[-1]]

    return list(max(itertools.product(range(3), repeat=len(scores)), key=total))


def assert_tags_as(found, source):
    scores = 3 * torch.randn(8, 3, 3) + torch.tensor([2, 0, 2])
    assert found(scores).mode.tolist() == [best_spans(source, sentence) for sentence in scores]


def loaded_on_meta(build, state, assign):
    with torch.device("meta"):
        module = build()
    module = module if assign else module.to_empty(device="cpu")
    module.load_state_dict(state, assign=assign)
    return module


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("form", [list, torch.tensor])
def test_a_chain_keeps_its_weights_and_rules(form, assign):
    source = trained(spans())
    assert_tags_as(loaded_on_meta(lambda: spans(form), source.state_dict(), assign), source)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("rules", [{}, {"allowed_end": FIRST}], ids=["no rules", "other rules"])
def test_the_rules_that_it_is_built_with_hold_whatever_is_loaded(rules, assign):
    source = trained(ChainCRF(3, **rules))
    found = loaded_on_meta(spans, source.state_dict(), assign)
    assert_tags_as(found, source)
    assert torch.equal(found.state_dict()["rules"], spans().state_dict()["rules"])


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (spans, {"transitions": (3, 3), "start": (3,), "end": (3,)}),
        (lambda: ChainCRF(3), {"transitions": (3, 3), "start": (3,), "end": (3,)}),
        (lambda: DenseCRF(3), {"weights": (2,), "compatibility": (2, 3, 3), "log_widths": (3,)}),
    ],
)
def test_the_weights_of_earlier_releases_load_strictly(build, shapes):
    state, module = {name: torch.randn(shape) for name, shape in shapes.items()}, build()
    module.load_state_dict(state, strict=True)
    torch.testing.assert_close(dict(module.named_parameters()), state)


@pytest.mark.parametrize(
    "build", [spans, lambda: DenseCRF(3), lambda: Table((2, 3)), lambda: PairMlp((2, 3), 4)]
)
def test_a_layer_that_nothing_is_loaded_into_has_its_first_values(build):
    torch.manual_seed(0)
    wanted = build().state_dict()
    torch.manual_seed(0)
    with torch.device("meta"):
        module = build()
    assert all(weight.is_meta for weight in module.parameters())
    module = copy.deepcopy(module).to_empty(device="cpu")
    assert {type(weight) for weight in module.parameters()} == {nn.Parameter}
    torch.testing.assert_close(module.state_dict(), wanted)
    trained(module).reset_parameters()
    torch.testing.assert_close(module.state_dict(), wanted)


def test_a_graph_may_be_built_beside_such_a_layer():
    with torch.device("meta"):
        graph = RegionGraph.chain(2, 2)
    potentials = {"unary": torch.eye(2)[None], "distance1": torch.zeros(1, 1, 2, 2)}
    assert infer(graph, potentials).labels.tolist() == [[0, 1]]


@pytest.fixture(scope="module")
def transformers():
    import transformers  # Only the process that runs these tests waits for it.

    return transformers


@pytest.fixture
def config(transformers):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    return transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)


def tagger_class(transformers, form):
    class Tagger(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert = transformers.BertModel(config, add_pooling_layer=False)
            self.classifier, self.crf = nn.Linear(config.hidden_size, 3), spans(form)
            self.post_init()

        def scores(self, pieces):
            return self.classifier(self.bert(pieces).last_hidden_state)

    return Tagger


@pytest.mark.parametrize("form", [list, torch.tensor])
def test_a_hugging_face_tagger_is_saved_and_loaded_and_tags_alike(
    transformers, config, form, tmp_path
):
    kind = tagger_class(transformers, form)
    source = trained(kind(config)).eval()
    source.save_pretrained(tmp_path)
    found = kind.from_pretrained(tmp_path)
    pieces, words = torch.randint(20, (12, 6)), torch.tensor([[0, 1, 0, 1, 1, 0]]).bool()
    tags, scores = found.crf(found.scores(pieces), words).mode, source.scores(pieces)[:, words[0]]
    assert tags[:, words[0]].tolist() == [best_spans(source.crf, sentence) for sentence in scores]
    assert (tags[:, ~words[0]] == -1).all()
    assert_tags_as(found.crf, source.crf)


def test_a_chain_on_a_pretrained_network_starts_at_zero_with_its_rules(
    transformers, config, tmp_path
):
    transformers.BertModel(config).save_pretrained(tmp_path)
    torch.use_deterministic_algorithms(True)  # It fills empty memory with NaN.
    try:
        crf = tagger_class(transformers, list).from_pretrained(tmp_path).crf
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(crf.state_dict(), spans().state_dict())
    assert_tags_as(crf, spans())


def test_rules_that_neither_the_code_nor_the_file_holds_are_refused(transformers, config, tmp_path):
    transformers.BertModel(config).save_pretrained(tmp_path)
    crf = tagger_class(transformers, torch.tensor).from_pretrained(tmp_path).crf
    with pytest.raises(InputError, match="Give them as lists"):
        crf(torch.zeros(1, 2, 3))
