"""Stream a task over A2A, and answer what it asks: python a2a_client.py URL "Price of AAPL"

Set API_KEY if the gateway needs a login.
"""

import asyncio
import os
import sys
import uuid

import httpx
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import get_text_parts
from a2a.types import Message, Part, Role, SendMessageRequest, TaskState


async def main(url: str, text: str) -> int:
    headers = {"Authorization": f"Bearer {key}"} if (key := os.environ.get("API_KEY")) else {}
    async with httpx.AsyncClient(headers=headers, timeout=60) as http:
        client = await ClientFactory(ClientConfig(httpx_client=http)).create_from_url(url)
        task_id = None
        while True:
            message = Message(
                message_id=uuid.uuid4().hex, task_id=task_id, role=Role.ROLE_USER, parts=[Part(text=text)]
            )
            async for event in client.send_message(SendMessageRequest(message=message)):
                if event.HasField("status_update"):
                    task_id, status = event.status_update.task_id, event.status_update.status
                    print(*get_text_parts(status.message.parts), file=sys.stderr)
                elif event.artifact_update.artifact.name == "answer" and event.artifact_update.last_chunk:
                    print(*get_text_parts(event.artifact_update.artifact.parts))
            if status.state != TaskState.TASK_STATE_INPUT_REQUIRED:
                return 0 if status.state == TaskState.TASK_STATE_COMPLETED else 2
            if not (text := (await asyncio.to_thread(sys.stdin.readline)).strip()):
                return 2  # No reply, so the question stays open.


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
