"""Downloads, against a server on loopback."""

import gzip
import hashlib
import io
import zipfile
from collections import Counter

import pytest

from qg_jax.data import checksums, squad
from qg_jax.data.settings import PARTS, DataSettings
from qg_jax.data.sources import caveats
from qg_jax.errors import UserError
from qg_jax.models.contextual import elmo_loading
from qg_jax.runtime import assets
from tests import pretrained
from tests.publisher import serving
from tests.readers.test_readers import SQUAD

ZHOU = {"source.txt": "ida ran .", "target.txt": "who ran ?", "bio": "B O O", "case": "UP LOW LOW"}
DU = {
    "/train-v1.1.json": SQUAD.encode(),
    "/dev-v1.1.json": SQUAD.replace('"T"', '"Other"').encode(),
    "/doclist-test.txt": b"T\r\nGone\r\n",
}


@pytest.fixture
def served(monkeypatch, empty_cache):
    """The publishers' files, whose known rows and checksums become those of the samples here."""
    files = {}
    lines = {
        f"dev.txt.shuffle.{part}.{kind}": checksums.of_lines([line])
        for part in ("dev", "test")
        for kind, line in ZHOU.items()
    }
    digests = {name[1:]: hashlib.sha256(body).hexdigest() for name, body in DU.items()}
    monkeypatch.setattr(checksums, "ZHOU_ROWS", {"dev": 1, "test": 1})
    monkeypatch.setattr(checksums, "ZHOU_LINES", lines)
    monkeypatch.setattr(checksums, "FILES", digests)
    with serving(files) as site:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, url in (("SQUAD_URL", site), ("DU_URL", site), ("ZHOU_URL", f"{site}/z.zip")):
            monkeypatch.setattr(squad, name, url)
        monkeypatch.setattr(squad, "ZHOU_COPY_URL", f"{site}/copy")
        yield files


def zhou_zip(columns, end="\n"):
    """Files of the test set's names lie before it and after it, in other folders."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for folder in ("QG/dev", "raw/test", "QG/test", "QG/test_sample"):
            part = "dev" if folder == "QG/dev" else "test"
            for kind, line in columns.items():
                text = line if folder == f"QG/{part}" else "a sample"
                archive.writestr(f"redistribute/{folder}/dev.txt.shuffle.{part}.{kind}", text + end)
    return buffer.getvalue()


def zhou_copy(columns):
    return {
        f"/copy/dev.txt.shuffle.{part}.{kind}": line.encode()
        for part in ("dev", "test")
        for kind, line in columns.items()
    }


def write_zhou(folder, columns):
    (folder / "zhou").mkdir(parents=True)
    for kind, line in columns.items():
        (folder / "zhou" / f"dev.txt.shuffle.test.{kind}").write_text(line)


def test_missing_files_are_downloaded_once(served):
    served.update(DU)
    files, counts = squad.du_files("test"), Counter()
    served.clear()
    assert squad.du_files("test") == files
    assert [row.id for row in squad.read_du(files, counts)] == ["a", 7]
    assert counts == {"listed articles that the SQuAD files lack": 1}


def test_qg_jax_data_comes_before_a_download(served, tmp_path, monkeypatch):
    served["/dev-v1.1.json"] = b"{}"
    (own := tmp_path / "dev-v1.1.json.gz").touch()
    monkeypatch.setenv("QG_JAX_DATA", str(tmp_path))
    assert squad.squad_file("dev") == own


@pytest.mark.parametrize(
    ("body", "cause"), [((b"half", 8), "the transfer"), (b"<html>Sign in</html>", "its SHA-256")]
)
def test_a_broken_transfer_leaves_nothing(served, body, cause):
    served["/dev-v1.1.json"] = body
    with pytest.raises(UserError, match=rf"dev-v1\.1\.json failed: {cause}"):
        squad.squad_file("dev")
    assert list(assets.downloads_dir().iterdir()) == []


@pytest.mark.parametrize("end", ["\n", "\r\n", ""])
def test_the_zhou_archive_is_unpacked_by_folder(served, end):
    served["/z.zip"] = zhou_zip(ZHOU, end)
    (row,) = squad.read_zhou(squad.zhou_files("test"), Counter())
    assert (row.passage, row.answer) == (("ida ran .", (True, False, False)), (0, 3))
    assert len(list((assets.downloads_dir() / "zhou").iterdir())) == 8


@pytest.mark.parametrize(
    "body",
    [None, b"<html>Moved</html>", zhou_zip(ZHOU | {"target.txt": "who ?"})],
    ids=lambda _: "",
)
def test_the_second_source_stands_in_for_a_missing_or_altered_archive(served, body):
    served.update(zhou_copy(ZHOU) | ({"/z.zip": body} if body else {}))
    assert squad.read_zhou(squad.zhou_files("test"), Counter())[0].question == "who ran ?"
    assert len(list((assets.downloads_dir() / "zhou").iterdir())) == 8


def test_altered_downloads_are_refused_whole(served):
    served["/z.zip"] = zhou_zip(ZHOU | {"case": "UP\nUP"})
    served.update(zhou_copy(ZHOU | {"target.txt": "who ?"}))
    with pytest.raises(
        UserError, match=r"dev\.case has 2 rows.*target\.txt does not have the known"
    ):
        squad.zhou_files("test")
    assert list((assets.downloads_dir() / "zhou").iterdir()) == []


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    ("text", "cause"), [("who ?", "does not have the known checksum"), ("a\nb", "has 2 rows")]
)
def test_an_altered_zhou_file_is_refused(served, tmp_path, monkeypatch, is_cached, text, cause):
    served["/z.zip"] = zhou_zip(ZHOU)
    write_zhou(assets.downloads_dir() if is_cached else tmp_path, ZHOU | {"target.txt": text})
    monkeypatch.setenv("QG_JAX_DATA", str(tmp_path))
    with pytest.raises(UserError, match=rf"test\.target\.txt {cause}"):
        squad.zhou_files("test")


def test_compression_and_line_ends_alter_nothing(served, tmp_path, monkeypatch):
    for kind, line in ZHOU.items():
        body = gzip.compress(f"{line}\r\n".encode())
        (tmp_path / f"dev.txt.shuffle.test.{kind}.gz").write_bytes(body)
    monkeypatch.setenv("QG_JAX_DATA", str(tmp_path))
    assert squad.read_zhou(squad.zhou_files("test"), Counter())[0].question == "who ran ?"


def test_the_known_checksums_are_those_of_the_real_files(squad_dir):
    assert len(squad.zhou_files("dev") + squad.zhou_files("test")) == 8
    for path in (squad.squad_file("dev"), *(squad.du_files(part)[0] for part in PARTS)):
        body = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert hashlib.sha256(body).hexdigest() == checksums.FILES[path.name.removesuffix(".gz")]


def test_only_a_file_with_other_content_gets_a_caveat(squad_dir, tmp_path, monkeypatch):
    def flagged(split, **own):
        return [note.split()[0] for note in caveats(DataSettings(split, **own))]

    listed = {part: squad.du_files(part)[0].read_bytes() for part in PARTS}
    (tmp_path / "dev-v1.1.json.gz").symlink_to(squad.squad_file("dev"))
    (tmp_path / "train-v1.1.json").write_text(SQUAD)
    (tmp_path / "doclist-train.txt").write_bytes(listed["train"].replace(b"\n", b"\r\n"))
    (tmp_path / "doclist-dev.txt.gz").write_bytes(gzip.compress(listed["dev"].rstrip()))
    (tmp_path / "doclist-test.txt").write_bytes(listed["test"].partition(b"\n")[2])
    monkeypatch.setenv("QG_JAX_DATA", str(tmp_path))
    assert flagged("du") == ["train-v1.1.json", "doclist-test.txt"]
    assert flagged("zhou") == flagged("du", test="own.csv") == ["train-v1.1.json"]
    assert flagged("demo") == flagged("zhou", train="-") == []


@pytest.mark.parametrize(
    "body", [None, b"<html>Moved</html>", zhou_zip({"bio": "B"})], ids=lambda _: ""
)
def test_without_the_zhou_archive_the_error_offers_two_ways_on(served, body):
    served.update({"/z.zip": body} if body else {})
    with pytest.raises(UserError, match=r"(?s)zhou/dev.txt.shuffle.test.bio.*data.split=du"):
        squad.zhou_files("dev")


def test_elmo_is_downloaded_once_from_its_address(served, tmp_path):
    paths = pretrained.write_elmo(tmp_path).values()
    addresses = [f"{squad.SQUAD_URL}/{name}" for name in ("options.json", "weights.hdf5")]
    served["/options.json"] = (tmp_path / "options.json").read_bytes()
    with pytest.raises(UserError, match=r"404.*Set model\.elmo_weights"):
        elmo_loading.load(*addresses)
    served["/weights.hdf5"] = (tmp_path / "weights.hdf5").read_bytes()
    assert elmo_loading.load(*addresses).digest == elmo_loading.load(*paths).digest
    served.clear()
    assert elmo_loading.load(*addresses).description["layers"] == 2
