"""Five steps on real tasks, on each engine."""

import json
import os
import signal
import socket
import subprocess
import time

import pytest
import requests

from tests.support import ROOT, SMALL_MODEL, Command

MBPP, VLLM_ON_CPU = ROOT.parent / "shared/data/mbpp/mbpp.jsonl", ROOT.parent / "shared/tools/vllm-on-cpu"
pytestmark = [pytest.mark.slow, pytest.mark.timeout(3000), pytest.mark.skipif(not MBPP.exists(), reason="needs MBPP")]


def five_steps(run, *flags):
    flags += ("--eval_tasks=null", "--groups_per_step=2", "--max_completion_length=96", "--save_steps=5")
    command = Command("longrein", "train", f"--tasks={MBPP}", f"--output_dir={run}", "--max_steps=5", *flags)
    assert command.finish(timeout=2400).code == 0, command.stderr
    assert command.survivors() == []
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["steps"], summary["episodes"]["unscored"]) == (5, 0)
    history = json.loads((run / "checkpoint-5/trainer_state.json").read_text())["log_history"]
    steps = [row for row in history if "loss" in row]
    gaps = [row["sampling/sampling_logp_difference/mean"] for row in steps]
    print(command.stdout, summary, gaps)
    assert [row["grad_norm"] > 0 for row in steps] == [True] * 5
    assert gaps[0] < 0.05


def test_on_the_embedded_engine(tmp_path):
    five_steps(tmp_path / "run")


@pytest.fixture
def vllm_url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--port", str(port), "--max-model-len=1024", "--enable-lora", "--max-lora-rank=16", "--max-loras=3"]
    with (tmp_path / "vllm.log").open("w") as log:
        server = subprocess.Popen([VLLM_ON_CPU, SMALL_MODEL, *flags], stdout=log, stderr=log, start_new_session=True)
    try:
        while "startup complete" not in (tmp_path / "vllm.log").read_text():
            assert server.poll() is None, (tmp_path / "vllm.log").read_text()
            time.sleep(1)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)


def test_with_lora_on_vllm(tmp_path, vllm_url):
    five_steps(tmp_path / "run", "--use_peft", "--learning_rate=3e-4", f"--vllm_server_base_url={vllm_url}")
    log = (tmp_path / "vllm.log").read_text()
    assert log.count("Loaded new LoRA adapter") == 6
    assert [model["id"] for model in requests.get(f"{vllm_url}/v1/models").json()["data"]] == [SMALL_MODEL]
