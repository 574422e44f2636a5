"""Which version of a spaCy pipeline is used. Releases come from a server on loopback."""

import hashlib
import io
import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from qg_jax import config
from qg_jax.data.prepare import find_sources, prepare_corpus
from qg_jax.errors import UserError
from qg_jax.export.folder import BUNDLED, load_model
from qg_jax.runtime import assets
from qg_jax.runtime.assets import releases
from qg_jax.stored.workdir import Workdir
from qg_jax.text.vocab import FIRST_WORD
from qg_jax.training import warm_start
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
    for name in ("QG_JAX_PIPELINES", "QG_JAX_PIPELINE_SOURCE"):
        monkeypatch.delenv(name, raising=False)
    (folder := tmp_path / "cache" / "spacy").mkdir(parents=True)
    return folder


@pytest.fixture
def served(cache, monkeypatch):
    files = {path_of(version): wheel(version) for version in ("3.7.1", "3.8.0")}
    with serving(files) as site:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(releases, "RELEASES_URL", site)
        yield files


def test_the_release_wheel_is_fetched_once(served, cache):
    assert assets.pipeline_identity(NAME) == f"{NAME}-3.8.0"
    assert version_of(folder := assets.fetch_pipeline(NAME)) == "3.8.0"
    served.clear()
    assert assets.fetch_pipeline(NAME) == folder == cache / NAME
    assert [path.name for path in cache.iterdir() if path.is_dir()] == [NAME]


def test_a_cache_of_another_version_is_mended_and_kept(served, cache, monkeypatch, caplog):
    write_pipeline(cache / NAME, "3.7.1")
    assert assets.pipeline_identity(NAME) == f"{NAME}-3.8.0"
    assert version_of(assets.fetch_pipeline(NAME)) == "3.8.0"
    assert f"The cache held {NAME} 3.7.1" in caplog.text
    served.clear()
    monkeypatch.setenv("QG_JAX_PIPELINES", f"{NAME}==3.7.1")
    assert version_of(assets.fetch_pipeline(NAME)) == "3.7.1"
    assert assets.pipeline_identity(NAME) == f"{NAME}-3.7.1"


def test_another_version_is_fetched_beside_the_usual_one(served, cache, monkeypatch):
    write_pipeline(cache / NAME, "3.8.0")
    monkeypatch.setenv("QG_JAX_PIPELINES", f"en_core_web_sm==3.8.0, {NAME}==3.7.1")
    assert version_of(assets.fetch_pipeline(NAME)) == "3.7.1"
    assert version_of(cache / NAME) == "3.8.0"


@pytest.mark.parametrize("meta", ["{", "[]", '{"version": 3}'])
def test_a_damaged_cache_is_replaced(served, cache, caplog, meta):
    (write_pipeline(cache / NAME, "3.8.0") / "meta.json").write_text(meta)
    assert version_of(assets.fetch_pipeline(NAME)) == "3.8.0" and "Replacing" in caplog.text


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
    wanted = rf"(?s){cause}.*no micromamba.*is version 3\.7\.1.*pip install .*{path_of('3.8.0')}"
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


@pytest.mark.parametrize("variable", ["QG_JAX_PIPELINES", "QG_JAX_PIPELINE_SOURCE"])
def test_a_wrong_variable_is_named(cache, monkeypatch, variable):
    monkeypatch.setenv(variable, "3.7.1")
    with pytest.raises(UserError, match=rf"{variable} must .* not '3\.7\.1'"):
        assets.fetch_pipeline(NAME)


@pytest.fixture(scope="module")
def real():
    return {name: assets.fetch_pipeline(name) for name in ("en_core_web_sm", "en_core_web_lg")}


def test_finetune_recovers_from_a_first_try_with_other_vectors(real, cache, monkeypatch):
    from spacy.vectors import Vectors

    if real["en_core_web_lg"].parent.name != "spacy":
        pytest.skip("en_core_web_lg is installed, so the cache is not read")
    (cache / "en_core_web_sm").symlink_to(real["en_core_web_sm"])
    (old := write_pipeline(cache / "en_core_web_lg", "3.7.1") / "vocab").mkdir()
    Vectors(data=np.ones((2, 300), np.float32), keys=["the", "?"]).to_disk(old)
    caps = {"data.max_train_examples": "4", "data.max_eval_examples": "1"}
    data, start = config.resolve("finetune", caps).data, load_model(BUNDLED)

    def first_command():
        return warm_start.extended(start, prepare_corpus(data, find_sources(data)))[0]

    monkeypatch.setenv("QG_JAX_PIPELINES", "en_core_web_lg==3.7.1")
    with pytest.raises(UserError, match=r"same source.*en_core_web_lg 3\.7\.1.*Unset that"):
        first_command()
    monkeypatch.delenv("QG_JAX_PIPELINES")

    def fetch(source, name, version, target):
        ignored = shutil.ignore_patterns("vectors")
        shutil.copytree(real[name], target, ignore=ignored)
        (target / "vocab" / "vectors").symlink_to(real[name].resolve() / "vocab" / "vectors")

    monkeypatch.setattr(releases, "fetch", fetch)
    assert first_command().vectors.pretrained[FIRST_WORD:].mean() > 0.9
    assert version_of(cache / "en_core_web_lg") == "3.8.0"


def test_a_run_on_other_vectors_is_told_how_to_go_on_once_it_has_saved(cache, tmp_path):
    settings, path = config.resolve("demo", {}), tmp_path / "run"
    Workdir(path).begin(settings, {"train data": "a", "vectors": "old"})
    Workdir(path).check(settings, {"train data": "a", "vectors": "new"})
    (path / "checkpoints" / "xent" / "100").mkdir(parents=True)
    hint = r"set QG_JAX_PIPELINES=en_core_web_sm==3\.7\.1,en_core_web_lg==3\.7\.1\.$"
    with pytest.raises(UserError, match=f"its vectors changed.*{hint}"):
        Workdir(path).check(settings, {"train data": "a", "vectors": "new"})
    with pytest.raises(UserError, match=r"to start a new run\.$"):
        Workdir(path).check(settings, {"train data": "b", "vectors": "new"})
