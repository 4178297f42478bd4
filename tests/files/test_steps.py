"""A text file reaches DuckDB in steps, which may neither lose a row nor repeat one."""

import pytest

from reticent._sources import READERS, FileSource, connect, files, select, text


@pytest.mark.parametrize("step", [1, 700, 1 << 25])
@pytest.mark.parametrize("rows", [0, 300])
def test_each_row_is_read_once_however_the_steps_fall(tmp_path, monkeypatch, step, rows):
    monkeypatch.setattr(files, "_STEP", step)
    monkeypatch.setattr(text, "BLOCK", 256)
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{at},a\n" for at in range(rows)))
    with connect() as db:
        sql = select(db, FileSource(tmp_path, "t.csv"), {"x": ("x", READERS["number"])})
        assert db.sql(f"SELECT x FROM ({sql}) ORDER BY x").fetchall() == [*zip(range(rows))]
