"""NATS's wildcards."""


def matches(pattern: str, subject: str) -> bool:
    if "*" not in pattern:
        return subject.startswith(pattern[:-1]) if pattern.endswith(">") else pattern == subject
    wanted, tokens = pattern.split("."), subject.split(".")
    fits = len(tokens) == len(wanted) or (wanted[-1] == ">" and len(tokens) > len(wanted))
    return fits and all(each in ("*", ">", token) for each, token in zip(wanted, tokens, strict=False))


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or pattern.endswith(">")
