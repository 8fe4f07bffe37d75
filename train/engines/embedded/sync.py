"""The trainer's side of a sync with the embedded engine: it stands in for TRL's NCCL client."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import requests
import torch
from safetensors.torch import save_file

from rewards.errors import UserError
from rollout.gateway.engine import Endpoint


class FileWeightTransfer:
    def __init__(self, endpoint: Endpoint, folder: Path, dtype: torch.dtype, timeout: float) -> None:
        self._endpoint, self._folder, self._dtype, self._timeout = endpoint, folder, dtype, timeout

    def send_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        tensors = {
            name: tensor.to("cpu", self._dtype if tensor.is_floating_point() else None).contiguous()
            for name, tensor in weights
        }
        with tempfile.TemporaryDirectory(prefix=".sync-", dir=self._folder) as folder:
            path = Path(folder, "weights.safetensors")
            save_file(tensors, path)
            try:
                with requests.Session() as http:
                    http.trust_env = False  # A proxy in the environment is not meant for loopback.
                    http.post(
                        f"{self._endpoint.url}/load_weights",
                        json={"path": str(path)},
                        headers=self._endpoint.headers,
                        timeout=self._timeout,
                    ).raise_for_status()
            except requests.RequestException as error:
                raise UserError(f"the weight sync failed ({error}): see {self._folder}/logs/engine.log") from error

    def _nothing(self) -> None:
        """The engine swaps whole models between two tokens, so it needs no set-up and no pause."""

    init_weight_transfer = pause = resume = destroy = _nothing
