// An echo agent on the JavaScript SDK with `legacyCompat`. Takes a port and a private key, and signs below /signed.
import { createPrivateKey, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import express from 'express';
import { AgentCard, generateAgentCardSignature, Message } from '@a2a-js/sdk';
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from '@a2a-js/sdk/server';
import { agentCardHandler, jsonRpcHandler, UserBuilder } from '@a2a-js/sdk/server/express';

const [port, keyFile] = process.argv.slice(2);
const legacyCompat = { enabled: true };
const sign = generateAgentCardSignature(createPrivateKey(readFileSync(keyFile)), { alg: 'ES256', kid: 'js', typ: 'JOSE' });
const executor = {
  async execute({ userMessage }, bus) {
    const reply = Message.fromJSON({ role: 'ROLE_AGENT', messageId: randomUUID() });
    bus.publish(AgentEvent.message({ ...reply, parts: userMessage.parts }));
    bus.finished();
  },
  async cancelTask() {},
};
const app = express();
for (const [path, versions] of Object.entries({ '/signed': ['1.0', '0.3'], '/both': ['1.0', '0.3'], '/new': ['1.0'] })) {
  const url = `http://127.0.0.1:${port}${path}`;
  const plain = AgentCard.fromJSON({
    name: 'compat', description: 'Echoes', version: '1', capabilities: { streaming: true },
    supportedInterfaces: versions.map((protocolVersion) => ({ url, protocolBinding: 'JSONRPC', protocolVersion })),
    defaultInputModes: ['text/plain'], defaultOutputModes: ['text/plain'],
    skills: [{ id: 'echo', name: 'echo', description: 'echo', tags: ['echo'] }],
  });
  const requestHandler = new DefaultRequestHandler(path === '/signed' ? await sign(plain) : plain, new InMemoryTaskStore(), executor);
  app.use(`${path}/.well-known/agent-card.json`, agentCardHandler({ agentCardProvider: requestHandler, legacyCompat }));
  app.use(path, jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication, legacyCompat }));
}
app.listen(Number(port), '127.0.0.1');
