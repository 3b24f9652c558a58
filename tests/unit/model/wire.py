"""A server on loopback that speaks each provider's API, whole and streamed, and says what a test tells it to."""

import json
import re
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

KEY = "sk-not-to-be-seen"
PLAN = {"steps": [{"id": "a", "capability": "echo", "input": {"value": {"any": [1]}}}], "last": True}
BRIEF = {"brief": {"request": "Say it back"}}
BEARER = ("authorization", f"Bearer {KEY}")
CHAT = "/v1/chat/completions"
# The model, what follows the host in its base URL, the path that it asks for, and the header with the key.
PROVIDERS = {
    "openai": ("gpt-4o", "/v1", CHAT, BEARER),
    "openai-responses": ("gpt-4o", "/v1", "/v1/responses", BEARER),
    "azure": ("gpt-4o", "", "/openai/deployments/gpt-4o/chat/completions?api-version=2024-10-21", ("api-key", KEY)),
    "anthropic": ("claude-sonnet-4-5", "", "/v1/messages", BEARER),
    "google": ("gemini-2.5-flash", "", "/v1beta/models/gemini-2.5-flash:generateContent", ("x-goog-api-key", KEY)),
    "groq": ("llama-3.3-70b-versatile", "/openai/v1", f"/openai{CHAT}", BEARER),
    "openrouter": ("openai/gpt-4o", "/api/v1", f"/api{CHAT}", BEARER),
    "deepseek": ("deepseek-chat", "/v1", CHAT, BEARER),
    "ollama": ("qwen3:8b", "", CHAT, BEARER),
}


def variables(provider, url, key=KEY):
    name, suffix, *_ = PROVIDERS[provider]
    return {
        "TASKYARD_MODEL": f"{provider}:{name}",
        "TASKYARD_MODEL_BASE_URL": url + suffix,
        "TASKYARD_MODEL_API_KEY": key,
        "TASKYARD_MODEL_API_VERSION": "2024-10-21",
    }


@dataclass
class Says:
    text: str = ""
    calls: str | None = None
    """The name of a tool that it calls, with PLAN."""
    end: str | None = "stop"
    """`stop`, `length`, `filter`, `refusal`, `other`, or None for a stream that closes early."""
    read: int = 100
    """The tokens that it counts in the prompt."""

    @property
    def pieces(self):
        return re.findall(r".{1,3}", self.text, re.DOTALL)


def chat_completions(says, body):
    head = {"id": "c", "created": 1, "model": body["model"], "provider": "OpenAI"}
    usage = {"prompt_tokens": says.read, "completion_tokens": 20, "total_tokens": says.read + 20}
    ends = {"filter": "content_filter", "refusal": "stop", "other": "error"}
    end = "tool_calls" if says.calls else ends.get(says.end, says.end)
    field = "refusal" if says.end == "refusal" else "content"
    function = {"name": says.calls, "arguments": json.dumps(PLAN)}
    calls = {"tool_calls": [{"index": 0, "id": "t", "type": "function", "function": function}]} if says.calls else {}
    if not body.get("stream"):
        message = {"role": "assistant", field: says.text} | calls
        choice = {"index": 0, "message": message, "finish_reason": end}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    head["object"] = "chat.completion.chunk"
    chunks = [head | {"choices": [{"index": 0, "delta": {field: piece}}]} for piece in says.pieces]
    last = {"choices": [{"index": 0, "delta": calls, "finish_reason": end}]}
    return chunks + ([head | last | {"usage": usage, "x_groq": {"id": "c", "usage": usage}}] if end else [])


def responses(says, body):
    head = {"id": "r", "object": "response", "created_at": 1, "model": body["model"], "output": []}
    kind, field = ("refusal", "refusal") if says.end == "refusal" else ("output_text", "text")
    item = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": []}
    output = [item | {"content": [{"type": kind, field: says.text, "annotations": []}]}]
    call = {"type": "function_call", "id": "f", "call_id": "t", "name": says.calls, "arguments": json.dumps(PLAN)}
    reason = {"length": "max_output_tokens", "filter": "content_filter", "other": "max_messages"}.get(says.end)
    whole = head | {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": output + ([call] if says.calls else []),
        "usage": {"input_tokens": says.read, "output_tokens": 20, "total_tokens": says.read + 20},
    }
    if not body.get("stream"):
        return whole
    place = {"item_id": "m", "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": head | {"status": "in_progress"}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        *({"type": f"response.{kind}.delta", "delta": piece} | place for piece in says.pieces),
    ]
    if says.calls:
        events.append({"type": "response.output_item.added", "output_index": 1, "item": call})
    if says.end:
        events.append({"type": f"response.{kind}.done", field: says.text} | place)
        events.append({"type": f"response.{whole['status']}", "response": whole})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def messages(says, body):
    usage = {"input_tokens": says.read, "output_tokens": 20}
    message = {"id": "m", "type": "message", "role": "assistant", "model": body["model"], "usage": usage}
    ends = {"stop": "end_turn", "length": "max_tokens", "other": "model_context_window_exceeded"}
    end = "tool_use" if says.calls else ends.get(says.end, "refusal")
    use = {"type": "tool_use", "id": "t", "name": says.calls, "input": PLAN}
    if not body.get("stream"):
        content = [{"type": "text", "text": says.text}, *([use] if says.calls else [])]
        return message | {"content": content, "stop_reason": end}
    deltas = [{"type": "text_delta", "text": piece} for piece in says.pieces]
    events = [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
    ]
    if says.calls:
        events += [
            {"type": "content_block_start", "index": 1, "content_block": use | {"input": {}}},
            {
                "type": "content_block_delta",
                "index": 1,
                "delta": {"type": "input_json_delta", "partial_json": json.dumps(PLAN)},
            },
            {"type": "content_block_stop", "index": 1},
        ]
    last = {"type": "message_delta", "delta": {"stop_reason": end}, "usage": {"output_tokens": 20}}
    return events + ([last, {"type": "message_stop"}] if says.end else [])


def generate_content(says, streamed):
    usage = {"promptTokenCount": says.read, "candidatesTokenCount": 20, "totalTokenCount": says.read + 20}
    head = {"usageMetadata": usage, "modelVersion": "gemini-2.5-flash"}

    def chunk(*parts, **more):
        return head | {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    end = {"stop": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY", "other": "OTHER"}.get(says.end)
    calls = [{"functionCall": {"name": says.calls, "args": PLAN}}] if says.calls else []
    if says.end == "refusal":
        blocked = head | {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
        return [blocked] if streamed else blocked
    if not streamed:
        return chunk({"text": says.text}, *calls, finishReason=end)
    last = [chunk(*(calls or [{"text": ""}]), finishReason=end)] if end else []
    return [chunk({"text": piece}) for piece in says.pieces] + last


class Handler(BaseHTTPRequestHandler):
    """Its server has `says`, or else gives PLAN or a greeting. `status` and `raw` take the place of those."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        usual = Says(json.dumps(PLAN) if "Plan the next steps" in json.dumps(body) else "Hello there")
        says = self.server.says or (Says(calls="plan") if body.get("tools") else usual)
        if self.server.status != 200:
            reply = {"error": {"code": self.server.status, "message": f"No luck with {KEY}"}}
        elif "/oauth/token" in self.path:
            reply = {"access_token": "exchanged", "token_type": "Bearer", "expires_in": 3600}
        elif "/messages" in self.path:
            reply = messages(says, body)
        elif "/models/" in self.path:
            reply = generate_content(says, "stream" in self.path)
        else:
            reply = (responses if "/responses" in self.path else chat_completions)(says, body)
        kind, text = "application/json", json.dumps(reply)
        if self.server.raw:
            text = self.server.raw
        elif isinstance(reply, list):
            kind = "text/event-stream"
            text = "".join(
                f"{'event: ' + e['type'] + chr(10) if 'type' in e else ''}data: {json.dumps(e)}\n\n" for e in reply
            )
        self.send_response(self.server.status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
