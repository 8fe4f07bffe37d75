"""`longrein grade`: scores a file of solutions with the graders that training uses."""

import asyncio
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from rewards.errors import UserError
from rewards.grader import Verdict
from rewards.programs import ProgramGrader
from rewards.sandbox import SandboxError, Sandboxes
from rollout.tasks.files import blame_line, read_rows
from rollout.tasks.shapes import read_task_id
from rollout.tasks.task import Task

# A submission often waits for the host, so one for each core would leave cores idle.
SUBMISSIONS_PER_CORE = 2
Submission = tuple[str, ProgramGrader, bytes | None]


async def grade_files(tasks: Sequence[Task], solutions: Path, sandboxes: Sandboxes) -> None:
    """Print one JSON line for each solution, in the file's order, as soon as those before it are done."""
    submissions = _read_submissions(tasks, solutions)
    slots = asyncio.Semaphore(SUBMISSIONS_PER_CORE * len(os.sched_getaffinity(0)))

    async def grade(task_id: str, grader: ProgramGrader, solution: bytes | None) -> str:
        async with slots:
            try:
                verdict = await grader.grade(solution, sandboxes)
            except SandboxError as error:
                print(f"{task_id} is unscored: {error}", file=sys.stderr)
                verdict = Verdict(None, "sandbox_error", total=grader.total)
        scores = {key: getattr(verdict, key) for key in ("reward", "passed", "total", "reason")}
        return json.dumps({"task_id": task_id, **scores})

    jobs = [asyncio.create_task(grade(*submission)) for submission in submissions]
    try:
        for job in jobs:
            print(await job, flush=True)
    finally:
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)


def _read_submissions(tasks: Sequence[Task], path: Path) -> list[Submission]:
    graders = {task.task_id: task.grader for task in tasks}
    submissions: list[Submission] = []
    for number, row in read_rows(path):
        with blame_line(path, number):
            task_id, solution = read_task_id(row), row.get("solution")
            if task_id not in graders:
                raise ValueError(
                    f"no task has the task_id {task_id!r}: correct it, or give --tasks the file that has it"
                )
            if not isinstance(grader := graders[task_id], ProgramGrader):
                raise ValueError(f"task {task_id!r} is not graded from a program's text: score it with longrein eval")
            if "solution" not in row or not isinstance(solution, str | None):
                raise ValueError("solution is missing or is not a string: give the program's text")
            submissions.append((task_id, grader, None if solution is None else solution.encode(errors="surrogatepass")))
    if not submissions:
        raise UserError(f'{path} holds no solutions: write one {{"task_id", "solution"}} object on each line')
    return submissions
