"""The files in which servers leave their tokens."""

import json
import os
import tempfile

import pytest

from murphy.common.listening import listen, url_of
from murphy.common.token_files import find_server, published


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("MURPHY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def listener():
    with listen("127.0.0.1", 0) as listener:
        yield listener


def record_of(listener, folder):
    with published(listener, "sesame"):
        return json.loads(next(folder.glob("*.json")).read_text())


def plant(path, text, mode=0o600):
    path.write_text(text)
    path.chmod(mode)
    return path


def test_each_server_has_its_own_private_files_while_it_runs(listener, tmp_path):
    with listen("127.0.0.1", 0) as other, published(listener, "a"), published(other, "b"):
        assert [find_server(url_of(one)).token for one in (listener, other)] == ["a", "b"]
        assert [path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.json")] == [0o600] * 4
        for old, new in (("http", "https"), ("127.0.0.1", "127.0.0.2"), ("127.0.0.1", "node")):
            assert find_server(url_of(listener).replace(old, new)) is None
    assert (list(tmp_path.rglob("*.json")), find_server(url_of(listener))) == ([], None)


def test_one_folder_is_enough_and_none_is_no_error(listener, monkeypatch):
    with published(listener, "sesame"), monkeypatch.context() as client:
        client.setattr(tempfile, "tempdir", "/proc/absent")
        assert find_server(url_of(listener)).token == "sesame"
    monkeypatch.setenv("MURPHY_CACHE", "/proc/absent")
    with published(listener, "sesame"):
        assert find_server(url_of(listener)).token == "sesame"
    monkeypatch.setattr(tempfile, "tempdir", "/proc/absent")
    with published(listener, "sesame"):
        assert find_server(url_of(listener)) is None


def test_a_stale_file_is_ignored_and_removed_unless_it_is_another_machines(listener, tmp_path):
    record, port = record_of(listener, tmp_path), listener.getsockname()[1]
    stale = plant(tmp_path / "murphy-server-a.json", json.dumps(record))
    far = plant(tmp_path / "murphy-server-b.json", json.dumps(record | {"machine": "far"}))
    listener.close()
    with listen("127.0.0.1", port) as successor:
        assert find_server(record["url"]) is None
        with published(successor, "new"):
            assert find_server(record["url"]).token == "new"
    assert (stale.exists(), far.exists()) == (False, True)


def test_damaged_files_and_those_that_others_may_have_written_are_ignored(listener, tmp_path):
    text = json.dumps(record_of(listener, tmp_path))
    for number, damaged in enumerate(["", "[]", "{}", text[:20]]):
        plant(tmp_path / f"murphy-server-{number}.json", damaged)
    plant(tmp_path / "murphy-server-open.json", text, 0o666)
    (tmp_path / "murphy-server-link.json").symlink_to(plant(tmp_path / "target", text))
    (tmp_path / "murphy-server-folder.json").mkdir(0o700)
    os.mkfifo(tmp_path / "murphy-server-pipe.json", 0o600)
    if os.geteuid() == 0:
        os.chown(plant(tmp_path / "murphy-server-theirs.json", text), 1234, 1234)
    assert find_server(url_of(listener)) is None
    plant(tmp_path / "murphy-server-whole.json", text)
    assert find_server(url_of(listener)).token == "sesame"
