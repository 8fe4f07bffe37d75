"""Asks the model for a program, writes it to solution.py, runs it, and shows the model what went wrong.

Runs inside the sandbox, on the standard library alone. The prompt is on stdin; the argument is the number of turns.
"""

import json
import os
import re
import subprocess
import sys
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

SYSTEM = "Answer with Python code only."
RUN_SECONDS = 5
FEEDBACK_CHARACTERS = 300

# Runs solution.py, then each `>>>` example that the prompt gave. The last line on stderr says what went wrong.
TRIAL = """
import sys
examples = sys.argv[1:]
del sys.argv[1:]
scope = {"__name__": "solution"}
exec(compile(open("solution.py", "rb").read(), "solution.py", "exec"), scope)
for call, shown in zip(examples[::2], examples[1::2]):
    try:
        code, expected = compile(call, "example", "eval"), eval(shown, {})
    except Exception:
        continue
    got = eval(code, scope)
    if got != expected:
        sys.exit(f"{call} returned {got!r}, not {shown}")
"""


def ask(messages: list[dict[str, str]]) -> str:
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = (HTTPSConnection if url.scheme == "https" else HTTPConnection)(url.netloc)
    connection.request(
        "POST",
        url.path + "/chat/completions",
        json.dumps({"model": os.environ["OPENAI_MODEL"], "messages": messages}),
        {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"},
    )
    answer = json.load(connection.getresponse())
    connection.close()
    if "error" in answer:
        sys.exit(answer["error"]["message"])
    return str(answer["choices"][0]["message"]["content"])


def code_in(reply: str) -> str:
    """The first fenced block that defines something, else the first block, else the whole reply."""
    reply = reply.rpartition("</think>")[2]
    blocks: list[str] = re.findall(r"```[^\n`]*\n(.*?)(?:^[ \t]*```|```$|\Z)", reply, re.DOTALL | re.MULTILINE)
    return next((block for block in blocks if "def " in block), blocks[0] if blocks else reply)


def trial(prompt: str, code: str) -> str | None:
    """What goes wrong when solution.py runs, if anything."""
    examples = [part for pair in re.findall(r"^ *>>> (.+)\n *(\S.*)", prompt, re.MULTILINE) for part in pair]
    # There is no input to give a program that reads some, so it is only compiled.
    reads_input = re.search(r"\binput\b *\(|\bstdin\b|\bopen\(0\b", code) and not examples
    argv = ["-m", "py_compile", "solution.py"] if reads_input else ["-c", TRIAL, *examples]
    try:
        run = subprocess.run(
            [sys.executable, "-I", "-X", "utf8", *argv],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            timeout=RUN_SECONDS,
            env={name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")},
        )
    except subprocess.TimeoutExpired:
        return f"It was still running after {RUN_SECONDS} seconds."
    if run.returncode == 0:
        return None
    last_line = run.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line[:FEEDBACK_CHARACTERS] or f"It exited with code {run.returncode}."


def main(turns: int) -> None:
    prompt = sys.stdin.read()
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
    for turns_left in reversed(range(turns)):
        reply = ask(messages)
        code = code_in(reply)
        Path("solution.py").write_text(code, encoding="utf-8")
        if not turns_left or (fault := trial(prompt, code)) is None:
            return
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": f"{fault}\nFix the code."}]


if __name__ == "__main__":
    main(int(sys.argv[1]))
