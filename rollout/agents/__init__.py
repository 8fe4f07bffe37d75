"""Agents own their tool loop, and reach the model over HTTP only."""

from rewards.errors import UserError
from rollout.agents.agent import Agent
from rollout.agents.builtin import BuiltinAgent
from rollout.agents.command import CommandAgent
from rollout.plugins import is_plugin, load_plugin


def load_agent(name: str, command: str | None = None) -> Agent:
    if is_plugin(name):
        agent: Agent = load_plugin(name)()
        return agent
    if name == "builtin":
        return BuiltinAgent()
    if name != "command":
        raise UserError(f"there is no agent {name!r}: use builtin, command or path/to/file.py:Name")
    if not command:
        raise UserError("agent: command has nothing to run: set agent_command")
    return CommandAgent(command)
