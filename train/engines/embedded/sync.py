"""The trainer's side of a sync with the embedded engine: it stands in for TRL's NCCL client."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import requests
import torch
from safetensors.torch import save_file

from rollout.gateway.engine import Endpoint, EngineError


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
            with requests.Session() as http:
                http.trust_env = False  # A proxy in the environment is not meant for loopback.
                url, headers = f"{self._endpoint.url}/load_weights", self._endpoint.headers
                answer = http.post(url, json={"path": str(path)}, headers=headers, timeout=self._timeout)
        if not answer.ok:
            raise EngineError(answer.text)

    def _nothing(self) -> None:
        """The engine swaps whole models between two tokens, so it needs no set-up and no pause."""

    init_weight_transfer = pause = resume = destroy = _nothing
