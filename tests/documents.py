"""One short, model-written chapter, as people save it in each format."""

import html
import textwrap

TITLE, HEADING = "The Varden Canal", "Decline and Closure"
PARAGRAPHS = [
    "The Varden canal opened in 1871. Nora Quill designed twelve locks for the barges. The "
    "government built a reservoir at Sheffield in 1902. Barges carried limestone to the coast "
    "until 1938.",
    "A narrow channel for spare water is called a spillway. The harbour was deepened in 1954. "
    "Thomas Ekberg bought the warehouses in 1961. A trust restored the towpath in 1975.",
]
CLEAN = "\n\n".join(PARAGRAPHS)


def write_html(path):
    first, second = map(html.escape, PARAGRAPHS)
    first = first.replace("1871.", '1871.<sup><a href="#n1">1</a></sup>')
    first = first.replace("twelve locks", '<a href="l.html">twelve</a>\n  <i>locks</i>')
    path.write_text(
        "<!DOCTYPE html><title>Canal</title><script>var a = 'Bo sold it in 1999.'</script>"
        "<nav><a href=/>Home</a></nav><div class='cookie-bar'>We set cookies in 2019.</div>"
        f"<article><h1>{TITLE}</h1><p>{first}<p hidden>Al hid this in 2001.<h2>{HEADING}</h2>"
        f"<p>{second.replace('spillway', '<b>spillway</b>')}</p>"
        "<table><tr><th>Year<td>It was 1990.</table></article><footer>Ed came in 2020.</footer>"
    )


def write_docx(path):
    import docx

    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Ed made this in 2020."
    document.add_heading(TITLE, 0)
    document.add_paragraph(PARAGRAPHS[0])
    document.add_heading(HEADING, 1)
    paragraph = document.add_paragraph()
    for n, part in enumerate(PARAGRAPHS[1].partition("spillway")):
        paragraph.add_run(part).bold = n == 1
    document.add_table(1, 1).cell(0, 0).text = "It was 1990."
    document.save(path)


def write_pdf(path, scanned=False):
    """Its first paragraph runs on to page 2, past a footnote, a page number and a running head."""
    import matplotlib
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure

    first, second = (textwrap.wrap(paragraph, 46) for paragraph in PARAGRAPHS)
    assert first[1].endswith("The") and first[2].startswith("government")
    first[1:3] = f"{first[1]} gov-", first[2].removeprefix("gov")
    pages = [[TITLE, *first[:2]], [*first[2:], HEADING, *second]]
    with matplotlib.rc_context({"pdf.fonttype": 42}), PdfPages(path) as pdf:
        for number, lines in enumerate(pages, 1):
            page, height = Figure(figsize=(6, 8)), 0.8
            page.figimage([[0, 1], [1, 0]])
            texts = [(0.95, "Waterways of the North", 11), (0.04, str(number), 11)]
            texts += [(0.2, "Ed wrote a note in 2020.", 8)] * (number == 1)
            for line in lines:
                is_heading = line in (TITLE, HEADING)
                texts.append((height - 0.03 * is_heading, line, 16 if is_heading else 11))
                height -= 0.08 if is_heading else 0.022
            for y, line, size in [] if scanned else texts:
                page.text(0.1, y, line, fontsize=size)
            pdf.savefig(page)


def write_srt(path):
    cues, second = [], 0
    for paragraph in PARAGRAPHS:
        second += 5
        for line in textwrap.wrap(paragraph, 40):
            times = f"00:00:{second:02},000 --> 00:00:{second:02},900"
            cues.append(f"{len(cues) + 1}\n{times}\n<i>{line}</i>\n")
            second += 1
    path.write_text("\n".join(cues))


WRITERS = {"html": write_html, "docx": write_docx, "pdf": write_pdf, "srt": write_srt}
