"""Files that appear whole, on disks and systems that the tests can only imitate."""

import errno
import fcntl
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from reticent._files import drafted
from reticent._ledger import Ledger, Terms


def write(path, text):
    with drafted(path, replace=False) as draft:
        draft.write_text(text)


def fail_to_link(monkeypatch, code):
    def link(*paths):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "link", link)


def test_without_hard_links_one_of_many_writers_wins(tmp_path, monkeypatch):
    fail_to_link(monkeypatch, errno.EPERM)

    def attempt(text):
        with suppress(FileExistsError):
            write(tmp_path / "file", text)
            return text

    with ThreadPoolExecutor(8) as pool:
        winners = list(filter(None, pool.map(attempt, "abcdefgh")))
    assert [file.read_text() for file in tmp_path.iterdir()] == winners


def test_a_ledger_starts_without_hard_links(tmp_path, monkeypatch):
    fail_to_link(monkeypatch, errno.ENOTSUP)
    assert Ledger(tmp_path / "t.ledger", Terms("row", {})).history()[0].kind == "opening"


def test_another_failure_to_link_is_reported_and_leaves_nothing(tmp_path, monkeypatch):
    fail_to_link(monkeypatch, errno.ENOSPC)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path / "file", "a")
    assert list(tmp_path.iterdir()) == []


def test_macos_is_asked_to_flush_the_drive(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda handle, command: asked.append(command))
    write(tmp_path / "file", "a")
    assert asked == [51, 51]  # the file, and its folder
