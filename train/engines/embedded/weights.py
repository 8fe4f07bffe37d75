"""Loads the embedded engine's model, at the start and at each sync."""

from pathlib import Path
from typing import Any, cast

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, PreTrainedModel

from rewards.errors import UserError
from train.engines.embedded.kv_table import ATTENTION


def load_model(name: str, dtype: torch.dtype, **hub_options: Any) -> PreTrainedModel:
    model: PreTrainedModel = AutoModelForCausalLM.from_pretrained(
        name, dtype=dtype, attn_implementation=ATTENTION, device_map=_device(), **hub_options
    )
    layer_types = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    unsupported = layer_types - {"full_attention", "sliding_attention"}
    if unsupported or any(name.endswith(".sinks") for name, _ in model.named_parameters()):
        raise UserError(f"the embedded engine runs plain attention only: serve {name} with vLLM")
    return model


def with_weights(model: PreTrainedModel, path: Path) -> PreTrainedModel:
    """A new model, so that a failed update leaves the old one whole."""
    model_class: Any = type(model)
    updated, report = model_class.from_pretrained(
        None,
        config=model.config,
        state_dict=load_file(path),
        dtype=model.dtype,
        attn_implementation=ATTENTION,
        device_map=_device(),
        output_loading_info=True,
    )
    if report["missing_keys"]:
        raise ValueError(f"the update lacks {sorted(report['missing_keys'])[:3]}")
    return cast(PreTrainedModel, updated)


def _device() -> str:
    return f"cuda:{torch.cuda.device_count() - 1}" if torch.cuda.is_available() else "cpu"
