// sdk.mjs COMMAND...: deletes a file through the official TypeScript SDK, approving the question.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "typescript", version: "1" }, { capabilities: { elicitation: { form: {} } } });
const questions = [];
client.setRequestHandler(ElicitRequestSchema, (request) => {
  questions.push(request.params.message);
  return { action: "accept", content: { decision: "approve" } };
});
await client.connect(new StdioClientTransport({ command, args }));
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const result = await client.callTool({ name: "delete_file", arguments: { paths: ["a.txt"], why: "tidy up" } });
console.log(JSON.stringify({ tools, questions, ...result["_meta"] }));
await client.close();
