"""The engine that samples: a vLLM server that is already running, or our embedded one."""

import contextlib
import secrets
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from rollout.gateway.engine import Endpoint
from train.child import Child
from train.config import Config
from train.run_folder import RunFolder


@dataclass(frozen=True)
class Engine:
    endpoint: Endpoint
    processes: tuple[Child, ...] = ()


@contextlib.contextmanager
def start_engine(config: Config, folder: RunFolder) -> Iterator[Engine]:
    if config.vllm_server_base_url:
        url = config.vllm_server_base_url.rstrip("/").removesuffix("/v1")
        yield Engine(Endpoint(url))
        return
    # Bound here, so that callers queue while the model loads. The key shuts out the machine's other users.
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        endpoint = Endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}", secrets.token_urlsafe(32))
        child = Child("engine", "train.engines.embedded", folder.log("engine"), [listener.fileno()])
        child.connection.send((config, listener.fileno(), endpoint.key))
    with child:
        yield Engine(endpoint, (child,))
