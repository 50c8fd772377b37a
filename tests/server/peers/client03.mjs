// Calls the demo agent with @a2a-js/sdk 0.3 and prints what it saw, as JSON.
//
//   node client03.mjs URL TRANSPORT VERSION TASK_WITH_A_FILE
import { randomUUID } from "node:crypto";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";

const [url, transport, , stored] = process.argv.slice(2);
const Transport = { JSONRPC: JsonRpcTransportFactory, "HTTP+JSON": RestTransportFactory, GRPC: GrpcTransportFactory }[transport];
// Without the slash, the SDK drops the last step of the path.
const agent = await new ClientFactory({ transports: [new Transport()] }).createFromUrl(`${url}/`);

const saying = (text, taskId, ...more) => ({
  message: { kind: "message", messageId: randomUUID(), role: "user", taskId, parts: [{ kind: "text", text }, ...more] },
});
const content = (part) => Buffer.from(part.file.bytes, "base64");
// An error in a JSON-RPC stream is wrapped, with the typed one as its cause.
const kind = (call) => call.catch((error) => (error.cause ?? error).constructor.name.replace(/(JSONRPC)?Error$/, ""));

const file = { kind: "file", file: { bytes: "AP+A" } };
const echo = await agent.sendMessage(saying("café", undefined, file, { kind: "data", data: { seats: 2 } }));
const parts = echo.artifacts[0].parts;
const asked = await agent.sendMessage(saying("ask"));
const answered = await agent.sendMessage(saying("that one", asked.id));
const seen = {
  echo: [parts[0].text, content(parts[1]).toString("hex"), parts[2].data],
  sent: echo.id,
  fetched: content((await agent.getTask({ id: stored })).artifacts[0].parts[0]).toString(),
  ask: [asked.status.state, asked.status.message.parts[0].text, answered.status.state],
};

const chunks = [];
for await (const event of agent.sendMessageStream(saying("chunks 3"))) {
  if (event.artifact) chunks.push(event.artifact.parts[0].text);
  if (event.final) seen.stream = [chunks, event.status.state];
}

const { id } = await agent.sendMessage({ ...saying("slow"), configuration: { blocking: false } });
for await (const event of agent.resubscribeTask({ id })) {
  if (event.kind === "task") await agent.cancelTask({ id });
  if (event.final) seen.subscriber = event.status.state;
}

const pushNotificationConfig = { id: "hook", url: "http://127.0.0.1:9/" };
await agent.setTaskPushNotificationConfig({ taskId: id, pushNotificationConfig });
const hook = { id, pushNotificationConfigId: "hook" };
seen.webhooks = [(await agent.getTaskPushNotificationConfig(hook)).pushNotificationConfig.url];
seen.webhooks.push((await agent.listTaskPushNotificationConfig({ id })).length);
await agent.deleteTaskPushNotificationConfig(hook);
seen.webhooks.push((await agent.listTaskPushNotificationConfig({ id })).length);

seen.errors = [
  await kind(agent.getTask({ id: "no-such-task" })),
  await kind(agent.cancelTask({ id })),
  await kind(agent.sendMessage(saying("hi", "no-such-task"))),
];
seen.streamError = await kind(agent.sendMessageStream(saying("hi", "no-such-task")).next());
console.log(JSON.stringify(seen));
