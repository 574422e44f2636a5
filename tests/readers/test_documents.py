"""Documents in each format, and the clean-up of their text."""

import gzip
import io
import random
import re

import pytest

from qg_jax.errors import UserError
from qg_jax.generation.inputs import Selection, read_requests
from qg_jax.generation.requests import text_request
from qg_jax.readers.documents.document import Document, Edit
from qg_jax.readers.fields import Problems
from tests import documents


def read(path):
    (request,) = read_requests(path, Problems(path), Selection())
    return request


def prose(request):
    text, asides = request.document.text, request.document.asides
    spans = (span for span in request.document.paragraphs if span not in asides)
    return [" ".join(text[slice(*span)].split()) for span in spans]


@pytest.mark.parametrize("suffix", documents.WRITERS)
def test_each_format_gives_the_clean_text(suffix, tmp_path, monkeypatch):
    documents.WRITERS[suffix](path := tmp_path / f"chapter.{suffix}")
    request = read(path)
    assert prose(request) == documents.PARAGRAPHS
    assert request.document.terms == ({"spillway"} if suffix in ("html", "docx") else set())
    assert suffix == "srt" or "headings (2)" in request.notes[0]
    piped = io.BytesIO(gzip.compress(path.read_bytes()))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
    assert prose(read(type(path)("-"))) == documents.PARAGRAPHS


def test_a_scan_is_refused(tmp_path):
    documents.write_pdf(path := tmp_path / "scan.pdf", scanned=True)
    with pytest.raises(UserError, match=r"scan\.pdf has no text.*scan.*OCR"):
        read(path)


@pytest.mark.parametrize("suffix", ["pdf", "docx"])
def test_a_cut_file_is_named(suffix, tmp_path):
    documents.WRITERS[suffix](path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(UserError, match=f"cut.{suffix} (cannot be read|is a zip)"):
        read(path)


def test_webvtt_loses_its_notes_names_and_rolled_lines(tmp_path):
    (path := tmp_path / "talk.vtt").write_text(
        "WEBVTT\n\nintro\n00:01.000 --> 00:02.000 align:start\n<v Ann>Tea &amp; cake [Music]\n\n"
        "NOTE Ed timed\nthis in 2020\n\npart two\n00:02.000 --> 00:03.000\nTea &amp; cake [Music]\n"
        "came<00:02.500><c> at</c> 4\n"
    )
    assert prose(read(path)) == ["Tea & cake came at 4"]


PAGE = (
    "Bees hum in the lime trees all through the long days of summer, and so\nthe keeper hears them "
)


@pytest.mark.parametrize(
    ("text", "paragraphs"),
    [
        (
            "A well-\nknown reser-\n voir, pre-\nand post-\nWar.",
            ["A well-known reservoir, pre- and post-War."],
        ),
        ("The Zorv-\nish lake. Zorvish is old.", ["The Zorvish lake. Zorvish is old."]),
        (
            "It ﬂed[1][a].¹² Its 5 m² held 10³ x[i] and y[2] [3].",
            ["It fled. Its 5 m² held 10³ x[i] and y[2]."],
        ),
        (
            "It shut in 1871.Al left.See www.a.org/b.Cd now.",
            ["It shut in 1871. Al left. See www.a.org/b.Cd now."],
        ),
        (
            "THE CANAL WAS SOLD TO DENMARK. IT IS OLD.",
            ["The canal was sold to Denmark. It is old."],
        ),
        ("They are NATO, UN, EU, OECD, USA.", ["They are NATO, UN, EU, OECD, USA."]),
        (
            "Steps:\n1. Mix the clay\n2) Fire it\n   for a day",
            ["Steps:", "Mix the clay", "Fire it for a day"],
        ),
        (
            "The kiln was built by\nIda Berg in\n1972\nand it\n- so she said - held.",
            ["The kiln was built by Ida Berg in 1972 and it - so she said - held."],
        ),
        (
            "Bees sting only once\nThe wasp stings often",
            ["Bees sting only once", "The wasp stings often"],
        ),
        ("2.1 Early Years\nIt grew.\nLater Years\nIt shrank.", ["It grew.", "It shrank."]),
        ("<p class=a>A <b>kiln</b> &amp; **oven**.</p>\x1b[0m", ["A kiln & oven."]),
        ("The <b> tag and 2**3 stay.", ["The <b> tag and 2**3 stay."]),
        ("Spiced Cream", ["Spiced Cream"]),
        (
            f"On Bees 7\n{PAGE}from\n\fOn Bees 8\nafar.\n\nPage 8 of 9\n\nThey rest.",
            [" ".join(f"{PAGE}from afar.".split()), "They rest."],
        ),
    ],
)
def test_the_clean_up(text, paragraphs):
    assert prose(text_request(text, None, None, "")) == paragraphs


@pytest.mark.parametrize(
    ("text", "answer", "written"),
    [
        ("The govern-\nment paid.", "government", "govern-\nment"),
        ("The govern-\nment paid.", "govern-\nment", "govern-\nment"),
        ("It is cited as [12] here.", "[12]", "[12]"),
        ("• Bees hum\n• Ants dig", "• Ants", "• Ants"),
        ("It has <hl> twelve </hl> locks.", None, "twelve"),
    ],
)
def test_an_answer_is_found_in_the_users_own_text(text, answer, written):
    request = text_request(text, answer, None, "")
    assert text[slice(*request.document.in_original(request.answer))] == written


def test_stray_highlights_are_named():
    request = text_request("It has <hl> twelve locks.", None, None, "")
    assert "1 <hl> marks" in request.notes[0] and prose(request) == ["It has twelve locks."]


def test_edits_equal_the_same_edits_to_a_list_of_places():
    generator = random.Random(0)
    for _ in range(300):
        text = "".join(generator.choices(["a", "b", " ", "\n\n"], k=20))
        edges = sorted(generator.sample(range(1, len(text)), 6))
        edits = [Edit(*edges[i : i + 2], generator.choice(["", "X"])) for i in (0, 2, 4)]
        cells = list(enumerate(text))
        for start, end, new in reversed(edits):
            cells[start:end] = [(start, character) for character in new]
        edited = Document.plain(text).edited(edits)
        assert list(zip(edited.origins, edited.text, strict=True)) == cells
        kept = "".join(edited.text[slice(*span)] for span in edited.paragraphs)
        assert re.findall("[ab]", kept) == re.findall("[ab]", edited.text)


def test_any_text_keeps_its_ordinary_words_in_their_places():
    parts = ["kiln", "Oslo", "THE OLD", "-\n", "\n", "\n\n", "\f", "• ", "- ", "[1]", "ﬁ", "\xad"]
    parts += [".", "7", "$x$", "<hl>", "www.a.org", " ", " ", " "]
    generator = random.Random(0)
    for _ in range(1000):
        text = "kiln " + "".join(generator.choices(parts, k=14))
        document = text_request(text, None, None, "").document
        assert list(document.origins) == sorted(document.origins)
        edges = [edge for span in document.paragraphs for edge in span]
        assert edges == sorted(edges)
        for found in re.finditer("kiln|Oslo", document.text):
            assert text[slice(*document.in_original(found.span()))] == found[0]
            assert document.around(found.span())
