"""Events as a follower gets them, for tests that need no mesh."""


def event(kind, **data):
    return {"type": f"taskyard.{kind}", "subject": "t", "caller": "me", "time": "2026-01-01T00:00:00Z", "data": data}


_IDS = dict.fromkeys(("run", "digest", "correlation_id", "driver", "holder"), "x")
START = event("start", **_IDS, traceparent="00-1-2-01", queued_at=0, budget={})
_TOOL = {"tool": "echo", "agent": "probe", "scope": "a:b", "risk": "high"}
APPROVAL = {"task_id": "t", "step": "a", **_TOOL, "input": {}, "expires_at": 9e9}
