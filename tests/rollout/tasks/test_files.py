import gzip
import json

import pytest

from rewards.errors import UserError
from rollout.tasks.files import read_tasks

ROW = {"task_id": 1, "prompt": "Écho.", "tests": [{"input": "a\nb\n", "output": "c\n"}]}


def line(**changes):
    return json.dumps({**ROW, **changes}, ensure_ascii=False) + "\n"


def read(tmp_path, content, name="tasks.jsonl"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_tasks(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tasks.jsonl", line()),
        ("tasks.jsonl", "\ufeff\r\n" + line().replace("\n", "\r\n") + " \r\n"),
        ("tasks.jsonl.gz", gzip.compress(line().encode(), mtime=0)),
        ("tasks.jsonl", line(tests={"inputs": [["a", "b"]], "outputs": ["c\r\n"]}, time_limit=None, extra=1)),
    ],
    ids=["plain", "windows", "gzip", "lists"],
)
def test_spellings_of_one_task(tmp_path, name, content):
    [task] = read(tmp_path, content, name)
    assert (task.task_id, task.prompt, task.grader.tests) == ("1", "Écho.", (("a\nb\n", "c\n"),))


def test_optional_columns(tmp_path):
    [task] = read(tmp_path, line(tests=["assert f(a)"], setup="a = 1", entry_point="f", time_limit=2, solution="pass"))
    grader = task.grader
    assert (grader.setup, grader.entry_point, grader.time_limit, task.solution) == ("a = 1", "f", 2, "pass")


def test_an_mbpp_prompt_has_signatures_and_no_answers(tmp_path):
    row = {
        "task_id": 7,
        "text": "Weigh a box.",
        "code": "class Box:\r\n\tdef __init__(self, kg):\r\n\t\tself.kg = kg\r\n"
        "def helper(): pass\r\ndef weigh(box, tare=0):\r\n\treturn box.kg - tare",
        "test_setup_code": "box = Box(41)",
        "test_list": ["assert weigh(box) == 41"],
    }
    [task] = read(tmp_path, json.dumps(row))
    assert task.prompt == (
        "Weigh a box.\n\n```python\nclass Box:\n    def __init__(self, kg):\n        self.kg = kg\n\n"
        "def weigh(box, tare=0):\n```"
    )
    assert task.solution == row["code"]


def test_a_humaneval_check_is_split_into_tests_that_use_the_solution(tmp_path):
    row = {
        "task_id": "Own/0",
        "prompt": 'def twice(x):\n    """Double it."""\n',
        "entry_point": "twice",
        "canonical_solution": "    return 2 * x\n",
        "test": "def check(g):\n    assert True\n    assert g(1) == 2\n    n = 3\n    assert g(n) == 6\n",
    }
    [task] = read(tmp_path, json.dumps(row))
    assert task.grader.tests == ("g = twice\nassert g(1) == 2", "g = twice\nn = 3\nassert g(n) == 6")
    assert row["prompt"] in task.prompt
    assert task.solution == row["prompt"] + row["canonical_solution"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("{oops\n", "bad JSON"),
        ("[1]\n", "not a JSON object"),
        (line().encode("latin-1"), "not UTF-8"),
        (line(task_id="0"), "also on line 1"),
        (line(task_id=True), "task_id is True"),
        (line(prompt=None), "prompt is missing"),
        (line(prompt=" "), "prompt is empty"),
        (line(prompt=[{"role": "user"}]), "prompt has the wrong type"),
        (line(tests=[]), "no tests"),
        (line(tests="assert f()"), "not a list"),
        (line(tests=["assert f(", "assert f()"]), "test 1 does not compile"),
        (line(tests=["assert f()", "f(1) == 2"]), "test 2 asserts nothing"),
        (line(tests=["assert (f(1) == 2, 'why')"]), "test 1 asserts nothing"),
        (line(tests=["assert max(range(3)) == 2"]), "entry_point"),
        (line(tests=["assert f()"], setup="def"), "setup does not compile"),
        (line(tests=["assert f()", *ROW["tests"]]), "mixes"),
        (line(tests=[{"input": "1"}]), "test 1 lacks"),
        (line(tests=[{"input": "1", "output": 2}]), "output of test 1 is not text"),
        (line(tests={"inputs": ["1"], "outputs": []}), "1 inputs and 0 outputs"),
        (line(tests={"inputs": [["a"]], "outputs": [["b"]], "fn_name": "f"}), "function call"),
        (line().replace("a\\nb", "\\ud800"), "surrogate"),
        (line(setup="import math"), "do nothing for stdin"),
        (line(time_limit="1s"), "time_limit"),
        (line(time_limit=0), "time_limit"),
        (line(time_limit=float("nan")), "time_limit"),
    ],
)
def test_a_bad_row_is_named_in_one_line(tmp_path, bad, cause):
    with pytest.raises(UserError, match=rf"^\S+tasks.jsonl, line 3: .*{cause}.*\Z"):
        read(tmp_path, (line(task_id=0) + "\n").encode() + (bad if isinstance(bad, bytes) else bad.encode()))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("a.csv", "a,b", "not supported"), ("a.jsonl", "\n", "no tasks"), ("a.jsonl.gz", line(), "cannot be read")],
)
def test_a_bad_file_is_named(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read(tmp_path, content, name)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match="absent does not exist"):
        read_tasks(tmp_path / "absent")
