from hotlap.common.toml import read_toml


def test_positions_survive_all_of_tomls_syntax(tmp_path):
    lines = [
        'text = """ ]\n[fake] \\""" """"',
        "when = 1979-05-27 07:32:00.5 # [also]",
        "a . 'b.c'.\"d\\u0021\" = [[1.5, { e = '#' }], '''x''']",
        "[[f]]\n[[f]]\n[[f.g]]\n[f.g.h]\n  i = true",
    ]
    (tmp_path / "a.toml").write_text("\n".join(lines))
    top = read_toml(tmp_path / "a.toml")
    nested = top["a"]["b.c"]["d!"]
    nodes = top["when"], nested[0][1]["e"], nested[1], top["f"][1], top["f"][1]["g"][0]["h"]["i"]
    assert [(one.at.line, one.at.column) for one in nodes] == [
        (3, 1),
        (4, 32),
        (4, 44),
        (6, 3),
        (9, 3),
    ]
