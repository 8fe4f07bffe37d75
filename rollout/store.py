"""The SQLite episode store. An episode is stored when it starts and ends exactly once.

It has one writer, and can be read while a run goes on.
"""

import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from rewards.errors import UserError
from rewards.grader import Verdict
from rollout.episode import Episode, Sampled, Turn

FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE episodes (
    episode_id TEXT PRIMARY KEY,
    task_id TEXT NOT NULL,
    purpose TEXT NOT NULL,
    group_id INTEGER,
    version INTEGER NOT NULL,
    status TEXT NOT NULL,
    reward REAL,
    reason TEXT NOT NULL,
    trained_step INTEGER,
    advantage REAL
);
CREATE TABLE records (episode_id TEXT PRIMARY KEY REFERENCES episodes, record BLOB NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Store:
    def __init__(self, path: Path, *, write: bool = False) -> None:
        if not write and not path.is_file():
            raise UserError(f"{path} does not exist: name a run's output_dir")
        try:
            self._db = sqlite3.connect(f"{path.absolute().as_uri()}?mode={'rwc' if write else 'ro'}", uri=True)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise UserError(f"{path} cannot be opened as an episode store ({error}): name another folder") from error
        if version != FORMAT_VERSION and not (write and version == 0):
            raise UserError(f"{path} has format {version} and this longrein reads {FORMAT_VERSION}: upgrade longrein")
        if write:
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if version == 0:
                self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def start(self, episode: Episode) -> None:
        with self._db:
            self._db.execute(
                "INSERT INTO episodes VALUES (?, ?, ?, ?, ?, 'running', NULL, 'running', NULL, NULL)",
                (episode.episode_id, episode.task_id, episode.purpose, episode.group_id, episode.version),
            )
            self._db.execute("INSERT INTO records VALUES (?, ?)", (episode.episode_id, _encode(episode)))

    def end(self, episode: Episode) -> None:
        with self._db:
            ended = self._db.execute(
                "UPDATE episodes SET status = ?, reward = ?, reason = ? WHERE episode_id = ? AND status = 'running'",
                (episode.status, episode.reward, episode.verdict.reason, episode.episode_id),
            )
            if ended.rowcount != 1:
                raise ValueError(f"episode {episode.episode_id} is not running")
            self._db.execute(
                "UPDATE records SET record = ? WHERE episode_id = ?", (_encode(episode), episode.episode_id)
            )

    def mark_trained(self, step: int, advantages: Mapping[str, float]) -> None:
        with self._db:
            self._db.executemany(
                "UPDATE episodes SET trained_step = ?, advantage = ? WHERE episode_id = ?",
                [(step, advantage, episode_id) for episode_id, advantage in advantages.items()],
            )

    def episodes(self) -> Iterator[Episode]:
        """In the order in which they started, one in memory at a time."""
        for (record,) in self._db.execute("SELECT record FROM records ORDER BY rowid"):
            yield _decode(record)


def _encode(episode: Episode) -> bytes:
    return zlib.compress(orjson.dumps(episode, option=orjson.OPT_SERIALIZE_NUMPY), level=1)


def _decode(record: bytes) -> Episode:
    fields = orjson.loads(zlib.decompress(record))
    verdict = Verdict(**fields["verdict"] | {"tests": tuple(fields["verdict"]["tests"])})
    return Episode(**fields | {"verdict": verdict, "turns": [_decode_turn(turn) for turn in fields["turns"]]})


def _decode_turn(fields: dict[str, Any]) -> Turn:
    sampled: dict[str, Any] = {
        name: np.array(values, np.int32 if name.endswith("ids") else np.float32)
        for name, values in fields["sampled"].items()
    }
    fields.update(context_ids=np.array(fields["context_ids"], np.int32), sampled=Sampled(**sampled))
    return Turn(**fields)
