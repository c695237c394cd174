from pathlib import Path

import numpy as np
import pytest
import torch
from browser import MARKUP, WIDTHS, opened
from lxml import html
from matplotlib.image import imread

from minitf_hub import load
from minitf_hub.trace.picture import draw_attention
from minitf_hub.trace.records import STAGES

from running import minitf
from toy import save_llama

SENTENCE = "老师明天买鱼。"


def test_a_translators_maps_are_its_attention_weights_with_the_right_labels(trained):
    loaded = load(str(trained))
    traced = loaded.explain(SENTENCE)
    assert [each.title for each in traced.maps] == ["encoder 1", "decoder 1", "cross 1"]
    cross = traced.maps[-1]
    assert "".join(cross.keys) == "老师明天买鱼。<eos>"
    assert "".join(cross.queries) == "Theteachersbuythefishtomorrow.<eos>"

    batch = loaded.tokenizer(SENTENCE, text_target="The teachers buy the fish tomorrow.", return_tensors="pt")
    with torch.no_grad():
        output = loaded.model(**batch, output_attentions=True)
    np.testing.assert_allclose(cross.weights, output.cross_attentions[0][0], atol=1e-5)
    assert [step.likeliest[0].probability for step in traced.steps] == pytest.approx(
        output.logits[0].softmax(-1).amax(-1).tolist(), abs=1e-5
    )
    assert all(step.token == step.likeliest[0].text for step in traced.steps)


def test_the_queries_keys_and_mask_are_those_that_give_the_weights(trained):
    for each in load(trained).explain(SENTENCE).maps:
        scores = torch.tensor(each.query @ each.key.swapaxes(1, 2)) / each.query.shape[-1] ** 0.5
        weights = scores.where(torch.tensor(each.allowed), -torch.inf).softmax(-1)
        np.testing.assert_allclose(each.weights, weights, atol=1e-5)
        assert each.allowed.all() == (each.kind != "decoder")


def test_each_step_has_the_beams_that_survive_it(trained):
    traced = load(trained).explain(SENTENCE)
    for step in traced.steps[:-1]:
        assert len(step.beams) == 4 and step.beams[0].text == step.written
    likelihood = np.prod([step.likeliest[0].probability for step in traced.steps[:3]])
    assert traced.steps[2].beams[0].probability == pytest.approx(likelihood, rel=1e-3)
    assert traced.candidates[0].text == traced.output


def test_labels_are_the_words_that_were_typed_and_got_and_marks_have_a_key(marked):
    traced = load(marked).explain("我們买328本书。")
    cross = traced.maps[-1]
    assert "".join(cross.keys) == "我們买328本书。<eos>" and "328" in cross.queries
    assert traced.output == "We buy 328 books." and "328 is something to keep" in traced.notes[0]


def test_the_terminal_gets_every_stage_in_two_screens_and_layers_go_deeper(trained, pretrained):
    for model, text in ((trained, SENTENCE), (pretrained, "We buy")):
        out = minitf("explain", model, text).succeeded().out
        assert all(f"{title} ({function})" in out for title, function, _ in STAGES.values())
        assert len(out.splitlines()) <= 100 and "head 2" not in out
        assert out.strip() == repr(load(model).explain(text))
        assert "decoder 1, head 2" in minitf("explain", model, text, "--layers", 1).succeeded().out


def test_an_imported_model_with_shared_keys_is_traced():
    save_llama("llama", "llama")
    minitf("import", "llama", "ours").succeeded()
    first = load("ours").explain("We buy").maps[0]
    assert [shape[1] for shape in first.shapes] == [4, 2, 2] and len(first.key) == 4


def test_the_bytes_of_a_character_share_one_label_and_each_row_still_sums_to_one(pretrained):
    loaded = load(pretrained)
    traced = loaded.explain("We buy 茶叶\n")
    assert loaded.model.config._attn_implementation == "sdpa"
    first = traced.maps[0]
    assert first.keys[:6] == ["We", "buy", "␣", "茶", "叶", "↵"]
    np.testing.assert_allclose(first.weights.sum(axis=2), 1, atol=1e-5)
    assert not np.triu(first.weights, 1).any()
    assert all(step.token == step.likeliest[0].text for step in traced.steps)


@pytest.mark.filterwarnings("error:Glyph")  # matplotlib's word for drawing a box
def test_both_forms_are_drawn_with_a_glyph_for_every_character(trained, pretrained):
    for model, name in ((trained, "a.png"), (pretrained, "b.png")):
        minitf("explain", model, "们們$^$", "--output", name).succeeded()
        assert imread(name).std() > 0
    minitf("explain", trained, "书", "--output", "a.png").refused("already exists")
    minitf("explain", trained, "书", "--output", "c.png", "--layers", 9).refused("cross 1")
    minitf("explain", trained, "书", "--output", "c.doc").refused(".html")
    minitf("explain", trained, " ").refused("text")
    minitf("explain", trained, "书" * 100_000).refused("1 to 5,000")


@pytest.mark.parametrize("text", ["书", "老师明天买鱼" * 4])
def test_labels_are_upright_and_of_full_size_and_titles_never_collide(trained, text):
    figure = draw_attention(load(trained).explain(text).maps[:1])
    figure.draw_without_rendering()
    titles = [axes._left_title.get_window_extent() for axes in figure.axes]
    assert not titles[0].overlaps(titles[1]) and figure.get_figwidth() <= 9
    assert figure.axes[0].get_xticklabels()[0].get_rotation() == 0


def test_text_stays_text_in_the_page_and_in_a_notebook(pretrained):
    traced = load(pretrained).explain("</script><b>We")
    page = html.fromstring(traced.as_html())
    assert page.findtext(".//h1").startswith("</script><b>We") and len(page.xpath("//script")) == 1
    assert not page.xpath("//*[@src or @href]")
    frame = html.fromstring(traced._repr_html_())
    assert frame.get("srcdoc") == traced.as_html() and frame.get("sandbox") == "allow-scripts"


@pytest.mark.slow
@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_in_a_browser_pointing_shows_where_a_token_looks_and_a_control_steps_through_decoding(trained, width):
    minitf("explain", trained, SENTENCE + MARKUP, "--output", "page.html").succeeded()
    traced = load(trained).explain(SENTENCE + MARKUP)
    cross = traced.maps[-1]
    with opened(Path("page.html").absolute().as_uri(), width) as page:
        page.locator("#links button").nth(2).hover()
        shown = page.locator("#links div div").all_inner_texts()
        shares = [int(text.partition("%")[0].replace("<1", "0")) for text in shown]
        assert shares == pytest.approx(100 * cross.weights[0, 2], abs=0.6)
        page.get_by_role("button", name="Next").click()
        assert traced.steps[1].written in page.locator("#written").inner_text()
        assert page.locator("#beams tr").count() == 4
        assert page.title() != "ran" and not page.locator("img").count()
        assert page.evaluate("document.fonts.ready.then(fonts => [...fonts].map(each => each.status))") == ["loaded"]
