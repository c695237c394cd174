import numpy as np
import pytest
import torch
from matplotlib.image import imread

from minitf_hub import load
from minitf_hub.apps.drawing import draw_attention
from minitf_hub.inference.tracing import trace_generation

from running import minitf


def test_a_translators_maps_are_its_attention_weights_with_the_right_labels(trained):
    loaded = load(str(trained))
    traced = loaded.explain("老师明天买鱼。")
    assert [each.title for each in traced.maps] == ["encoder 1", "decoder 1", "cross 1"]
    cross = traced.maps[-1]
    assert "".join(cross.keys) == "老师明天买鱼。<eos>"
    assert "".join(cross.queries) == "Theteachersbuythefishtomorrow.<eos>"
    batch = loaded.tokenizer("老师明天买鱼。", text_target="The teachers buy the fish tomorrow.", return_tensors="pt")
    with torch.no_grad():
        output = loaded.model(**batch, output_attentions=True)
    np.testing.assert_allclose(cross.weights, output.cross_attentions[0][0], atol=1e-5)
    assert [best[0][1] for _, best in traced.steps] == pytest.approx(
        output.logits[0].softmax(-1).amax(-1).tolist(), abs=1e-5
    )
    assert all(token == best[0][0] for token, best in traced.steps)


def test_the_bytes_of_a_character_share_one_label_and_each_row_still_sums_to_one(pretrained):
    loaded = load(str(pretrained))
    [first, _] = loaded.explain("We buy 茶叶\n").maps
    assert first.keys == ["We", "buy", "␣", "茶", "叶", "↵"]
    np.testing.assert_allclose(first.weights.sum(axis=2), 1, atol=1e-5)
    assert not np.triu(first.weights, 1).any()
    given = loaded.tokenizer.encode("We buy")
    written = loaded.model.generate(torch.tensor([given]), do_sample=False, max_length=6)[0, len(given) :].tolist()
    assert all(
        token == best[0][0] for token, best in trace_generation(loaded.model, loaded.tokenizer, given, written).steps
    )


@pytest.mark.filterwarnings("error:Glyph")  # matplotlib's word for drawing a box
def test_both_forms_are_drawn_with_a_glyph_for_every_character(trained, pretrained):
    for model, name in ((trained, "a.png"), (pretrained, "b.png")):
        minitf("explain", model, "们們$^$", "--output", name).succeeded()
        assert imread(name).std() > 0
    minitf("explain", trained, "书", "--output", "a.png").refused("already exists")
    minitf("explain", trained, "书", "--output", "c.png", "--layers", 9).refused("cross 1")
    minitf("explain", trained, "书" * 100, "--output", "c.png").refused("at most 24")


@pytest.mark.parametrize("text", ["书", "老师明天买鱼" * 4])
def test_labels_are_upright_and_of_full_size_and_titles_never_collide(trained, text):
    figure = draw_attention(load(trained).explain(text).maps[:1])
    figure.draw_without_rendering()
    titles = [axes._left_title.get_window_extent() for axes in figure.axes]
    assert not titles[0].overlaps(titles[1]) and figure.get_figwidth() <= 9
    assert figure.axes[0].get_xticklabels()[0].get_rotation() == 0


def test_a_notebook_gets_attention_as_html_in_which_text_stays_text(pretrained):
    page = load(pretrained).explain("We <b>")._repr_html_()
    assert "decoder 2, head 2" in page and "&lt;" in page and "<b>" not in page
