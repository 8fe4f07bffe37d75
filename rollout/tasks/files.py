"""Reads task files: JSON Lines, plain or gzipped."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rewards.errors import UserError
from rollout.tasks.shapes import Row, task_from_row
from rollout.tasks.task import Task

OTHER_FORMATS = {".csv", ".tsv", ".parquet", ".arrow", ".yaml", ".yml", ".xlsx", ".zip"}
FORMAT = "JSON Lines, one object on each line"


def read_tasks(path: Path) -> list[Task]:
    tasks = []
    first_lines: dict[str, int] = {}
    for number, row in read_rows(path):
        with blame_line(path, number):
            task = task_from_row(row)
            if (first := first_lines.setdefault(task.task_id, number)) != number:
                raise ValueError(f"task_id {task.task_id!r} is also on line {first}: give each task its own")
        tasks.append(task)
    if not tasks:
        raise UserError(f"{path} holds no tasks: write them as {FORMAT}")
    return tasks


def read_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Each line that is not blank, with its number."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    if other := OTHER_FORMATS.intersection(suffixes[-2:]):
        raise UserError(f"{path}: {other.pop()} files are not supported: convert it to {FORMAT}")
    try:
        with gzip.open(path) if suffixes[-1:] == [".gz"] else path.open("rb") as file:
            for number, line in enumerate(file, 1):
                with blame_line(path, number):
                    row = _parse(line)
                if row is not None:
                    yield number, row
    except FileNotFoundError:
        raise UserError(f"{path} does not exist: check the path") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be read ({error}): give a readable .jsonl or .jsonl.gz file") from error


@contextmanager
def blame_line(path: Path, number: int) -> Iterator[None]:
    """Report a `ValueError` as the fault of one line."""
    try:
        yield
    except ValueError as error:
        raise UserError(f"{path}, line {number}: {error}") from error


def _parse(line: bytes) -> Row | None:
    try:
        text = line.decode("utf-8-sig")
        if not text.strip():
            return None
        row = json.loads(text)
    except UnicodeDecodeError as error:
        raise ValueError("this is not UTF-8 text: save the file as UTF-8") from error
    except json.JSONDecodeError as error:
        raise ValueError(f"bad JSON ({error.msg}, column {error.pos + 1}): write {FORMAT}") from error
    except RecursionError as error:
        raise ValueError(f"the JSON nests too deeply: write {FORMAT}") from error
    if not isinstance(row, dict):
        raise ValueError(f"this is not a JSON object: write {FORMAT}")
    return row
