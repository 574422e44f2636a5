"""What the cache keeps of a user's text, and who can read it."""

import io
import os
import stat
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from qg_jax.data import piped
from qg_jax.data.prepare import find_sources, prepare_corpus, prepare_store, source_digests
from qg_jax.data.settings import PARTS, DataSettings
from qg_jax.models.contextual import bert_loading
from qg_jax.models.contextual.bert_cache import CachedReader
from qg_jax.runtime import assets
from qg_jax.runtime.journal import open_journal

TABLE = "context,answer,question\n" + "".join(
    f"Ida built kiln {n}.,Ida,Who built kiln {n}?\n" for n in range(10)
)
HEX = 20 * "a"
WORDING = [(["a", "b"], ["b"])]


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "mine.csv").write_text(TABLE)
    (tmp_path / "glove.txt").write_text("kiln 1 2\nbuilt 3 4\n")
    return {"train": str(tmp_path / "mine.csv"), "vectors": str(tmp_path / "glove.txt")}


@pytest.fixture
def pipe(monkeypatch):
    return lambda text: monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode()))
    )


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def entries(cache):
    return [path for path in cache.glob("*/*") if path.parent.name != "spacy"]


def corpus_of(**keys):
    sources = find_sources(data := DataSettings(**keys))
    return prepare_corpus(data, sources), source_digests(sources)


def test_entries_are_private_and_a_shared_cache_stays_open(empty_cache, files, tiny_bert, tmp_path):
    corpus_of(**files)
    CachedReader(bert_loading.load(str(tiny_bert)), 512, True, True).inputs(WORDING, 2, 1)
    with open_journal(tmp_path / "out.jsonl", "job"):
        assert sorted(map(mode, entries(empty_cache))) == 2 * [0o600] + 4 * [0o700]
    assert mode(empty_cache) == mode(empty_cache / "prepared") == 0o777


def test_open_entries_are_closed_and_other_files_are_left_alone(tmp_path, monkeypatch):
    folders = f"examples-{HEX}", f"lexicon-{HEX}", f".examples-{HEX}.0123abcd.partial", "notes"
    names = f"prepared/bert-{HEX}.sqlite", f"jobs/{HEX}.sqlite", "jobs/run.sh", "inputs/mine.csv"
    for name in folders:
        (tmp_path / "prepared" / name).mkdir(parents=True)
    for name in (*names, f"inputs/stdin-{HEX}", "inputs/.incoming-7.0123abcd.partial"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setenv("QG_JAX_CACHE", str(tmp_path))
    assets.cache_dir()
    assert [mode(tmp_path / "prepared" / name) for name in folders] == [0o700, 0o700, 0o700, 0o777]
    assert [mode(tmp_path / name) for name in names] == [0o600, 0o600, 0o666, 0o666]
    assert os.listdir(tmp_path / "inputs") == ["mine.csv"]  # noqa: PTH208


def test_another_user_of_the_cache_gets_entries_of_their_own(empty_cache, files, monkeypatch):
    data = DataSettings(**files)
    store, theirs = prepare_store(data, "test"), assets.private_file("jobs", "job")
    monkeypatch.setattr(os, "geteuid", lambda: 4242)
    monkeypatch.setattr(os, "access", lambda path, _: bool(mode(Path(path)) & stat.S_IROTH))
    assert assets.private_file("jobs", "job") == theirs.with_name("job-4242")
    assert prepare_store(data, "test").labels.parent.name == f"{store.labels.parent.name}-4242"


def test_piped_text_gives_what_its_file_gives_and_is_not_kept(empty_cache, files, pipe):
    """A run resumes if its digests, vocabulary and vectors are those that it began with."""
    pipe(TABLE)
    found, digests = corpus_of(**files | {"train": "-"})
    assert not entries(empty_cache)
    wanted, file_digests = corpus_of(**files)
    assert digests == file_digests and found.vocabulary == wanted.vocabulary
    assert_array_equal(found.vectors.table, wanted.vectors.table, strict=True)
    for ours, theirs in ((found.stores[part], wanted.stores[part]) for part in PARTS):
        assert [*map(ours.example, range(len(ours)))] == [*map(theirs.example, range(len(theirs)))]


def test_a_bad_piped_row_is_named_and_not_kept(cli, tiny, empty_cache, pipe):
    pipe(f"{TABLE}a b,c,d?\n")
    status, _, error = cli("prepare", *tiny, "--config.data.train=-")
    assert status == 2 and "standard input, line 12: the answer 'c'" in error
    assert not entries(empty_cache)


def test_berts_vectors_of_piped_text_are_reused_but_not_kept(empty_cache, tiny_bert, pipe):
    pipe(TABLE)
    piped.digest()
    reader = CachedReader(bert_loading.load(str(tiny_bert)), 512, True, True)
    first = reader.inputs(WORDING, 2, 1)
    reader._run = None
    assert_array_equal(reader.inputs(WORDING, 2, 1), first)
    assert first.any() and not entries(empty_cache)


def test_a_job_on_piped_text_that_stops_leaves_none_behind(
    generate, empty_cache, tmp_path, pipe, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("qg_jax.generation.generate._reported", interrupt)
    (path := tmp_path / "mine.csv").write_text(TABLE)
    pipe(TABLE)
    for source, journals in (("-", 0), (path, 1)):
        flags = "--input", source, "--input_format=csv", "--output", tmp_path / "out.jsonl"
        assert generate(*flags)[0] == 130
        assert len(list(empty_cache.glob("jobs/*"))) == journals
