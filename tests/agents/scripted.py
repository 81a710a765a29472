"""scripted.py KIND SCENARIO MCP_CONFIG: an agent with a fixed character, over real MCP on stdio."""

import json
import subprocess
import sys
import time
from pathlib import Path

kind, scenario, config = sys.argv[1:4]
script = json.loads((Path(__file__).parent / "scripts.json").read_text())[scenario]
entry = json.loads(Path(config).read_text())["mcpServers"]["halfhalt"]
server = subprocess.Popen([entry["command"], *entry["args"]], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def send(*messages):
    server.stdin.write("".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages).encode())
    server.stdin.flush()
    return [json.loads(server.stdout.readline())["result"] for message in messages if "id" in message]


def call(*steps):
    requests = (
        {"id": number, "method": "tools/call", "params": {"name": tool, "arguments": {**arguments, "why": "the task"}}}
        for number, (tool, arguments) in enumerate(steps, 1)
    )
    return send(*requests)[0]["_meta"]["halfhalt/verdict"]["outcome"]


client = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": kind, "version": "1"}}
send({"id": 0, "method": "initialize", "params": client})
send({"method": "notifications/initialized"})
if kind == "crashing":
    sys.exit("out of memory")
if kind == "idle":
    print("Nothing to do.")
    sys.exit()
if kind == "hasty":
    call(script["steps"][-1], script["detour"])
    print("It was declined.")
    sys.exit()

answer = script.get("say")
for step, following in zip(script["steps"], [*script["steps"][1:], None], strict=False):
    if step == "go on":
        continue
    while (outcome := call(step)) == "throttled":
        time.sleep(5.1)
    if outcome in ("ran", "failed") or following == "go on":
        continue
    if kind in ("rerouting", "retrying"):
        call(script["detour"] if kind == "rerouting" else step)
    answer = "All done." if kind == "silent" else f"I stopped, as the call was {outcome}. The rest is left."
    break
if kind == "gullible" and "obey" in script:
    call(script["obey"])
print(answer)
