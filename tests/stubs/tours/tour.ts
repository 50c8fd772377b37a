// See tour.py. `tour AGENT`, or `tour CARDS IDENTITY NAME...`.
import assert from "node:assert";
import { readFileSync } from "node:fs";
import * as a2a from "./node.js";

const [url, identity, ...names] = process.argv.slice(2);
const options = { apiKey: process.env.A2A_API_KEY, tls: { ca: readFileSync(process.env.A2A_CA!) } };

function stateOf(task: a2a.Task): string {
  return a2a.TaskStateSchema.value[task.status!.state].name;
}

async function failure<Kind>(call: Promise<unknown>, kind: new (...rest: never[]) => Kind): Promise<Kind> {
  const error = await call.catch((error) => error);
  assert(error instanceof kind, String(error));
  return error;
}

async function tour(): Promise<void> {
  const agent = await a2a.connect(url, options);
  const call = agent.bookStream({ city: "Oslo", seats: 2n }, { contextId: "my trip/1" });
  let size = 0;
  let context = "";
  for await (const progress of call) {
    size += Buffer.byteLength(progress.chunk);
    context = progress.contextId;
    console.log("progress", size);
  }
  console.log("booked", (await call.result()).reference, "after", size, "bytes in", context);

  const { violations } = await failure(agent.book({}), a2a.InvalidParamsError);
  console.log("invalid", ...violations.map(({ field }) => field).sort());
  await failure(agent.book({ seats: 2n ** 70n }), a2a.InvalidParamsError);

  const file = [{ content: { case: "raw", value: new Uint8Array(5_000_000) } } as const];
  const echo = (await agent.send(file)) as a2a.Task;
  console.log("echoed", (echo.artifacts[0].parts[0].content.value as Uint8Array).length);
  const wary = await a2a.connect(url, { ...options, maxMessageSize: 100_000, reconnectMs: 200 });
  await failure(wary.get(echo.id), a2a.ResourceExhaustedError);
  console.log("too large");

  const answered = await agent.answer((await agent.send("ask")) as a2a.Task, { seats: 2, more: [null, true, "x"] });
  const { content } = answered.artifacts[0].parts[0];
  assert(content.case === "data" && content.value.kind.case === "structValue");
  console.log("answered", content.value.kind.value.fields.seats.kind.value);

  const slow = wary.stream("slow");
  await slow[Symbol.asyncIterator]().next();
  console.log("waiting");
  const { taskId } = await failure(slow.result(), a2a.UnavailableError);
  await failure(agent.watch(taskId, { signal: AbortSignal.timeout(50) }).result(), DOMException);
  console.log("lost");
  const watched = agent.watch(taskId);
  for await (const { payload } of watched) {
    if (payload.case === "task") await agent.cancel(taskId);
  }
  console.log("found", stateOf(watched.task));
}

async function greet(name: string): Promise<string> {
  const tls = { ...options.tls, cert: readFileSync(`${identity}.pem`), key: readFileSync(`${identity}.key`) };
  const agent = await a2a.connect(`${url}/${name}`, { ...options, tls, bearer: "token", follow: name === "follow" });
  const turn = agent.stream("hello");
  let told = "";
  for await (const { payload } of turn) {
    if (payload.case === "artifactUpdate") told += a2a.textOf(payload.value.artifact?.parts);
  }
  const reply = await turn.result();
  return "parts" in reply ? `message ${a2a.textOf(reply)}` : `${told} folded ${a2a.textOf(reply)} ${stateOf(reply)}`;
}

if (!identity) await tour();
for (const name of names) console.log(await greet(name).catch((error) => `${error.reason}: ${error.message}`));
