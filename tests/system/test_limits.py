"""Input past a limit is refused quickly, and without taking the memory that it asks for."""

import json
import re
import subprocess
import sys

import pytest
from support import TINY, refusal, train, write

import runner
from runner.core.documents import read_document
from runner.system import memory
from runner_plugins.horde.declarations import demons_of

#: Runs each command under a cap of 1 GB more than it began with, and of 20 s of CPU time. Past them it dies.
CAPPED = """
    import contextlib, io, json, resource, sys, time
    import psutil
    from runner.cli.main import run_command
    import runner.runs.launch, runner.sweeps.grid

    cap = psutil.Process().memory_info().vms + (1 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for words in json.load(sys.stdin):
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 20, resource.RLIM_INFINITY))
        with contextlib.redirect_stderr(io.StringIO()) as said:
            status = run_command([*words, "callbacks=[]"])
        print(json.dumps([status, said.getvalue()]))
"""


def doubling(first, step):
    return "env.kwargs:\n" + f"  k0: {first}\n" + "".join(f"  k{n + 1}: {step(n)}\n" for n in range(60))


@pytest.mark.slow
def test_what_is_past_a_limit_is_refused_under_a_cap_on_memory_and_time():
    files = {
        "long": "#" * (5 << 20),
        "wide": "a: [" + "1," * 1_000_000 + "]",
        "deep": "a: " + "[" * 1_000_000,
        "aliases": doubling("&k0 [1]", lambda n: f"&k{n + 1} [*k{n}, *k{n}]"),
        "repeats": f"a: &a {'x' * 1_000_000}\nb: [{'*a,' * 10_000}]",
        "texts": doubling("x", lambda n: f"${{env.kwargs.k{n}}}${{.k{n}}}"),
        "lists": doubling("[1]", lambda n: f"['${{env.kwargs.k{n}}}', '${{..k{n}}}']"),
    }
    cases = {(str(write(f"{name}.yaml", text)),): "4 MB" for name, text in files.items()}
    cases |= {
        ("env.kwargs.a=" + "[" * 50_000,): "32 levels",
        ("env.kwargs" + ".a" * 50_000 + "=1",): "32 levels",
        ("-m", "seed=range(1000)", "steps=range(1,1001)"): "1,000,000 jobs, and the limit is 10,000",
        ("-m", "seed=shuffle(range(1e15))"): "the limit is 10,000",
        ("-m", "seed=range(0,9,0)"): "a step that is not 0",
        ("agent=horde", "env=walk", "agent.demons.many.each={cumulant:0..999999999}"): "limit of 100,000 demons",
        ("updater.horizon=1e12",): "A rollout of 8,000,000,000,000 steps takes",
        ("agent=dqn", "steps=1e12", "updater.buffer_size=1e12"): "A replay of 1,000,000,000,000 steps takes",
        ("agent=dqn", "updater.buffer_size=1e12", "updater.prioritised=true"): "for updater.buffer_size",
        ("agent.hidden=[65536,65536,65536]",): "does not fit: this process's memory limit",
    }
    script = write("capped.py", CAPPED)
    done = subprocess.run([sys.executable, script], input=json.dumps(list(cases)), capture_output=True, text=True)
    answers = list(map(json.loads, done.stdout.splitlines()))
    assert done.returncode == 0, (str(list(cases)[len(answers)])[:200], done.stderr)
    for (status, said), limit in zip(answers, cases.values(), strict=True):
        assert status == 2 and limit in said, said


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("listed", "file"),
    [("0::/slurm/job/step", "slurm/job/memory.max"), ("5:cpu:/\n4:memory:/gone", "memory/memory.limit_in_bytes")],
)
def test_a_buffer_must_fit_the_limit_of_the_container_or_job(monkeypatch, capsys, listed, file):
    monkeypatch.setattr(memory, "_OWN_GROUPS", write("cgroup", listed))
    monkeypatch.setattr(memory, "_GROUPS", write("groups/slurm/job/step/memory.max", "max\n").parents[3])
    write(f"groups/{file}", f"{2**26}\n")
    for words in (["updater.horizon=1e5"], ["agent=dqn", "steps=1e7", "updater.buffer_size=1e7"]):
        assert "the memory limit of this container or job is 0.0625 GB" in refusal(capsys, *words, "callbacks=[]")
    assert train(*TINY).record["status"] == "finished"


def test_an_env_may_have_65_536_copies_and_no_more(capsys):
    assert runner.compose(["env.copies=65536"]).part("env").settings.copies == 65_536
    assert re.search(r"env\.copies.*65\D?536", refusal(capsys, "env.copies=65537", "--cfg", "job"))


@pytest.mark.parametrize(
    ("text", "most"),
    [
        pytest.param(lambda size: "a: 1 ".ljust(size, "#"), 4 * 2**20, id="bytes", marks=pytest.mark.slow),
        # The mapping and the list are values too.
        pytest.param(lambda size: "a:\n" + "- x\n" * (size - 2), 200_000, id="values", marks=pytest.mark.slow),
        pytest.param(lambda size: "{a: " * size + "1" + "}" * size, 32, id="levels"),
    ],
)
def test_a_config_file_may_reach_each_limit_and_not_pass_it(text, most, capsys):
    assert list(read_document(write("full.yaml", text(most))).values) == ["a"]
    assert "4 MB" in refusal(capsys, write("over.yaml", text(most + 1)))


def test_a_sweep_may_have_10_000_jobs_and_no_more():
    assert len(list(runner.provisional.Space(["seed=range(100)", "steps=range(1,101)"]).grid())) == 10_000
    with pytest.raises(runner.InputError, match="10,001 jobs"):
        list(runner.provisional.Space(["seed=range(73)", "steps=range(1,138)"]).grid())


@pytest.mark.slow
def test_a_horde_may_have_100_000_demons_in_all_its_families_and_no_more(capsys):
    families = "a:{each:{cumulant:0..99,continuation:[0,0.5]}},b:{each:{cumulant:0..99,continuation:[%s]}}"
    families %= ",".join(str(it / 1000) for it in range(998))
    words = ("agent=horde", "env=walk", "preset=none", "callbacks=[]")
    assert len(demons_of(runner.compose([*words, f"agent.demons={{{families}}}"]).part("agent"))) == 100_000
    assert "limit of 100,000 demons" in refusal(capsys, *words, f"agent.demons={{{families},c:{{cumulant:1}}}}")
