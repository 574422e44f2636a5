"""Reads subtitles as the text that is spoken."""

import html
import re
from collections import Counter

from qg_jax.readers.documents.document import Block, Document
from qg_jax.readers.documents.layout import ENDS_SENTENCE

_PAUSE_MS = 2000
_SOUND = re.compile(r"\[[^\]]*\]|^\([^)]*\)$|[♪♫]+")
_SPEAKER = re.compile(r"^(?:(?:>>|[-–])\s*|[A-Z][A-Z .]{1,30}:\s+)+")
# WebVTT's comments, styles and cue names, which would be read as part of the cue before them.
_NOT_A_CUE = re.compile(r"(?m)^(?<=\n\n)(?:(?:NOTE|STYLE|REGION)\b(?:.+|\n(?!\n))*|.+(?=\n.*-->))")


def read_subtitles(text: str) -> Document:
    import pysubs2

    if text.lstrip().startswith("WEBVTT"):
        text = re.sub(r"<\d[\d:.]*>", "", _NOT_A_CUE.sub("", text))
    paragraphs: list[list[str]] = []
    counts, last_end, last_lines = Counter[str](), 0, list[str]()
    for cue in pysubs2.SSAFile.from_string(text):
        lines = [line.strip() for line in html.unescape(cue.plaintext).split("\n")]
        said = paragraphs[-1][-1] if paragraphs and paragraphs[-1] else "."
        is_pause = cue.start - last_end > _PAUSE_MS * (1 if ENDS_SENTENCE.search(said) else 2)
        if is_pause or not paragraphs:
            paragraphs.append([])
        # Automatic captions roll, and show each line again above the next.
        for line in (line for line in lines if line not in last_lines and not cue.is_comment):
            spoken, sounds = _SOUND.subn("", _SPEAKER.sub("", line))
            counts["sounds"] += sounds
            paragraphs[-1] += spoken.split()
        last_end, last_lines = cue.end, lines
    return Document.of_blocks((Block(" ".join(x)) for x in paragraphs), "subtitles", counts)
