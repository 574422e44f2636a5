"""FLOP counts from a few traces, against the formulas and against a trace at other lengths."""

import dataclasses
from contextlib import closing

import jax
import numpy as np
import pytest

from qg_jax.bench.flops import FlopCounter, Flops, count_products, needed_flops
from qg_jax.bench.workload import Timed, Workload, load_corpus
from qg_jax.data.buckets import Shape
from qg_jax.models.architecture import Architecture
from qg_jax.models.t5.settings import T5Settings
from tests import pretrained, toy


def test_needed_flops_count_the_products_of_each_pass():
    forward = Flops(encoder=10_000, decoder_step=100, output_layer=1)
    assert needed_flops("greedy", forward, 3, 1) == 10_303
    assert needed_flops("xent", forward, 3, 1) == 30_906
    assert needed_flops("scst", forward, 3, 1) == 30_000 + 2 * 906 + 303


def test_scst_on_beams_needs_no_greedy_search():
    small = toy.changed(data={"vocab_size": 50, "max_train_examples": 40})
    corpus, found = load_corpus(small, synthetic=True), {}
    for beams in (False, True):
        keys = {"samples": 2, "baseline": "samples", "beam_samples": beams}
        with closing(Workload("scst", toy.changed(small, scst=keys), corpus)) as workload:
            group = workload.sample[0]
            ten_steps = [np.full((len(bucket.rows), 2), 10) for bucket in group.buckets]
            found[beams] = workload.account([group], Timed(0, 0, ten_steps, None))
    with closing(Workload("xent", small, corpus)) as workload:
        reference = workload.account([group], Timed(0, 0, ten_steps, None)).flops
        no_steps = [0 * steps for steps in ten_steps]
        encoder = workload.account([group], Timed(0, 0, no_steps, None)).flops
    assert found[True].flops == pytest.approx(encoder + 3 * (reference - encoder))
    assert found[False].flops > found[True].flops


def test_the_papers_model_has_the_flops_of_its_equations():
    e, h, n, a, hops = toy.EMBED, 12, 9, 3, 2  # Its sizes, and the source's and answer's lengths.

    def bilstm(inputs):
        return 2 * (inputs + h // 2) * 4 * (h // 2)

    word_level = (n + a) * e * h + n * a * (h + e) + n * bilstm(2 * e + 23)
    hidden_level = a * bilstm(e) + (n + a) * (e + h) * h + 2 * n * a * h + n * bilstm(2 * h)
    hop = 2 * n * n * h + n * (3 * h * h + 3 * 2 * h * h)
    encoder = word_level + hidden_level + hops * hop + 2 * n * h * h + 2 * h * h
    step = (e + h) * (e + 4 * h) + 2 * h * h + 2 * n * h + 2 * h * e  # The copy gate is no product.
    wanted = Flops(2 * encoder, 2 * step, 2 * toy.VOCABULARY.size * e, 0, False)
    assert FlopCounter(toy.weights()[0])(n, a) == pytest.approx(wanted)


def test_the_transformer_has_the_flops_of_its_equations():
    architecture, e, w, inner, n, time = toy.weights(toy.TRANSFORMER)[0], toy.EMBED, 12, 10, 9, 5
    encoder = n * (e * w + 2 * (4 * w * w + 2 * n * w + 2 * w * inner + 2 * w * w) + w)
    step = e * w + 2 * (6 * w * w + 2 * (time + n) * w + 2 * w * inner) + 2 * w
    wanted = Flops(2 * encoder, 2 * step, 2 * architecture.vocabulary.output_size * w, 0, True)
    assert FlopCounter(architecture)(n, 0, time=time) == pytest.approx(wanted)


@pytest.mark.parametrize("mode", ["tuned", "frozen"])
def test_berts_flops_follow_its_pieces_and_count_as_trained_only_if_it_is(mode, tiny_bert):
    keys = {"bert": mode, "bert_name": str(tiny_bert), "graph": "dynamic", "hops": 1}
    architecture = Architecture(dataclasses.replace(toy.SETTINGS.model, **keys), toy.VOCABULARY, 8)
    batch = toy.batch_of(toy.examples(1), Shape(37, 5, 0), architecture=architecture)
    whole = jax.make_jaxpr(lambda x: architecture.bind({}, x).encode(batch, None))(
        architecture.shapes
    )
    count = FlopCounter(architecture)
    flops, shorter = count(37, 5, room=37), count(37, 5, room=20)
    assert flops.encoder + flops.frozen_encoder == pytest.approx(count_products(whole))
    assert (shorter.encoder < flops.encoder) == (mode == "tuned") == (flops.frozen_encoder == 0)


def test_t5s_encoder_has_the_flops_of_its_layers():
    settings = T5Settings(t5_name=str(pretrained.t5_folder()), lora_rank=0)
    n, heads, width, inner = 20, 10, pretrained.WIDTH, pretrained.INNER
    block = n * (4 * width * heads + 3 * width * inner) + 2 * n * n * heads
    for_the_decoder = 2 * 2 * n * width * heads  # The keys and values of its two blocks.
    found = FlopCounter(toy.weights(settings)[0])(n, 2)
    assert found.encoder == pytest.approx(2 * (block + for_the_decoder))
