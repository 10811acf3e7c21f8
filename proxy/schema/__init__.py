"""JSON Schema: compiled to grammars that steer the model, and validated, which decides."""

from proxy.schema.contract import Contract, check_sizes, contract_for

__all__ = ["Contract", "check_sizes", "contract_for"]
