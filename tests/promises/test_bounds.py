"""The versions that pyproject.toml allows. `.ci/lowest` shows that the lowest of them work."""

import tomllib

import pytest
from manual import CHECKOUT
from packaging.requirements import Requirement

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
EXTRAS = [it for name, extra in PROJECT["optional-dependencies"].items() if name != "dev" for it in extra]
REQUIRED = [it for it in map(Requirement, PROJECT["dependencies"] + EXTRAS) if it.name != PROJECT["name"]]
TOO_OLD = {"gymnasium": "1.2.1", "ale-py": "0.11.2", "onnxscript": "0.5.7", "submitit": "1.5.3"}
TOO_NEW = {"hydra-core": "1.4.0"}


def allows(name, version):
    return all(version in it.specifier for it in REQUIRED if it.name.lower() == name.lower())


@pytest.mark.parametrize(("name", "version"), [*TOO_OLD.items(), *TOO_NEW.items()])
def test_a_version_that_is_known_to_fail_is_not_allowed(name, version):
    assert not allows(name, version)


def test_every_library_has_a_lower_bound_and_only_a_known_failure_gives_an_upper_one():
    assert [it.name for it in REQUIRED if allows(it.name, "0")] == []
    assert {it.name for it in REQUIRED if not allows(it.name, "9999")} == TOO_NEW.keys()


def test_the_pinned_versions_are_allowed():
    pins = [line.split("==") for line in (CHECKOUT / "constraints.txt").read_text().split()]
    assert len(pins) > 20 and [it for it in pins if not allows(*it)] == []
