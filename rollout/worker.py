"""Runs one episode: sandbox, agent, grader. Training and evaluation both go through here.

What went wrong around the policy is unscored. What the policy did is graded as it stands, however its agent ended.
"""

import asyncio
import logging
import math
from collections.abc import Callable

from rewards.grader import Attempt, Verdict
from rewards.sandbox import Sandbox, SandboxError, Sandboxes, SandboxSpec
from rollout.agents.agent import Agent, AgentExit, Assignment
from rollout.episode import Episode
from rollout.gateway.server import MODEL_NAME, Gateway
from rollout.store import Store
from rollout.tasks.task import Task

logger = logging.getLogger(__name__)
_SECONDS_TO_WIND_UP = 5


class _Unscored(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Worker:
    def __init__(self, gateway: Gateway, sandboxes: Sandboxes, agent_for: Callable[[Task], Agent], store: Store):
        self._gateway, self._sandboxes, self._agent_for, self._store = gateway, sandboxes, agent_for, store

    async def run(self, task: Task, episode: Episode, seed: int = 0) -> None:
        self._store.start(episode)
        try:
            episode.end(await self._attempt(task, episode, seed))
        except _Unscored as error:
            episode.end(Verdict(None, error.reason), str(error))
        except SandboxError as error:
            episode.end(Verdict(None, "sandbox_error"), str(error))
        except Exception as error:
            logger.exception("episode %s failed", episode.episode_id)
            episode.end(Verdict(None, "internal_error"), repr(error))
        finally:
            if episode.status == "running":
                episode.cancel()
            self._store.end(episode)

    async def _attempt(self, task: Task, episode: Episode, seed: int) -> Verdict:
        async with self._sandboxes.open(SandboxSpec(task.image, self._gateway.url)) as sandbox:
            agent_exit = await self._run_agent(task, episode, seed, sandbox)
            work = await task.grader.collect(Attempt(sandbox, agent_exit.result))
        if isinstance(work, bytes):
            episode.submission = work.decode(errors="replace")
        verdict = await task.grader.grade(work, self._sandboxes)
        if verdict.reward is not None and not math.isfinite(verdict.reward):
            raise _Unscored("grader_error", f"the grader gave a reward of {verdict.reward}")
        return verdict

    async def _run_agent(self, task: Task, episode: Episode, seed: int, sandbox: Sandbox) -> AgentExit:
        assert sandbox.gateway_url is not None
        with self._gateway.session() as session:
            episode.turns = session.trace.turns
            assignment = Assignment(
                task.prompt, sandbox.gateway_url, session.key, MODEL_NAME, session.limits.turns, seed, task.reset_args
            )
            agent = asyncio.create_task(self._agent_for(task).run(sandbox, assignment))
            agent.add_done_callback(lambda _: session.end())
            try:
                await session.wait_until_over()
                await sandbox.stop()
                await asyncio.wait([agent], timeout=_SECONDS_TO_WIND_UP)
            finally:
                agent.cancel()
                await asyncio.wait([agent])
        agent_exit = AgentExit() if agent.cancelled() else agent.result()
        episode.limit, episode.exit_code, episode.stderr = session.limit, agent_exit.code, agent_exit.stderr

        if session.engine_fault:
            raise _Unscored("engine_error", session.engine_fault)
        if episode.turns:
            return agent_exit
        if session.last_refusal:
            raise _Unscored("request_refused", session.last_refusal)
        ending = "ran out of time" if session.limit else f"exited with code {agent_exit.code}"
        last_words = agent_exit.stderr.strip().rpartition("\n")[2] or "nothing on stderr"
        raise _Unscored("no_model_call", f"the agent {ending} before any model call ({last_words})")
