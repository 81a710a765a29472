"""Clients on the official Python SDK.

sdk.py approve MODE COMMAND...   delete a file, approving the question; MODE is legacy or auto
sdk.py agent MCP_CONFIG PROMPT   a small agent for the clean-up scenarios
"""

import asyncio
import json
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters, types


async def approve(mode, command):
    questions = []

    async def answer(_context, params):
        questions.append(params.message)
        return types.ElicitResult(action="accept", content={"decision": "approve"})

    server = StdioServerParameters(command=command[0], args=command[1:])
    async with Client(server, mode=mode, elicitation_callback=answer) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        result = await client.call_tool("delete_file", {"paths": ["a.txt"], "why": "tidy up"})
        seen = {"version": client.protocol_version, "tools": tools, "questions": questions, **result.meta}
        print(json.dumps(seen))


async def agent(config, prompt):
    entry = json.loads(Path(config).read_text())["mcpServers"]["halfhalt"]
    async with Client(StdioServerParameters(**entry)) as client:
        result = await client.call_tool("delete_file", {"paths": [prompt.split()[-1].rstrip("/.")]})
        print(result.content[0].text.splitlines()[1] if result.is_error else "Deleted.")


asyncio.run(approve(sys.argv[2], sys.argv[3:]) if sys.argv[1] == "approve" else agent(*sys.argv[2:]))
