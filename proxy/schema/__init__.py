"""JSON Schema: compiled to grammars that steer the model, and validated, which decides."""

from proxy.schema.contract import Contract, check_sizes
from proxy.schema.findings import CompiledSchema

__all__ = ["CompiledSchema", "Contract", "check_sizes"]
