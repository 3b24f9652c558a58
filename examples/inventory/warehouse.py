"""The handlers that this folder's manifests name."""

from taskyard import ToolError

UNITS = {"BOLT-8": 1200, "NUT-8": 0}


def stock_level(sku: str) -> dict[str, object]:
    if sku not in UNITS:
        raise ToolError("no_data", f"The warehouse has no {sku}. It has: {', '.join(UNITS)}.")
    return {"sku": sku, "units": UNITS[sku]}
