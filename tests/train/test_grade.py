import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from rewards.errors import UserError
from rewards.programs import AssertGrader
from rewards.sandbox import SandboxError
from rollout.sandboxes.local import LocalSandboxes
from rollout.tasks.files import read_tasks
from rollout.tasks.task import Task
from train.grade import grade_files

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
TASKS = [Task("1", "Write f.", AssertGrader(["assert f(1) == 1", "assert f(2) == 2"]))]
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the data in ../shared")


def write(tmp_path, rows):
    path = tmp_path / "solutions.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


async def grade(tasks, path, capsys):
    async with LocalSandboxes() as sandboxes:
        await grade_files(tasks, path, sandboxes)
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


async def test_lines_keep_their_order(tmp_path, capsys):
    solutions = ["import time; time.sleep(0.1); f = abs", "f = bool", None]
    assert await grade(TASKS, write(tmp_path, [{"task_id": 1, "solution": text} for text in solutions]), capsys) == [
        {"task_id": "1", "reward": 1, "passed": 2, "total": 2, "reason": "passed"},
        {"task_id": "1", "reward": 0.5, "passed": 1, "total": 2, "reason": "wrong_answer"},
        {"task_id": "1", "reward": 0, "passed": 0, "total": 2, "reason": "no_submission"},
    ]


async def test_a_failed_sandbox_gives_null(tmp_path, capsys):
    def refuse(spec):
        raise SandboxError("no room")

    await grade_files(TASKS, write(tmp_path, [{"task_id": 1, "solution": "f = abs"}]), SimpleNamespace(open=refuse))
    out, err = capsys.readouterr()
    assert json.loads(out) == {"task_id": "1", "reward": None, "passed": 0, "total": 2, "reason": "sandbox_error"}
    assert "no room" in err


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"task_id": 2, "solution": ""}, "no task has"),
        ({"task_id": 1}, "solution is"),
        ({"solution": ""}, "task_id is"),
    ],
)
async def test_every_line_is_checked_before_any_is_graded(tmp_path, capsys, row, cause):
    with pytest.raises(UserError, match=f"line 2: {cause}"):
        await grade_files(TASKS, write(tmp_path, [{"task_id": 1, "solution": None}, row]), sandboxes=None)
    assert not capsys.readouterr().out


def test_grading_does_not_import_torch():
    script = "import sys, train.grade; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


@needs_shared
async def test_known_cases_get_their_right_reward(capsys):
    path = SHARED / "cases/solutions.jsonl"
    cases = [json.loads(line) for line in path.read_text().splitlines()]
    results = await grade(read_tasks(SHARED / "cases/tasks.jsonl"), path, capsys)
    rewards = [(case["case"], result["reward"]) for case, result in zip(cases, results, strict=True)]
    assert rewards == [(case["case"], case["right_reward"]) for case in cases]


@needs_shared
@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("file", "count"), [("mbpp/mbpp.jsonl", 974), ("humaneval/HumanEval.jsonl.gz", 164)])
async def test_references_score_one_and_empty_solutions_zero(tmp_path, capsys, file, count):
    tasks = read_tasks(SHARED / "data" / file)
    rows = [{"task_id": task.task_id, "solution": text} for task in tasks for text in (task.solution, "")]
    results = await grade(tasks, write(tmp_path, rows), capsys)
    assert len(results) == 2 * count
    assert [result for result, right in zip(results, [1, 0] * count, strict=True) if result["reward"] != right] == []
