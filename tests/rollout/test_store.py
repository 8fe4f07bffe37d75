import sqlite3

import orjson
import pytest

from rewards.errors import UserError
from rollout.export import message_rows, token_rows
from rollout.store import Store
from tests.support import episode, turn


def branching():
    return episode(0.5, turns=[turn([1], [10]), turn([2], [20], parent=0), turn([3], [30], parent=0), turn([4], [40])])


def test_an_episode_reads_back_whole_while_the_writer_is_open(tmp_path):
    path, written = tmp_path / "a #1?.sqlite", branching()
    writer = Store(path, write=True)
    writer.start(written)
    writer.end(written)
    (read,) = Store(path).episodes()
    assert orjson.dumps(read, option=orjson.OPT_SERIALIZE_NUMPY) == orjson.dumps(
        written, option=orjson.OPT_SERIALIZE_NUMPY
    )
    assert read.turns[1].sampled.logprobs.tobytes() == written.turns[1].sampled.logprobs.tobytes()
    with pytest.raises(ValueError, match="not running"):
        writer.end(written)


def test_a_store_from_a_later_release_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "store").execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="format 99"):
        Store(tmp_path / "store", write=True)


def test_a_shared_turn_is_exported_as_trained_only_once():
    (row,) = token_rows(branching())
    assert [(s["input_ids"].tolist(), s["loss_mask"].tolist()) for s in row["sequences"]] == [
        ([1, 10, 2, 20], [0, 1, 0, 1]),
        ([1, 10, 3, 30], [0, 0, 0, 1]),
        ([4, 40], [0, 1]),
    ]


def test_chat_rows_hold_each_history_and_nothing_held_out():
    contents = [[message["content"] for message in row["messages"]] for row in message_rows(branching())]
    assert contents == [["[1]", "[10]", "[2]", "[20]"], ["[1]", "[10]", "[3]", "[30]"], ["[4]", "[40]"]]
    assert [*message_rows(episode(1, purpose="eval")), *message_rows(episode(None))] == []
