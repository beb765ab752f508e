"""Merged assumptions do not contradict each other, and warnings reach every output."""

from copy import replace
from itertools import batched

import pytest
from hypothesis import given
from hypothesis import strategies as st

import meltpool_fast as mp
from meltpool_fast.engines.surrogate import SurrogateEngine
from meltpool_fast.results.assumptions import AssumptionMerger
from support.cli import invoke_command
from support.scan_paths import make_path


def merge_layers(*sentences_by_layer):
    merger = AssumptionMerger()
    for layer, sentences in enumerate(sentences_by_layer):
        merger.add_rows(sentences, [(layer, 10)])
    return merger.merge_sentences()


def predict_track(material="IN625", power_w=195, layer=0, **options):
    return mp.predict(make_path([0, 0, 1, 0], power_w, layer=layer), material, spot_um=80, **options)


@given(st.lists(st.floats(1e-6, 1e7), min_size=1, max_size=8), st.integers(0, 8))
def test_quantities_merge_into_their_range_in_any_grouping(waits_s, split_index):
    layers = [[f"IN625 waits {wait_s:g} s at 300 K."] for wait_s in waits_s]
    expected_range = " to ".join(dict.fromkeys(f"{limit(waits_s):g}" for limit in (min, max)))
    groups = [merge_layers(*group) for group in (layers[:split_index], layers[split_index:]) if group]
    assert merge_layers(*layers) == merge_layers(*groups) == (f"IN625 waits {expected_range} s at 300 K.",)


def test_sentence_that_holds_for_some_layers_names_them():
    bare, powder = ["Always.", "No powder."], ["Always.", "Powder of 40 um."]
    expected = ("Always.", "In layers 0, 3-4: No powder.", "In layers 1-2: Powder of 40 um.")
    assert merge_layers(bare, powder, powder, bare, bare) == expected
    assert merge_layers(*[expected] * 5) == expected
    assert merge_layers(*[bare, powder] * 50)[1] == "In 50 layers from 0 to 98: No powder."


@given(st.lists(st.sampled_from(["Recoat of 10 s.", "Wait of 60 s."]), min_size=2, max_size=12), st.integers(1, 5))
def test_merging_in_batches_gives_the_same_sentences(sentences, batch_size):
    merger = AssumptionMerger()
    for batch in batched(enumerate(sentences), batch_size, strict=False):
        batch_merger = AssumptionMerger()
        for layer, sentence in batch:
            batch_merger.add_rows([sentence], [(layer, 10)])
        merger.add_rows(batch_merger.merge_sentences(), [(layer, 10) for layer, _ in batch])
    assert sorted(merger.list_assumptions()) == sorted(merge_layers(*([sentence] for sentence in sentences)))


def test_joined_results_state_which_rows_an_assumption_is_for(tmp_path):
    pieces = [predict_track(layer_um=30), predict_track("316L", layer_um=90, preheat_k=500), predict_track(layer=1)]
    mp.write_results(pieces, tmp_path / "out.parquet")
    assumptions = mp.Result.join(pieces).assumptions
    assert mp.read_results(tmp_path / "out.parquet").assumptions == assumptions
    text = "\n".join(assumptions)
    assert "In part of layer 0: Model: 316L" in text
    assert "In layer 1: There is no powder" in text
    assert (text.count("um of powder"), text.count("30 to 90 um"), text.count("293.15 to 500 K")) == (1, 1, 1)


def test_layer_without_points_adds_no_assumption():
    scanned = predict_track(layer_um=40)
    assert mp.Result.join([scanned, predict_track(power_w=0, layer=1)]).assumptions == scanned.assumptions


@pytest.mark.parametrize("name", ["out.parquet", "run"])
def test_warnings_reach_every_output(tmp_path, monkeypatch, name):
    def evaluate_with_warning(engine, problem, evaluate_layer=SurrogateEngine.evaluate_layer):
        return evaluate_layer(engine, replace(problem, warnings=(f"Layer {problem.path.layer} is unsupported.",)))

    monkeypatch.setattr(SurrogateEngine, "evaluate_layer", evaluate_with_warning)
    monkeypatch.chdir(tmp_path)
    mp.write(mp.Build.from_paths([make_path([0, 0, 1, 0], z_mm=0.04 * n) for n in range(1, 16)]), "part.ovf")
    result = mp.predict(mp.read("part.ovf"), "IN625", spot_um=80)
    assert result.warnings[-15:] == [f"Layer {layer} is unsupported." for layer in range(15)]
    job = ["part.ovf", "--material", "IN625", "--spot", 80]
    texts = [str(result), str(result.assumptions), invoke_command("predict", *job, "-o", name).output]
    texts += [invoke_command("report", name).output, (tmp_path / "report.html").read_text("utf-8")]
    texts.append(str(mp.DataSet(name).compute_findings() if name == "run" else mp.read_results(name)))
    assert [text.count("Warning: Layer 3 is unsupported.") for text in texts] == [1] * len(texts)
    assert "5 more warnings" in texts[2]


def test_part_in_mid_air_is_the_first_assumption_and_a_warning():
    base = [make_path([0, 0, 1, 0], z_mm=0.04 * number) for number in range(1, 9)]
    build = mp.Build.from_paths([*base, make_path([[0, 0, 1, 0], [20, 5, 21, 5]], z_mm=0.36)])
    result = mp.predict(build, "IN625", spot_um=80)
    assert result.assumptions[0].startswith("Warning: Layer 8: a part starts in mid-air at x = 20.5 mm, y = 5.0 mm")
    assert result.assumptions[0] == f"Warning: {result.warnings[-1]}"
