"""The embedded engine's process."""

import asyncio
import contextlib
import os
import socket
import sys
import threading
from multiprocessing.connection import Connection

from aiohttp import web

from rewards.errors import UserError
from train.child import connect_to_parent
from train.config import Config


async def serve(config: Config, listener: socket.socket, key: str) -> None:
    # Imported late, so that a launcher that gives up need not wait for them.
    import torch
    from transformers.utils import logging

    from train.engines.embedded.server import EngineServer
    from train.engines.embedded.weights import load_model
    from train.hardware import tune_for_cpu, uses_bf16

    logging.disable_progress_bar()
    tune_for_cpu(sharing_processes=2)
    dtype = torch.bfloat16 if uses_bf16(config) else torch.float32
    model = load_model(config.model_name_or_path, dtype, **config.hub_options)
    server = EngineServer(config.model_name_or_path, model, key)
    del model  # A sync replaces it.
    await server.runner.setup()
    await web.SockSite(server.runner, listener, backlog=4096).start()
    await server.generate_forever()


def _exit_with(parent: Connection) -> None:
    with contextlib.suppress(EOFError, OSError):
        parent.recv()
    os._exit(0)


def main() -> None:
    parent = connect_to_parent()
    config, listener, key = parent.recv()
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    try:
        asyncio.run(serve(config, socket.socket(fileno=listener), key))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
