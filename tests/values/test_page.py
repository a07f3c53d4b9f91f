"""The example on the page about values runs as written."""

from tests.docs.test_manual import python_blocks


def test_the_example(capsys):
    [example] = python_blocks("docs/reference/values.md")

    exec(compile(example, "values.md", "exec"), {"__name__": __name__})

    assert capsys.readouterr().out.endswith("at `$.details.fee`\n")
