// @a2a-js/sdk 0.3. Usage: PORT grpc|rest. The card is on PORT, and names the port that gRPC took.
// An echo hides a wrong encoding, so `file` and `textfile` send files of its own, and `describe` says what it was sent.
import express from 'express';
import { randomUUID } from 'node:crypto';
import { DefaultRequestHandler, InMemoryTaskStore } from '@a2a-js/sdk/server';
import { agentCardHandler, restHandler, UserBuilder } from '@a2a-js/sdk/server/express';
import { A2AService, grpcService } from '@a2a-js/sdk/server/grpc';
import { Server, ServerCredentials } from '@grpc/grpc-js';

const port = Number(process.argv[2]);
const running = new Map();
const contexts = new Map();
const status = (bus, taskId, state, final, message) => bus.publish({
  kind: 'status-update', taskId, contextId: contexts.get(taskId), final, status: { state, message, timestamp: new Date().toISOString() } });
const executor = {
  async execute({ userMessage, task, taskId, contextId }, bus) {
    contexts.set(taskId, contextId);
    if (!task) bus.publish({ kind: 'task', id: taskId, contextId, status: { state: 'submitted' }, history: [userMessage] });
    status(bus, taskId, 'working', false);
    const text = userMessage.parts.find((p) => p.kind === 'text')?.text;
    if (text === 'ask') return status(bus, taskId, 'input-required', true, { kind: 'message', role: 'agent', messageId: randomUUID(), taskId, contextId, parts: [{ kind: 'text', text: 'which?' }] });
    if (text === 'file') userMessage = { parts: [{ kind: 'file', file: { bytes: '+/8AAQ==', mimeType: 'application/octet-stream' } }] };
    if (text === 'textfile') userMessage = { parts: [{ kind: 'file', file: { bytes: btoa('abcd1234'), mimeType: 'text/plain' } }] };
    if (text === 'describe') userMessage = { parts: [{ kind: 'text', text: userMessage.parts.find((p) => p.file).file.bytes }] };
    if (text === 'fail') throw new Error('boom');
    if (text === 'slow' && await new Promise((r) => { running.set(taskId, r); setTimeout(r, 30000, false); })) return;
    if (text === 'chunks') {
      [...'abc'].forEach((c, i) => bus.publish({ kind: 'artifact-update', taskId, contextId, append: i > 0, lastChunk: i === 2, artifact: { artifactId: 'out', parts: [{ kind: 'text', text: c }] } }));
    } else {
      bus.publish({ kind: 'artifact-update', taskId, contextId, artifact: { artifactId: randomUUID(), name: 'echo', parts: userMessage.parts } });
    }
    status(bus, taskId, 'completed', true);
    bus.finished();
  },
  async cancelTask(taskId, bus) { status(bus, taskId, 'canceled', true); running.get(taskId)?.(true); },
};
const card = {
  name: 'zoo', description: 'zoo agent', version: '1.0.0', protocolVersion: '0.3.0', url: `http://127.0.0.1:${port}/`,
  capabilities: { streaming: true }, defaultInputModes: ['text/plain'], defaultOutputModes: ['text/plain'],
  skills: [{ id: 'echo', name: 'echo', description: 'echo', tags: ['echo'] }],
};
const options = { requestHandler: new DefaultRequestHandler(card, new InMemoryTaskStore(), executor), userBuilder: UserBuilder.noAuthentication };
const app = express().use('/.well-known/agent-card.json', agentCardHandler({ agentCardProvider: options.requestHandler }));
if (process.argv[3] === 'rest') {
  card.preferredTransport = 'HTTP+JSON';
  app.use(restHandler(options));
} else {
  const server = new Server();
  server.addService(A2AService, grpcService(options));
  const grpcPort = await new Promise((r) => server.bindAsync('127.0.0.1:0', ServerCredentials.createInsecure(), (_, bound) => r(bound)));
  Object.assign(card, { preferredTransport: 'GRPC', url: `127.0.0.1:${grpcPort}` });
}
app.listen(port, '127.0.0.1');
