"""Driving the relay's mender."""

from functools import cache

from msgspec.structs import replace

from proxy.backends.chat.delta import Delta
from proxy.backends.config import read_model_config
from proxy.backends.localai import LocalAI
from proxy.backends.memory import Memory
from proxy.backends.model import Model
from proxy.backends.openai_compatible import OpenAICompatible
from proxy.core.turn import Message, Turn
from proxy.parse import dialects
from proxy.pipeline.attempts.relay.expectations import Expectations
from proxy.pipeline.attempts.relay.mender import Mender
from proxy.runtime.settings import ModelSettings
from tests.support.parsing import joined


def localai(version):
    return LocalAI(version=version)


PLAIN, LOCALAI = OpenAICompatible(), localai("v4.1.3")


@cache
def config(**settings):
    return read_model_config(ModelSettings(**settings), dialects.shipped())


def mender_for(adapter, hold=8, settings=None, **fields):
    model = Model("m", adapter, config(**settings or {}), Memory(splits=False))
    turn = Turn((Message("user", "Hi"),), **fields)
    model.adapter.findings_in(model.memory, turn).last_leaked = False  # as after one plain answer
    return Mender(Expectations(model, turn), turn, False, hold, turn.allows_any_call)


def steps(adapter, deltas, finish="stop", **options):
    """The events after each delta, and those at the end."""
    mender = mender_for(adapter, **options)
    deltas = [Delta(has_role=True), *map(replace, deltas), Delta(finish=finish)]
    return [*map(mender.feed, deltas), mender.finish()]


def mended(adapter, deltas, finish="stop", **options):
    return joined(event for events in steps(adapter, deltas, finish, **options) for event in events)


def texts(reasoning, content):
    return [*(Delta(reasoning=text) for text in reasoning), *(Delta(content=text) for text in content)]
