"""Writes questions as an Anki deck."""

import hashlib
import html
import itertools
import json
import sqlite3
import time
import zipfile
from collections.abc import Iterable
from contextlib import closing
from typing import IO

from qg_jax.writers.quiz import Item

_NOTE_TYPE = 1_734_905_281  # Fixed, so that all our decks share one in a user's collection.
_FRONT = "{{Question}}{{Options}}"
_BACK = '{{FrontSide}}<hr id="answer"><b>{{Answer}}</b><p class="sentence">{{Sentence}}</p>'
_STYLE = """.card { font: 20px/1.4 sans-serif; max-width: 36em; margin: 1em auto; }
.sentence { font-size: 16px; opacity: 0.75; }"""


def write_deck(items: Iterable[Item], name: str, file: IO[bytes]) -> None:
    """Importing the same question again updates its card, and does not add another."""
    import genanki

    note_type = genanki.Model(
        _NOTE_TYPE,
        "qg_jax question",
        fields=[{"name": field} for field in ("Question", "Options", "Answer", "Sentence")],
        templates=[{"name": "Question", "qfmt": _FRONT, "afmt": _BACK}],
        css=_STYLE,
    )
    deck = genanki.Deck((1 << 30) + int(hashlib.sha256(name.encode()).hexdigest()[:7], 16), name)
    for position, item in enumerate(items):
        options = "".join(f"<li>{_text(choice)}</li>" for choice in item.choices)
        fields = [
            _text(item.question),
            f'<ol type="A">{options}</ol>' if len(item.choices) > 1 else "",
            _text(item.answer),
            f"{_text(item.before)}<b>{_text(item.answer)}</b>{_text(item.after)}",
        ]
        guid = genanki.guid_for(item.question, item.answer, item.sentence)
        deck.add_note(genanki.Note(note_type, fields, guid=guid, due=position))
    # genanki's own writer leaves a copy of the deck among the temporary files.
    with closing(sqlite3.connect(":memory:")) as database, zipfile.ZipFile(file, "w") as archive:
        now = time.time()
        genanki.Package(deck).write_to_db(database.cursor(), now, itertools.count(int(1000 * now)))
        database.commit()
        archive.writestr("collection.anki2", database.serialize(), zipfile.ZIP_DEFLATED)
        archive.writestr("media", json.dumps({}))


def _text(text: str) -> str:
    """Anki acts on [sound:...] and [latex], and parts its fields by a control character."""
    return html.escape(text).replace("[", "&#91;").replace("\x1f", " ")
