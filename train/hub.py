"""Pushes the trained model. transformers' own push would upload the whole run folder, episodes and logs included."""

import contextlib
from collections.abc import Iterator

from huggingface_hub import HfApi

from rewards.errors import UserError
from train.config import Config

_MODEL_FILES = [
    *("README.md", "config.json", "generation_config.json", "adapter_config.json", "*.py"),
    *("model*.safetensors*", "adapter_model.safetensors", "tokenizer*", "chat_template*"),
]


def create_repository(config: Config) -> str:
    """Called before training, so that a missing token costs nothing."""
    with _hub_errors("run `hf auth login` with a token that can write, or unset push_to_hub"):
        name = config.hub_model_id or config.output_dir.absolute().name
        return HfApi().create_repo(name, private=config.hub_private_repo, exist_ok=True).repo_id


def push_model(config: Config, repo_id: str) -> None:
    with _hub_errors(f"the model is safe in {config.output_dir}; upload it from there"):
        HfApi().upload_folder(
            repo_id=repo_id, folder_path=config.output_dir, allow_patterns=_MODEL_FILES, ignore_patterns=["*/*"]
        )


@contextlib.contextmanager
def _hub_errors(fix: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client raises HTTP, transport and validation errors with no common base.
        raise UserError(f"the Hub refused or could not be reached ({error}): {fix}") from error
