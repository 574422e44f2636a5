"""Which version of a spaCy pipeline is used. Releases come from a server on loopback."""

import hashlib
import io
import json
import sys
import zipfile
from pathlib import Path

import pytest

from qg_jax.errors import UserError
from qg_jax.runtime import assets
from qg_jax.runtime.assets import releases
from tests.publisher import serving

NAME = "en_core_web_md"  # Nothing else uses it, so it is unlikely to be installed.


def write_pipeline(folder, version):
    folder.mkdir(parents=True)
    (folder / "config.cfg").touch()
    (folder / "meta.json").write_text(json.dumps({"version": version}))
    return folder


def version_of(folder):
    return json.loads((folder / "meta.json").read_text())["version"]


def wheel(version, says=None):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        meta = json.dumps({"version": says or version})
        archive.writestr(f"{NAME}/meta.json", meta)
        archive.writestr(f"{NAME}/{NAME}-{version}/meta.json", meta)
        archive.writestr(f"{NAME}/{NAME}-{version}/config.cfg", "")
    return buffer.getvalue()


def path_of(version):
    return f"/{NAME}-{version}/{NAME}-{version}-py3-none-any.whl"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Its own folder of pipelines, with no conda and no publisher."""
    monkeypatch.setenv("QG_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(releases, "RELEASES_URL", "file:///no-downloads-in-tests")
    monkeypatch.delenv("QG_JAX_PIPELINE_SOURCE", raising=False)
    (folder := tmp_path / "cache" / "spacy").mkdir(parents=True)
    return folder


@pytest.fixture
def served(cache, monkeypatch):
    files = {path_of("3.8.0"): wheel("3.8.0")}
    with serving(files) as site:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(releases, "RELEASES_URL", site)
        yield files


def test_the_release_wheel_is_fetched_once(served, cache):
    assert assets.pipeline_identity(NAME) == f"{NAME}-3.8.0"
    assert version_of(folder := assets.fetch_pipeline(NAME)) == "3.8.0"
    served.clear()
    assert assets.fetch_pipeline(NAME) == folder
    assert [path.name for path in cache.iterdir() if path.is_dir()] == [f"{NAME}-3.8.0"]


@pytest.mark.parametrize("version", ["3.7.1", "3.8.0"])
def test_a_cached_pipeline_needs_the_version_and_is_never_replaced(served, cache, version):
    cached = write_pipeline(cache / NAME, version)
    assert version_of(folder := assets.fetch_pipeline(NAME)) == "3.8.0"
    assert (folder == cached) == (version == "3.8.0")
    assert version_of(assets.fetch_pipeline(str(cached))) == version


@pytest.mark.parametrize("meta", ["{", "[]", '{"version": 3}'])
def test_a_damaged_cache_is_replaced(served, cache, meta):
    (write_pipeline(cache / f"{NAME}-3.8.0", "3.8.0") / "meta.json").write_text(meta)
    assert version_of(assets.fetch_pipeline(NAME)) == "3.8.0"


@pytest.mark.parametrize("version", ["3.7.1", "3.8.0"])
def test_an_installed_package_needs_the_version(served, tmp_path, monkeypatch, caplog, version):
    own = write_pipeline(tmp_path / "site" / NAME / f"{NAME}-{version}", version)
    (own.parent / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert version_of(folder := assets.fetch_pipeline(NAME)) == "3.8.0"
    assert (folder == own) == (version == "3.8.0") == (f"Not using {own}" not in caplog.text)
    assert assets.fetch_pipeline(str(own)) == own


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (None, "404"),
        ((b"half", 8), "the transfer"),
        (b"<html>Sign in</html>", "not a sound wheel"),
        (wheel("3.7.1"), "does not hold"),
        (wheel("3.8.0", says="3.7.1"), "it supplied version 3.7.1"),
    ],
    ids=lambda _: "",
)
def test_a_failed_fetch_changes_nothing_and_gives_the_command(served, cache, body, cause):
    write_pipeline(cache / NAME, "3.7.1")
    served.clear()
    served.update({path_of("3.8.0"): body} if body else {})
    wanted = rf"(?s){cause}.*no micromamba.*pip install .*{path_of('3.8.0')}"
    with pytest.raises(UserError, match=wanted):
        assets.fetch_pipeline(NAME)
    assert [version_of(path) for path in cache.iterdir() if path.is_dir()] == ["3.7.1"]


def test_a_known_wheel_must_have_its_checksum(served, monkeypatch):
    body = served[path_of("3.8.0")]
    monkeypatch.setitem(releases._WHEEL_SHA256, f"{NAME}-3.8.0", hashlib.sha256(body).hexdigest())
    served[path_of("3.8.0")] = body + b"x"
    with pytest.raises(UserError, match="its SHA-256 is"):
        assets.fetch_pipeline(NAME)
    served[path_of("3.8.0")] = body
    assert version_of(assets.fetch_pipeline(NAME)) == "3.8.0"


@pytest.mark.parametrize("is_named", [False, True])
def test_conda_forge_is_the_other_source(cache, tmp_path, monkeypatch, caplog, is_named):
    made = write_pipeline(tmp_path / "made" / "site-packages" / NAME / f"{NAME}-3.8.0", "3.8.0")
    (program := tmp_path / "bin" / "micromamba").parent.mkdir()
    program.write_text(
        f"#!{sys.executable}\nimport shutil, sys\n"
        f"assert sys.argv[-1] == 'spacy-model-{NAME}=3.8.0'\n"
        f"shutil.copytree({str(made.parents[2])!r}, sys.argv[sys.argv.index('--prefix') + 1])"
    )
    program.chmod(0o755)
    monkeypatch.setenv("QG_JAX_PIPELINE_SOURCE", "conda-forge" * is_named)
    caplog.set_level("INFO", "qg_jax")
    assert version_of(assets.fetch_pipeline(NAME)) == "3.8.0"
    assert (releases.RELEASES_URL in caplog.text) != is_named


def test_a_mirror_takes_the_publishers_place(cache, tmp_path, monkeypatch):
    (path := Path(f"{tmp_path}/mirror{path_of('3.8.0')}")).parent.mkdir(parents=True)
    path.write_bytes(wheel("3.8.0"))
    monkeypatch.setenv("QG_JAX_PIPELINE_SOURCE", f"{(tmp_path / 'mirror').as_uri()}/")
    assert version_of(assets.fetch_pipeline(NAME)) == "3.8.0"


def test_a_wrong_source_is_named(cache, monkeypatch):
    monkeypatch.setenv("QG_JAX_PIPELINE_SOURCE", "3.7.1")
    with pytest.raises(UserError, match=r"QG_JAX_PIPELINE_SOURCE must .* not '3\.7\.1'"):
        assets.fetch_pipeline(NAME)
