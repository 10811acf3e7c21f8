"""JSON Schema: compiled to grammars that steer the model, and validated, which decides."""

from proxy.schema.compiler import Compiled
from proxy.schema.contract import Contract, check_sizes, compiled_answer, contract_for

__all__ = ["Compiled", "Contract", "check_sizes", "compiled_answer", "contract_for"]
