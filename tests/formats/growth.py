"""How a stored value may differ when a later release shows it."""


def holds(found, wanted):
    """Later releases may add fields, and nothing else."""
    if isinstance(wanted, dict):
        return all(name in found and holds(found[name], value) for name, value in wanted.items())
    if isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(holds, found, wanted))
    return found == wanted
