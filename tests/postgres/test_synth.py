import json


def test_a_table_on_a_server_is_copied_and_compared(clinic, cli, tmp_path):
    (policy := tmp_path / "t.toml").write_text(
        f'source = "{clinic.address()}"\nread.table = "visits"\nperson = "p"\n'
        'budget.epsilon = 1e9\nlimits.max_rows = 3\ncolumns.g.keys = ["a", "b"]'
    )
    assert cli("synth", policy, "--epsilon", "1e9", "--id", "one")[0] == 0
    found = json.loads(cli("compare", policy, "one", "--format", "json")[1])
    assert (found["rows"], found["columns"][0]["distance"]) == ({"real": 3, "synthetic": 3}, 0)
