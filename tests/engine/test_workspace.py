import pytest

from qitos import RunOptions
from qitos.core.errors import TooLarge, UsageError
from qitos.core.limits import MIB
from qitos.testing import inline_runtime


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def given(files):
    with inline_runtime(files=files) as root:
        return root.files


def contents(files):
    return {path: files.read(path).decode() for path in files.paths()}


def test_private_and_ignored_files_stay_out(tmp_path):
    left_out = [".env", "sub/.env.local", ".git/config", "a.log", "build/x", "sub/b.tmp"]
    kept = {".gitignore": "*.log\n!keep.log\nbuild/", "sub/.gitignore": "*.tmp", "keep.log": ""}
    write(tmp_path / "p", dict.fromkeys(left_out, "x") | kept)
    assert contents(given([f"{tmp_path}/p/."])) == kept
    assert given([tmp_path / "p"]).paths() == sorted(f"p/{name}" for name in kept)


def test_only_links_to_given_files_are_followed(tmp_path):
    write(tmp_path, {"p/a": "a", "p/.env": "secret", "outside/b": "b"})
    for name, target in {"ok": "a", "env": ".env", "out": "../outside/b", "dir": ".."}.items():
        (tmp_path / "p" / name).symlink_to(target)
    assert contents(given([tmp_path / "p"])) == {"p/a": "a", "p/ok": "a"}


@pytest.mark.parametrize(
    ("names", "message"), [([".env"], "secrets"), (["gone"], "no file"), (["a/x", "b/x"], "both")]
)
def test_bad_inputs_are_refused(tmp_path, names, message):
    write(tmp_path, {".env": "", "a/x": "1", "b/x": "2"})
    with pytest.raises(UsageError, match=message):
        given([tmp_path / name for name in names])


@pytest.mark.parametrize(
    "names", [["../x"], ["/x"], ["a/../../x"], ["a\0"], [""], ["a", "./a"], ["a", "a/b"]]
)
def test_names_that_escape_or_clash_are_refused(names):
    with pytest.raises(UsageError):
        given(dict.fromkeys(names, "x"))


@pytest.mark.parametrize(
    ("setting", "fits"), [("max_file_mb", 2), ("max_total_mb", 3), ("max_files", 3)]
)
def test_a_limit_is_the_same_for_inputs_and_for_what_code_leaves(tmp_path, setting, fits):
    files = {"a": "x" * 2 * MIB, "deep/er/b": "x" * MIB, "in/folders/c": ""}
    write(tmp_path, files)

    def run(limit, **inputs):
        with inline_runtime(options=RunOptions(file_limits={setting: limit}), **inputs) as root:
            with root.checkout() as folder:
                write(folder, files)
            return contents(root.files)

    for inputs in ({"files": [f"{tmp_path}/."]}, {}):
        assert run(fits, **inputs) == files
        with pytest.raises(TooLarge, match=f"file_limits.{setting}"):
            run(fits - 1, **inputs)


def test_links_made_in_a_checkout_bring_nothing_in(tmp_path):
    write(tmp_path, {"secret": "x"})
    with inline_runtime(files={"a": "a"}) as root:
        with root.checkout() as folder:
            (folder / "file").symlink_to(tmp_path / "secret")
            (folder / "folder").symlink_to(tmp_path)
        assert root.files.paths() == ["a"]


def test_saving_overwrites_nothing(tmp_path):
    write(tmp_path, {"a": "mine"})
    with pytest.raises(FileExistsError):
        given({"a": "theirs"}).save(tmp_path)
    assert (tmp_path / "a").read_text() == "mine"


@pytest.mark.parametrize(
    ("first", "second", "expected", "set_aside"),
    [
        ({"a": "1"}, {"a": "0", "b": "2"}, {"a": "1", "b": "2"}, []),
        ({"a": "1"}, {"a": "1"}, {"a": "1"}, []),
        ({}, {"a": "0", "b": "2"}, {"b": "2"}, []),
        ({"a": "1"}, {"a": "2"}, {"a": "1"}, ["2"]),
        ({}, {"a": "2"}, {"a": "2"}, [None]),
        ({"a": "1"}, {"a/b": "2"}, {"a/b": "2"}, [None, "1"]),
    ],
    ids=["apart", "alike", "deleted", "both-changed", "deleted-and-changed", "file-and-folder"],
)
def test_merging_loses_nothing(first, second, expected, set_aside):
    base = given({"a": "0"})
    merged, conflicts = base.merged([given(one).copied_to(base.blobs) for one in (first, second)])
    found = contents(merged)
    assert [found.pop(conflict.saved_as, None) for conflict in conflicts] == set_aside
    assert found == expected
