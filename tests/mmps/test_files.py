import itertools
import os
import resource
import subprocess
import sys

import pytest

from mmps.errors import UserError
from mmps.files import atomic_path, only_writer, replacing, tidy, write_json

# Copies the folder "old" to "0", "1" and so on, and replaces each one's results in a process that
# is killed one step later than the last. It ends when one is not killed.
KILLED_AT_EACH_STEP = """
import itertools, os, shutil, sys
from mmps.files import replacing
for step in itertools.count():
    folder = shutil.copytree("old", str(step))
    if not os.fork():
        steps = itertools.count()
        changes = ("os.rename", "os.remove", "os.mkdir", "os.rmdir")
        def watch(event, arguments):
            if event in changes and next(steps) == step:
                os.kill(os.getpid(), 9)
        sys.addaudithook(watch)
        with replacing(folder, "last") as staged:
            shutil.copytree("new", staged, dirs_exist_ok=True)
        os._exit(0)
    if os.waitstatus_to_exitcode(os.wait()[1]) != -9:
        break
"""


def results(folder, word):
    (folder / "images").mkdir(parents=True)
    for name in ("last", "other", f"images/{word}"):
        (folder / name).write_text(word)
    return shown(folder)


def shown(folder):
    paths = [*folder.glob("[!.]*"), *folder.glob("images/*")]
    return {str(path.relative_to(folder)): path.read_text() for path in paths if path.is_file()}


def test_a_kill_at_any_step_leaves_the_old_results_or_the_new_and_never_vouches_for_a_mix(tmp_path):
    old, new = (results(tmp_path / word, word) for word in ("old", "new"))
    subprocess.run([sys.executable, "-c", KILLED_AT_EACH_STEP], cwd=tmp_path, check=True)
    outcomes = []
    for folder in itertools.takewhile(os.path.exists, (tmp_path / str(n) for n in range(99))):
        left = shown(folder)
        assert left in (old, new) or "last" not in left
        tidy(folder)
        assert shown(folder) in (old, new) and not list(folder.glob(".*"))
        outcomes.append(("last" in left, shown(folder) == new))
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [
        (True, False),
        (True, True),  # the new results are ready, and none is in place yet
        (False, True),
        (True, True),
    ]


def test_an_error_keeps_the_old_results(tmp_path):
    old = results(tmp_path, "old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path, "last") as staged:
        results(staged, "new")
        raise KeyboardInterrupt
    assert shown(tmp_path) == old and not list(tmp_path.glob(".*"))


def test_a_write_in_progress_is_not_taken_for_litter(tmp_path):
    with atomic_path(tmp_path / "a") as partial:
        partial.write_text("first")
        write_json(tmp_path / "a", "second")
    assert shown(tmp_path) == {"a": "first"}


def test_a_folder_and_each_file_in_it_has_one_writer_at_a_time(tmp_path):
    with only_writer(tmp_path, "Busy."), only_writer(tmp_path, "Busy.", "a"):
        with pytest.raises(UserError, match="Busy"), only_writer(tmp_path, "Busy."):
            pass
        assert len(list(tmp_path.iterdir())) == 2
    assert not list(tmp_path.iterdir())


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path):
    write_json(tmp_path / "a.json", 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError, match=r"Cannot write to .*/a\.json: .* Make room"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            write_json(tmp_path / "a.json", [0] * 100)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["1\n"]
