"""The model's raw text, turned into events. `parser.py` states the guarantees."""

from proxy.parse.json_answer import JsonAnswer
from proxy.parse.parser import Parser
from proxy.parse.quotations import Quotations
from proxy.parse.stops import EndAfterCalls, StopFilter

__all__ = ["EndAfterCalls", "JsonAnswer", "Parser", "Quotations", "StopFilter"]
