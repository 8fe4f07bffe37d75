"""The real Hub client, against a stand-in on loopback."""

import asyncio
import json

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support import NOISY_TASKS, Command


async def test_a_push_holds_the_model_and_nothing_else_of_the_run(tiny_model, tmp_path):
    created, committed = [], []

    async def hub(request):
        url = f"{request.url.origin()}/me/model"
        if request.path == "/api/repos/create":
            created.append(await request.json())
        elif "/preupload/" in request.path:
            files = (await request.json())["files"]
            return web.json_response({"files": [f | {"uploadMode": "regular", "shouldIgnore": False} for f in files]})
        elif "/commit/" in request.path:
            lines = map(json.loads, (await request.read()).splitlines())
            committed.extend(line["value"]["path"] for line in lines if line["key"] == "file")
        return web.json_response({"url": url, "commitUrl": f"{url}/commit/1", "commitOid": "1"})

    app = web.Application(client_max_size=1 << 28)
    app.router.add_post("/{path:.*}", hub)
    flags = [f"--model_name_or_path={tiny_model}", f"--tasks={NOISY_TASKS}:training", "--eval_tasks=null"]
    flags += ["--max_steps=1", "--groups_per_step=1", "--max_turns=1", "--push_to_hub", "--hub_model_id=me/model"]
    async with TestServer(app) as server:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.port}", "HF_TOKEN": "made-up", "HF_HUB_DISABLE_XET": "1"}
        command = await asyncio.to_thread(Command("longrein", "train", *flags, cwd=tmp_path, env=env).finish)
    assert command.code == 0, command.stderr
    assert created[0].get("private") or created[0].get("visibility") == "private"
    assert set(committed) == {
        *("README.md", "config.json", "generation_config.json", "model.safetensors"),
        *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
    }
