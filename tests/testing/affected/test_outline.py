import pytest

from hotlap.testing.affected.outline import NOTHING_ON_IMPORT, outline_of


def outline(source, path="m.py"):
    return outline_of(source.encode(), path)


@pytest.mark.parametrize(
    ("body", "keeps"),
    [
        ("return g(x)", ""),
        ("self.count += 1", ""),
        ("os.environ['A'] = x", ""),
        ("global it; it = g()", "for all"),
        ("TABLE[x] = g()", "for all"),
        ("return TABLE.setdefault(x, g())", "for all"),
        ("type(self).it = g()", "for all"),
        ("if x not in self.seen: self.seen[x] = g()", "for its callers"),
        ("if self.it is not None: return self.it\n self.it = g()", "for its callers"),
        ("try: return self.it\n except AttributeError: self.it = g()", "for its callers"),
    ],
)
def test_functions_that_keep_results_are_told_from_others(body, keeps):
    found = outline(f"import os\nTABLE = {{}}\ndef f(self, x):\n {body}")
    assert found.functions["f"].keeps == keeps


@pytest.mark.parametrize(
    ("old", "new", "is_on_import"),
    [
        ("return 1", "return 2", False),
        ("class A:", "# Moved.\n\nclass A:", False),
        ("x=0", "x=1", True),
        ("'Help.'", "'Other help.'", True),
        ("class A:", "class A:\n def __eq__(self, other): pass", True),
    ],
)
def test_all_but_the_bodies_of_functions_runs_on_import(old, new, is_on_import):
    source = "class A:\n def f(self, x=0):\n  'Help.'\n  return 1"
    before, after = outline(source), outline(source.replace(old, new))
    assert (before.on_import != after.on_import) == is_on_import


@pytest.mark.parametrize(
    ("source", "reaches_others"),
    [
        ("import a\nCASES = [a.b()]\n@pytest.mark.slow\ndef test_a(): pass", False),
        ("try: import a\nexcept ImportError: a = None\nif __name__ == '__main__': main()", False),
        ("torch.set_default_dtype(torch.float64)", True),
        ("if GPU:\n os.environ['A'] = '1'", True),
        ("@register\nclass Model: pass", True),
    ],
)
def test_a_test_file_reaches_others_only_by_what_it_does_on_import(source, reaches_others):
    assert (outline(source, "test_a.py").on_import != NOTHING_ON_IMPORT) == reaches_others


def test_what_cannot_be_parsed_has_no_outline():
    assert outline("def f(:") is None
