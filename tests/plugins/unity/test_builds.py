"""A build is found however its path is given, and identifies its run."""

from pathlib import Path

import pytest
from support import write

from runner import InputError
from runner_plugins.unity.builds import digest, executable

LAYOUTS = {
    "linux": ("my.app dir/Cat v1.2.x86_64", "my.app dir/UnityPlayer.so", "my.app dir/Cat v1.2_Data/level0"),
    "windows": ("win/Cat.exe", "win/UnityCrashHandler64.exe", "win/Cat_Data/level0"),
    "macos": ("mac/Cat.app/Contents/MacOS/Cat Game", "mac/Cat.app/Contents/Resources/Data/level0"),
    "server": ("server/Cat", "server/Cat_Data/level0"),
}
SPELLINGS = {
    "linux": ("my.app dir", "my.app dir/", "my.app dir/Cat v1.2", "my.app dir/Cat v1.2_Data"),
    "windows": ("win", "win/Cat"),
    "macos": ("mac", "mac/Cat", "mac/Cat.app", "mac/Cat.app/"),
    "server": ("server",),
}


@pytest.mark.parametrize("system", LAYOUTS)
def test_each_way_to_name_a_build_finds_it_and_only_its_own_files_identify_it(system):
    program, *_, scene = (write(it, "built").absolute() for it in LAYOUTS[system])
    assert {executable(it) for it in (*SPELLINGS[system], LAYOUTS[system][0])} == {program}
    before = digest(program)
    write(scene.with_name("ML-Agents") / "Timers/scene_timers.json", "{}")
    assert digest(program) == before
    write(scene, "built again")
    assert digest(program) != before


@pytest.mark.parametrize(
    ("files", "message"),
    [((), "does not exist"), (("a.x86_64", "b.x86_64"), "Name one: a.x86_64, b.x86_64"), (("Assets/a.cs",), "project")],
)
def test_a_path_that_is_not_one_build_is_refused(files, message):
    for name in files:
        write(Path("game", name), "")
    with pytest.raises(InputError, match=message):
        executable("game")
