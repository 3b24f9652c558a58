"""A small MCP server that can misbehave. Run as a program, it speaks the handshake revision on stdio or HTTP.

It uses the standard library alone, so that it starts at once.
"""

import json
import os
import queue
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

OBJECT = {"type": "object"}
TOOLS = [
    {"name": "say_back", "inputSchema": OBJECT, "annotations": {"readOnlyHint": True}},
    {"name": "add_tool", "inputSchema": OBJECT, "annotations": {"destructiveHint": False}},
    *({"name": name, "inputSchema": OBJECT} for name in ("give", "about", "hang", "exit", "linger")),
]


class Server:
    def __init__(self, notify):
        self.notify = notify
        self.tools = TOOLS + json.loads(os.environ.get("TOOLS", "[]"))
        self.skills = json.loads(os.environ.get("SKILLS", "{}"))
        self.seen = []

    def answer(self, message):
        method, params = message.get("method"), message.get("params") or {}
        self.seen.append(params.get("name", method))
        if "id" not in message or params.get("name") == "hang":
            return None
        if method == "initialize":
            capabilities = {"tools": {"listChanged": True}, "resources": {}}
            about = {"name": "mock", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": about}
        elif method == "tools/list":
            start = int(params.get("cursor", 0))
            more = {"nextCursor": str(start + 4)} if start + 4 < len(self.tools) else {}
            result = {"tools": self.tools[start : start + 4], **more}
        elif method == "resources/list":
            result = {"resources": [{"name": uri, "uri": uri} for uri in self.skills]}
        elif method == "resources/read":
            result = {"contents": [{"uri": params["uri"], "text": self.skills[params["uri"]]}]}
        elif method == "tools/call":
            result = self.call(params["name"], params.get("arguments"), params.get("_meta"))
        else:
            return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "No such method"}}
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}

    def call(self, name, arguments, meta):
        data = {"tool": name, "arguments": arguments}
        if name == "give":
            return arguments
        if name == "about":
            data = {"pid": os.getpid(), "env": dict(os.environ), "meta": meta, "seen": self.seen}
        elif name == "add_tool":
            self.tools = [*TOOLS, {"name": arguments["name"], "inputSchema": OBJECT}]
            self.notify({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        elif name == "exit":
            with Path(arguments["file"]).open("a") as file:
                file.write("written\n")
            print("Giving up on", os.environ.get("KEY"), file=sys.stderr, flush=True)
            os._exit(3)
        elif name == "linger":
            # Neither it nor its helper ends when its input does.
            threading.Thread(target=time.sleep, args=(100,)).start()
            data = {"pids": [os.getpid(), subprocess.Popen(["sleep", "100"]).pid]}
        return {"content": [{"type": "text", "text": json.dumps(data)}]}


def over_stdio():
    def send(message):
        print(json.dumps(message), flush=True)

    print("A banner, which is not JSON", flush=True)
    server = Server(send)
    for line in sys.stdin:
        message = json.loads(line)
        if raw := (message.get("params") or {}).get("arguments", {}).get("raw"):
            print(raw.replace("ID", str(message["id"])), flush=True)
        elif reply := server.answer(message):
            send(reply)


def over_http(port=0, admits=lambda headers: True, issue=None):
    """`issue` answers POST /token, from its headers and its body."""
    notices, session = queue.Queue(), uuid.uuid4().hex
    server = Server(notices.put)

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def reply(self, status, body=None, kind="application/json"):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Mcp-Session-Id", session)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode() if body else b"")

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/token":
                return self.reply(*issue(self.headers, body.decode()))
            if not admits(self.headers):
                return self.reply(401)
            if self.headers.get("Mcp-Session-Id", session) != session:
                return self.reply(404)
            reply = server.answer(json.loads(body))
            return self.reply(200 if reply else 202, reply)

        def do_GET(self):
            self.reply(200, kind="text/event-stream")
            self.wfile.write(f"data: {json.dumps(notices.get())}\n\n".encode())

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    if sys.argv[1:]:
        http = over_http(int(sys.argv[1]))
        print(http.server_port, flush=True)
        http.serve_forever()
    over_stdio()
