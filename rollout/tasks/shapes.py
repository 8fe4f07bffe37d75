"""Turns a row of a task file into a `Task`, whichever published shape it has.

A bad row raises `ValueError` with the cause and the fix. The caller adds the file and the line.
"""

import ast
from collections.abc import Mapping
from typing import Any, TypeVar

from rewards import names
from rewards.programs import DEFAULT_TIME_LIMIT, AssertGrader, ProgramGrader, StdioGrader, StdioTest
from rollout.tasks.task import Task

Row = Mapping[str, Any]
T = TypeVar("T")

TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list"}
TEST_FORMS = 'give a list of assert strings, a list of {"input", "output"}, or {"inputs": [...], "outputs": [...]}'


def task_from_row(row: Row) -> Task:
    if "tests" not in row and "test_list" in row:
        return _mbpp(row)
    if "tests" not in row and "test" in row and "entry_point" in row:
        return _humaneval(row)
    return _native(row)


def _native(row: Row) -> Task:
    task_id, prompt, tests = read_task_id(row), _text(row, "prompt"), _column(row, "tests", object)
    if isinstance(tests, dict):
        tests = _pair_up(tests)
    if not isinstance(tests, list):
        raise ValueError(f"tests is not a list: {TEST_FORMS}")
    asserts = [test for test in tests if isinstance(test, str)]
    setup, entry_point = _optional(row, "setup"), _optional(row, "entry_point")
    grader: ProgramGrader
    if len(asserts) == len(tests):
        grader = AssertGrader(asserts, setup or "", _time_limit(row), entry_point)
    elif asserts:
        raise ValueError("tests mixes asserts with other tests: split it into two tasks")
    elif setup or entry_point:
        raise ValueError("setup and entry_point do nothing for stdin tests: remove them, or write the tests as asserts")
    else:
        grader = StdioGrader([_stdio_test(test, number) for number, test in enumerate(tests, 1)], _time_limit(row))
    return Task(task_id, prompt, grader, _optional(row, "solution"))


def _pair_up(tests: Row) -> list[Row]:
    inputs, outputs = tests.get("inputs"), tests.get("outputs")
    if not isinstance(inputs, list) or not isinstance(outputs, list):
        raise ValueError(f"tests has no lists named inputs and outputs: {TEST_FORMS}")
    if len(inputs) != len(outputs):
        raise ValueError(f"tests has {len(inputs)} inputs and {len(outputs)} outputs: give one output for each input")
    return [{**tests, "input": given, "output": wanted} for given, wanted in zip(inputs, outputs, strict=True)]


def _stdio_test(test: Any, number: int) -> StdioTest:
    if not isinstance(test, dict) or not {"input", "output"} <= test.keys():
        raise ValueError(f"test {number} lacks an input or an output: {TEST_FORMS}")
    if test.get("fn_name") or test.get("testtype") == "functional":
        raise ValueError(f"test {number} is a function call, which is not supported: write it as an assert")
    streams = []
    for key in ("input", "output"):
        value = test[key]
        if isinstance(value, list) and all(isinstance(line, str) for line in value):
            value = "".join(line.removesuffix("\n") + "\n" for line in value)
        if not isinstance(value, str):
            raise ValueError(f"the {key} of test {number} is not text: give a string or a list of lines")
        # A judge's own programs never see the "\r" of a file that was written on Windows.
        streams.append(value.replace("\r\n", "\n"))
    return StdioTest(*streams)


def _mbpp(row: Row) -> Task:
    """The text rarely names the function, so the prompt adds the signatures of what the tests use."""
    text, code = _text(row, "prompt" if "prompt" in row else "text"), _text(row, "code")
    setup = "\n".join([*_strings(row, "test_imports"), _optional(row, "test_setup_code") or ""])
    grader = AssertGrader(_strings(row, "test_list"), setup, _time_limit(row))
    used = names.free_names([names.parse(source, "a test") for source in (setup, *grader.tests)])
    # By name, because a later definition replaces an earlier one.
    outlines = {
        node.name: _outline(node)
        for node in names.parse(code, "code").body
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name in used
    }
    if not outlines:
        raise ValueError("code defines nothing that test_list uses: add the reference solution")
    signatures = "\n\n".join(outlines.values())
    return Task(read_task_id(row), f"{text.strip()}\n\n```python\n{signatures}\n```", grader, code)


def _outline(node: ast.FunctionDef | ast.ClassDef) -> str:
    if isinstance(node, ast.FunctionDef):
        return f"def {node.name}({ast.unparse(node.args)}):"
    # A constructor stays whole: the tests rely on the attributes that it sets.
    methods = [
        ast.unparse(method) if method.name == "__init__" else _outline(method)
        for method in node.body
        if isinstance(method, ast.FunctionDef)
    ]
    return "\n".join([f"class {node.name}:", *methods]).replace("\n", "\n    ")


def _humaneval(row: Row) -> Task:
    """Each statement of `check` that asserts becomes one test, so that the reward is a fraction."""
    stub, entry_point = _text(row, "prompt"), _text(row, "entry_point")
    module = names.parse(_text(row, "test"), "test").body
    check = next((node for node in module if isinstance(node, ast.FunctionDef) and node.name == "check"), None)
    if check is None or len(check.args.args) != 1:
        raise ValueError("test defines no check(candidate): add it, or list asserts in a column named tests")
    steps = [f"{check.args.args[0].arg} = {entry_point}"]
    tests = []
    for statement in check.body:
        if not any(isinstance(node, ast.Assert) for node in ast.walk(statement)):
            steps.append(ast.unparse(statement))
        elif names.free_names([statement]):  # Not `assert True`.
            tests.append("\n".join([*steps, ast.unparse(statement)]))
    # The stub holds helpers that tests call. They run as the task wrote them, whatever the solution did to them.
    setup = "\n".join([stub, *(ast.unparse(node) for node in module if node is not check)])
    grader = AssertGrader(tests, setup, _time_limit(row), entry_point)
    body = _optional(row, "canonical_solution")
    prompt = f"Complete the function `{entry_point}`, and keep the code around it.\n\n```python\n{stub.strip()}\n```"
    return Task(read_task_id(row), prompt, grader, stub + body if body else None)


def read_task_id(row: Row) -> str:
    value = _column(row, "task_id", object)
    if type(value) not in (str, int) or value == "":
        raise ValueError(f"task_id is {value!r}: give a string or a whole number")
    return str(value)


def _time_limit(row: Row) -> float:
    value = row.get("time_limit")
    if value is None:
        return DEFAULT_TIME_LIMIT
    if type(value) not in (int, float):
        raise ValueError(f"time_limit is {value!r}: give a number of seconds")
    return float(value)


def _column(row: Row, key: str, kind: type[T]) -> T:
    value = row.get(key)
    if value is None:
        raise ValueError(f"{key} is missing (the row has {', '.join(map(repr, row)) or 'no columns'}): add it")
    if not isinstance(value, kind):
        raise ValueError(f"{key} has the wrong type: give {TYPE_NAMES[kind]}")
    return value


def _text(row: Row, key: str) -> str:
    value = _column(row, key, str)
    if not value.strip():
        raise ValueError(f"{key} is empty: fill it in")
    return value


def _optional(row: Row, key: str) -> str | None:
    return None if row.get(key) is None else _column(row, key, str)


def _strings(row: Row, key: str) -> list[str]:
    values: list[Any] = [] if row.get(key) is None else _column(row, key, list)
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f"{key} holds something other than text: give a list of strings")
    return values
