from service_kit import Direct, add

from reticent._server import snapshot
from reticent._server.answers import Answers


def test_a_table_on_a_server_is_held_and_read_again_when_due(clinic, tmp_path, monkeypatch):
    (policy := tmp_path / "t.toml").write_text(
        f'source = "{clinic.address()}"\nread.table = "visits"\nperson = "p"\n'
        "budget.epsilon = 1e9\nlimits.max_rows = 3"
    )
    token, service = add(policy, "ann"), Direct(policy)

    def count(id):
        return service.query(token, "SELECT COUNT(*) FROM t", epsilon=1e5, id=id)["rows"][0][
            "count"
        ]

    monkeypatch.setattr(snapshot, "_SECONDS_FRESH", 1e12)
    first = count("a")
    clinic.run("INSERT INTO visits VALUES (3, 5, 'a')")
    held = count("b")
    monkeypatch.setattr(snapshot, "_SECONDS_FRESH", 1e9)
    assert (first, held, count("c")) == (3, 3, 4)
    assert clinic.name not in str(service.get(token, Answers.schema))
