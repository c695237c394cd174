"""Translators' files as their tools write them."""

import pytest

from minitf_hub.formats.toolkit import FUZZY, UNTRANSLATED
from minitf_hub.formats.xliff import LOCKED

from samples import pairs_of, po, read, save, xliff


def memory(*units):
    body = "".join(
        f"<tu>{''.join(f'<tuv xml:lang={code!r}><seg>{text}</seg></tuv>' for code, text in unit.items())}</tu>"
        for unit in units
    )
    return save("a.tmx", f'<tmx version="1.4"><header srclang="en-US"/><body>{body}</body></tmx>')


def test_regions_and_spellings_are_one_language_unless_a_flag_names_one_and_scripts_never_are():
    units = [
        {"en-US": "Color.", "zh-CN": "颜色。"},
        {"en-GB": "Colour.", "zh_CN": "色彩。"},
        {"EN": "Hue.", "zh-TW": "顏色。"},
    ]
    assert pairs_of(read(memory(*units[:2]))) == [("Color.", "颜色。"), ("Colour.", "色彩。")]
    assert pairs_of(read("a.tmx", languages=("en-GB", "zh"), flagged=True)) == [("", "颜色。"), ("Colour.", "色彩。")]
    assert pairs_of(read(memory(*units), languages=("en", "zh-TW"), flagged=True))[1:] == [
        ("Colour.", ""),
        ("Hue.", "顏色。"),
    ]


def test_formatting_codes_are_the_same_short_tags_on_both_sides_and_a_control_character_costs_nothing():
    bold, image = '<bpt i="1">{\\b </bpt>%s<ept i="1">}</ept>', '<ph>&lt;img src="a"/&gt;</ph>'
    unit = {"en-US": f"Press&#xB;{bold % 'Go'} on {image}.", "zh-CN": f"在{image}按{bold % '走'}。"}
    assert pairs_of(read(memory(unit))) == [("Press <1>Go</1> on <2/>.", "在<2/>按<1>走</1>。")]


@pytest.mark.parametrize("name", ["a.xlf", "a.sdlxliff", "a.mqxliff"])
def test_xliff_gives_each_translated_segment_and_counts_the_rest(name):
    units = """
    <trans-unit id="1"><source>一。二。</source>
      <seg-source><mrk mtype="seg" mid="1">一。</mrk><mrk mtype="seg" mid="2">二。</mrk></seg-source>
      <target><mrk mtype="seg" mid="1">One.</mrk> <mrk mtype="seg" mid="2"/></target></trans-unit>
    <trans-unit id="2"><source>嗨<x id="n" equiv-text="{{n}}"/><x id="b" ctype="lb"/><g id="g">再见</g></source>
      <target>Hi <x id="n" equiv-text="{{n}}"/><x id="b" ctype="lb"/><g id="g">bye</g></target></trans-unit>
    <group translate="no"><trans-unit id="3"><source>三</source><target>三</target></trans-unit></group>
    <trans-unit id="4"><source>四</source><target state-qualifier="fuzzy-match">five</target></trans-unit>
    <trans-unit id="5" approved="yes"><source>五</source>
      <target state-qualifier="fuzzy-match">five</target></trans-unit>"""
    corpus = read(save(name, xliff([], units)))
    assert pairs_of(corpus) == [("一。", "One."), ("嗨{{n}} <3>再见</3>", "Hi {{n}} <3>bye</3>"), ("五", "five")]
    assert corpus.drops.counts == {UNTRANSLATED: 1, LOCKED: 1, FUZZY: 1}


@pytest.mark.parametrize(
    ("language", "rule", "forms", "expected"),
    [
        ("zh_CN", "nplurals=1; plural=0;", ["%d 条"], [("%d notes", "%d 条")]),
        ("de", "nplurals=2; plural=n != 1;", ["eine", "%d viele"], [("One note", "eine"), ("%d notes", "%d viele")]),
        (
            "ar",
            "nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;",
            ["صفر", "واحد", "%d"],
            [("One note", "واحد"), ("%d notes", "%d")],
        ),
    ],
)
def test_a_plural_is_paired_with_the_source_form_that_fits_it(language, rule, forms, expected):
    entry = 'msgid "One note"\nmsgid_plural "%d notes"\n' + "".join(
        f'msgstr[{n}] "{form}"\n' for n, form in enumerate(forms)
    )
    corpus = read(save("a.po", f'{po([], language)}"Plural-Forms: {rule}\\n"\n\n{entry}'))
    assert (corpus.languages[0], pairs_of(corpus)) == ("en", expected)


@pytest.mark.parametrize(("charset", "language", "word"), [("GBK", "zh_CN", "打开"), ("KOI8-R", "ru", "Открыть")])
def test_a_po_files_charset_holds(charset, language, word):
    text = po([("Open", word)], language).replace("UTF-8\\n", f"{charset}\\nLast-Translator: {word}\\n")
    assert pairs_of(read(save("a.po", text, charset))) == [("Open", word)]
