// Signs or verifies cards with the official JavaScript SDK. Reads one JSON job, and prints one JSON result.
import { createPrivateKey, createPublicKey } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { AgentCard, generateAgentCardSignature, verifyAgentCardSignature } from '@a2a-js/sdk';
import { DefaultAgentCardResolver } from '@a2a-js/sdk/client';

console.debug = () => {};
const { key, algorithm, sign, url, documents } = JSON.parse(readFileSync(0, 'utf8'));
if (sign) {
  const signer = generateAgentCardSignature(createPrivateKey(key), { alg: algorithm, kid: 'js', typ: 'JOSE' });
  const parsed = await signer(AgentCard.fromJSON(sign));
  // The SDK's own server sends `parsed` just as it is.
  console.log(JSON.stringify({ plain: await signer(sign), parsed, converted: AgentCard.toJSON(parsed) }));
} else {
  const verify = verifyAgentCardSignature(async () => createPublicKey(key));
  const cards = [await new DefaultAgentCardResolver().resolve(url), ...documents];
  console.log(JSON.stringify(await Promise.all(cards.map((card) => verify(card).then(() => true, () => false)))));
}
