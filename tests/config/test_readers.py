"""A plugin reads experiment files of another format."""

import pytest
from support import write

import runner

PLUGIN = """
    import runner

    def read(document):
        if document.values["job"]["length"] < 1:
            raise runner.InputError("job.length must be positive.")
        return {"agent": "a2c", "steps": document.values["job"]["length"], "seed": 3}

    @runner.hookimpl
    def runner_register(registry):
        registry.add_reader(read, keys=["job"])
"""


def composed(text, *words):
    return runner.compose([str(write("job.yaml", text)), f"plugins=[{write('jobs.py', PLUGIN)}]", *words])


def test_its_values_lie_under_the_command_line():
    config = composed("job: {length: 50}", "seed=4")
    assert (config.part("agent").name, config.steps, config.seed) == ("a2c", 50, 4)


def test_its_error_gets_the_line_of_the_key():
    with pytest.raises(runner.InputError, match=r"job\.yaml:2: job\.length must be positive"):
        composed("job:\n  length: 0")


def test_a_file_that_selects_a_part_is_runners_own():
    with pytest.raises(runner.InputError, match="Did you mean behaviours"):
        composed("agent: ppo\nbehaviors: {a: {steps: 5}}")
