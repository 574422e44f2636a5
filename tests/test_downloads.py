"""Downloads, against a server on loopback."""

import io
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from qg_jax import assets
from qg_jax.errors import UserError
from qg_jax.pretrained import elmo
from qg_jax.text import squad
from tests import pretrained
from tests.test_readers import SQUAD

ZHOU = {"source.txt": "ida ran .", "target.txt": "who ran ?", "bio": "B O O", "case": "UP LOW LOW"}


@pytest.fixture
def served(monkeypatch, empty_cache):
    """Maps a path to its bytes, or to (bytes, the length that is promised)."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in files:
                return self.send_error(404)
            body = files[self.path]
            body, length = body if isinstance(body, tuple) else (body, len(body))
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, url in (("SQUAD_URL", site), ("DU_URL", site), ("ZHOU_URL", f"{site}/z.zip")):
            monkeypatch.setattr(squad, name, url)
        yield files
        server.shutdown()


def zhou_zip(columns):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for part in ("dev", "test"):
            for kind, line in columns.items():
                archive.writestr(
                    f"redistribute/QG/{part}/dev.txt.shuffle.{part}.{kind}", line + "\n"
                )
    return buffer.getvalue()


def test_missing_files_are_downloaded_once(served):
    served["/train-v1.1.json"] = SQUAD.encode()
    served["/dev-v1.1.json"] = SQUAD.replace('"T"', '"Other"').encode()
    served["/doclist-test.txt"] = b"T\r\nGone\r\n"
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


def test_a_broken_transfer_leaves_nothing(served):
    served["/dev-v1.1.json"] = (b"half", 8)
    with pytest.raises(UserError, match=r"dev-v1\.1\.json failed: the transfer"):
        squad.squad_file("dev")
    assert list(assets.downloads_dir().iterdir()) == []


def test_the_zhou_archive_is_unpacked(served):
    served["/z.zip"] = zhou_zip(ZHOU)
    (row,) = squad.read_zhou(squad.zhou_files("test"), Counter())
    assert (row.passage, row.answer) == (("ida ran .", (True, False, False)), (0, 3))


@pytest.mark.parametrize(
    "body", [None, b"<html>Moved</html>", zhou_zip({"bio": "B"})], ids=lambda _: ""
)
def test_without_the_zhou_archive_the_error_offers_two_ways_on(served, body):
    served.update({"/z.zip": body} if body else {})
    with pytest.raises(UserError, match=r"(?s)zhou/dev.txt.shuffle.test.bio.*data.split=du"):
        squad.zhou_files("dev")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bio": "O O O"}, "bio, line 1: expected 3 marks with one answer"),
        ({"case": "UP"}, "case, line 1: expected 3 marks"),
        ({"target.txt": "a\nb"}, "target.txt has 2 lines"),
    ],
)
def test_misaligned_zhou_files_are_refused(served, change, message):
    served["/z.zip"] = zhou_zip(ZHOU | change)
    with pytest.raises(UserError, match=message):
        squad.read_zhou(squad.zhou_files("dev"), Counter())


def test_a_pipeline_comes_from_the_hub_or_the_error_gives_the_command(tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no route")

    def hub(repository, local_dir, **_):
        local_dir.mkdir()
        (local_dir / "config.cfg").write_text(repository)
        (local_dir / "meta.json").write_text('{"version": "3.7.1"}')

    monkeypatch.setenv("QG_JAX_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    with pytest.raises(UserError, match=r"(?s)no route.*-m spacy download en_core_web_trf"):
        assets.fetch_pipeline("en_core_web_trf")
    monkeypatch.setattr("huggingface_hub.snapshot_download", hub)
    folder = assets.fetch_pipeline("en_core_web_trf")
    assert (folder / "config.cfg").read_text() == "spacy/en_core_web_trf"
    assert assets.pipeline_identity("en_core_web_trf") == "en_core_web_trf-3.7.1"


def test_elmo_is_downloaded_once_from_its_address(served, tmp_path):
    paths = pretrained.write_elmo(tmp_path).values()
    addresses = [f"{squad.SQUAD_URL}/{name}" for name in ("options.json", "weights.hdf5")]
    served["/options.json"] = (tmp_path / "options.json").read_bytes()
    with pytest.raises(UserError, match=r"404.*Set model\.elmo_weights"):
        elmo.load(*addresses)
    served["/weights.hdf5"] = (tmp_path / "weights.hdf5").read_bytes()
    assert elmo.load(*addresses).digest == elmo.load(*paths).digest
    served.clear()
    assert elmo.load(*addresses).description["layers"] == 2
