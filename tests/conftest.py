import contextlib
import os

import pytest

from rollout.gateway.template import load_template
from rollout.sandboxes.local import LocalSandboxes
from tests.support import SMALL_MODEL, Rig, ScriptedEngine

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def private_dashboard(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKIO_DIR", str(tmp_path / "trackio"))


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMALL_MODEL)


@pytest.fixture(scope="session")
def template():
    return load_template(SMALL_MODEL, {})


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, tokenizer):
    """The folder of a two-layer model with random weights and a real tokenizer."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=2, initializer_range=0.3, **sizes)
    folder = tmp_path_factory.mktemp("tiny")
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
async def sandboxes():
    async with LocalSandboxes() as sandboxes:
        yield sandboxes


@pytest.fixture
async def engine(tokenizer):
    async with ScriptedEngine(tokenizer).serve() as engine:
        yield engine


@pytest.fixture
async def rig(engine, template, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        yield Rig(stack, engine, template, tmp_path)
