// Calls the demo agent over gRPC with the official JavaScript SDK and prints what it saw, as JSON.
//
//   node caller.mjs CARD_BASE_URL VERSION
import { randomUUID } from "node:crypto";
import { ListTasksRequest, SendMessageRequest, taskStateToJSON } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";

const [url, version] = process.argv.slice(2);
const card = await new DefaultAgentCardResolver().resolve(url);
const legacy = version === "0.3";
if (legacy) card.supportedInterfaces = card.supportedInterfaces.filter((it) => it.protocolVersion === "0.3");
const transports = [new GrpcTransportFactory({ legacyCompat: { enabled: legacy } })];
const agent = await new ClientFactory({ transports }).createFromAgentCard(card);
// Unlike the Python and Go SDKs, this one puts a file's own bytes in a 0.3 part.
const options = legacy ? { serviceParameters: { "a2a-file-bytes": "raw" } } : {};

const request = (parts, ids, configuration) =>
  SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", parts, ...ids }, configuration });
const send = (...args) => agent.sendMessage(request(...args), options);
const state = ({ status }) => taskStateToJSON(status.state);
const values = ({ parts }) => parts.map((part) => part.content.value);
const typed = (call) => call.catch((error) => error.name.replace(/^Grpc|Error$/g, ""));
const seen = {};

const echo = await send([{ text: "café" }, { raw: "AP+A" }, { data: { seats: 2 } }]);
const [text, raw, data] = values((await agent.getTask({ id: echo.id }, options)).artifacts[0]);
seen.echo = [text, Buffer.from(raw).toString("hex"), data];

const chunks = [];
for await (const { payload } of agent.sendMessageStream(request([{ text: "chunks 3" }]))) {
  if (payload.$case === "artifactUpdate") chunks.push(...values(payload.value.artifact));
  if (payload.$case === "statusUpdate") seen.stream = [chunks, state(payload.value)];
}

const asked = await send([{ text: "ask" }]);
const answered = await send([{ text: "that one" }], { taskId: asked.id, contextId: asked.contextId });
seen.ask = [state(asked), ...values(asked.status.message), state(answered)];

const { id } = await send([{ text: "slow" }], {}, { returnImmediately: true });
for await (const { payload } of agent.resubscribeTask({ id })) {
  if (payload.$case === "task") await agent.cancelTask({ id });
  else seen.subscriber = state(payload.value);
}

seen.errors = [await typed(agent.getTask({ id: "no-such-task" })), await typed(agent.cancelTask({ id: echo.id }))];

if (!legacy) {
  const { tasks } = await agent.listTasks(ListTasksRequest.fromJSON({ contextId: echo.contextId }));
  seen.listed = tasks.length === 1 && tasks[0].id === echo.id;
}
console.log(JSON.stringify(seen));
