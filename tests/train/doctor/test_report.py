from pathlib import Path

from lxml import html
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from running import TINY, metrics_of, minitf
from toy import toy_pairs, write_pairs


def test_the_report_has_the_curves_the_same_samples_over_the_run_and_the_counts(trained):
    page = html.parse(trained / "report.html").getroot()
    assert len(page.xpath("//svg//g[starts-with(@id, 'axes_')]")) == 4
    tables = page.xpath("//table[@class = 'history']")
    assert len(tables) == 3
    for table in tables:
        assert len(table.xpath("tr")) >= 3
        last, reference = (cell.text for cell in table.xpath("tr/td")[-2:])
        assert last == reference == dict(toy_pairs())[table.findtext("caption")]
    for phrase in (
        "Training report: toy",
        "from Chinese to English",
        "toy.tsv",
        "gives the gist",
        "greedy",
        "--steps 600",
    ):
        assert phrase in page.text_content()
    assert "680 pairs" in page.text_content()
    assert all(link.startswith("#") for link in page.xpath("//@src | //@href | //@*[name() = 'xlink:href']"))


def test_the_report_explains_its_curves_and_lists_only_the_settings_that_were_used(trained, adapter, pretrained):
    own, tuned, lm = (
        html.parse(run / "report.html").getroot().text_content() for run in (trained, adapter, pretrained)
    )
    assert all(phrase in own.lower() for phrase in ("a lower loss is better", "learning rate", "gradient norm"))
    assert "adapter." in tuned and "adapter." not in own
    assert "vocabulary." in own and "vocabulary." not in tuned
    assert "decoding.beams" not in lm and "beam" not in lm.lower() and "translat" not in lm.lower()


def test_markup_in_the_data_shows_as_text():
    script = "<script>alert(1)</script>"
    pairs = [(script + source, script + target) for source, target in toy_pairs()]
    flags = ("--source-lang", "zh", "--target-lang", "en", "--steps", 2, "--decoding.beams", 1)
    minitf("train", "--data", write_pairs(Path("a.tsv"), pairs), *TINY, *flags).succeeded()
    minitf("doctor", "runs/translate", "--output", "again.html").succeeded()
    for file in ("runs/translate/report.html", "again.html"):
        page = html.parse(file).getroot()
        assert not page.xpath("//script") and script in page.text_content()


def test_a_tracker_gets_the_losses_only_when_it_is_asked_for(trained, toy_file, monkeypatch):
    assert not (trained / "logs").exists()
    minitf("train", "--data", toy_file, *TINY, "--steps", 10, "--report-to", "tensorboard").succeeded()
    events = EventAccumulator("runs/translate/logs/minitf").Reload().Scalars("loss")
    logged = [(line["step"], round(line["loss"], 4)) for line in metrics_of("runs/translate")]
    assert [(event.step, round(event.value, 4)) for event in events] == logged
    monkeypatch.setattr("minitf_train.find_spec", lambda _: None)
    minitf("train", "--report-to", "wandb").refused("pip install wandb")


def test_a_language_models_report_explains_its_own_scores(pretrained, instructed):
    for folder, phrases in (
        (pretrained, ("bits per byte", "compress", "toy.txt")),
        (instructed, ("Before fine-tuning", "reference")),
    ):
        text = html.parse(folder / "report.html").getroot().text_content()
        assert all(phrase in text for phrase in phrases) and "BLEU" not in text


def test_a_failed_runs_report_has_the_finding_and_the_way_on(toy_file):
    minitf("train", "--data", toy_file, *TINY, "--steps", 60, "--optim.learning-rate", 1e30).refused("NaN")
    minitf("doctor", "runs/translate", "--output", "failed.html").succeeded()
    text = html.parse("failed.html").getroot().text_content()
    assert all(phrase in text for phrase in ("hasn't ended", "learning-rate-too-high", "--resume"))
