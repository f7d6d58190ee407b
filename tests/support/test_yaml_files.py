import pytest

from tokenloom.config.yaml_files import MAX_BYTES, MAX_DEPTH, parse_yaml, read_yaml
from tokenloom.support.errors import TokenloomError


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_yaml(path)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_byte_order_marks_and_line_endings_change_nothing(read, encoding, newline):
    assert read(f"a: é{newline}b: 2{newline}".encode(encoding)) == {"a": "é", "b": 2}


@pytest.mark.parametrize("text", ["", "\n\n", "# nothing yet\n", "---\n"])
def test_an_empty_file_is_an_empty_mapping(read, text):
    assert read(text) == {}


@pytest.mark.parametrize(
    "text", ["010", "00", "0x1F", "12:30", "NO", "on", "2024-02-30", "1e3", "1_0", "=", ".nan"]
)
def test_values_that_yaml_1_1_would_convert_stay_as_typed(read, text):
    assert read(f"a: {text}") == {"a": text}


def test_plain_numbers_booleans_and_nulls_are_read_as_such():
    assert repr(parse_yaml("[0, -12, 0.5, true, False, null, ~]", "x")) == repr(
        [0, -12, 0.5, True, False, None, None]
    )


def test_keys_are_always_text(read):
    assert list(read("2020: a\ntrue: b\nnull: c\n1.10: d")) == ["2020", "true", "null", "1.10"]


def test_a_merged_key_may_be_set_again(read):
    assert read("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")["b"] == {"x": 1, "y": 3}


def alias_chain(levels, width):
    links = (f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * width)}]" for i in range(levels))
    return "a0: &a0 x\n" + "\n".join(links)


def merge_chain(levels):
    links = (f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}" for i in range(levels))
    return "a0: &a0 {x: 1}\n" + "\n".join(links)


REFUSALS = {
    "duplicate": ("a: 1\nb: 2\n'a': 3", 'line 3: "a" is already set on line 1'),
    "tab": ("a:\n\tb: 1", "line 2: YAML does not allow a tab"),
    "non-breaking space": ("a:\xa01\nb: 2", "line 1 has a non-breaking space"),
    "uneven list": ("a:\n  - x\n   - y", "line 2: the next item of this list is indented"),
    "open bracket": ("a: 1\nb: [1, 2\nc: 3", "line 3: not valid YAML .*from line 2"),
    "two documents": ("a: 1\n---\na: 2", "line 2: not valid YAML .*single document"),
    "tag": ("a: !!python/name:len", "line 1: this tag is not supported"),
    "list as key": ("[a]: 1", "line 1: a key must be a name"),
    "latin-1": ("a: é b".encode("latin-1"), "Save the file as UTF-8"),
    "size": ("#" * (MAX_BYTES + 1), "limit of 1 MiB"),
    "depth": ("[" * 100_000, "limit of 50 levels"),
    "depth by alias": (alias_chain(MAX_DEPTH, 1), "limit of 50 levels"),
    "expansion": (alias_chain(12, 9), "limit of 200,000 values"),
    "expansion by merging": (merge_chain(20), "limit of 200,000 values"),
    "expansion of text": (alias_chain(3, 9).replace(" x", " " + "x" * 20_000), "characters"),
    "curly quotes": ("a: \u201cb\u201d", "line 1: .*curly quotes"),
    "Windows path": ('a: "C:\\data"', "line 1: .*'single quotes'"),
    "glob": ("a: *.csv", 'line 1: .*starts with "[*]"'),
    "code fence": ("```yaml\na: 1\n```", "line 1: .*Remove the ```"),
    "escape out of range": ('a: "\\UFFFFFFFF"', "line 1: .*out of range"),
    "half a character": ('a: "\\ud800"', "line 1: .*half of a character"),
    "cycle": ("a: &a [*a]", "inside its own anchor"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_names_the_file_and_the_cause(read, content, cause):
    with pytest.raises(TokenloomError, match=rf"config\.yaml.*{cause}"):
        read(content)


def test_nesting_up_to_the_limit_is_read(read):
    text = "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert repr(read(text)) == text


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(TokenloomError, match=r"absent\.yaml: cannot read"):
        read_yaml(tmp_path / "absent.yaml")
