import os
import stat
from pathlib import Path

import pytest

from qg_jax.writers.output import open_output, write_output


def test_a_linked_file_is_replaced_whole_and_keeps_its_mode(tmp_path):
    (real := tmp_path / "real").write_text("old")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to("real")
    with pytest.raises(KeyboardInterrupt), open_output(link) as stream:
        stream.write(b"half")
        stream.flush()
        assert sorted(tmp_path.iterdir()) == [link, real]  # So a kill would leave nothing.
        raise KeyboardInterrupt
    assert real.read_text() == "old"
    write_output(link, "new")
    assert link.is_symlink() and real.read_text() == "new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_output(pipe, "text")
        assert reader.read() == "text" and pipe.is_fifo()


def test_a_descriptor_that_the_shell_opened_is_written_to(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as opened:
        write_output(Path(f"/dev/fd/{opened.fileno()}"), "text\n")
        opened.write("later\n")
    assert log.read_text() == "earlier\ntext\nlater\n"


def test_evaluate_does_not_replace_its_test_file(cli, tmp_path):
    (rows := tmp_path / "test.jsonl").write_text("rows")
    (link := tmp_path / "link.jsonl").symlink_to(rows)
    for output in (rows, link):
        flags = f"--config.data.train={rows}", f"--config.data.test={rows}", "--output", output
        status, _, error = cli("evaluate", "--model=bundled", *flags)
        assert status == 2 and "would overwrite the input" in error and rows.read_text() == "rows"
