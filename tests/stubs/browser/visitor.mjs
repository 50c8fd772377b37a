// Uses the generated page as a person would, once for each protocol, and prints what it showed.
//
//   node visitor.mjs CHROMIUM PAGE_URL AGENT_URL
import { chromium } from "playwright-core";

const [executablePath, pageUrl, agentUrl] = process.argv.slice(2);
// Playwright itself turns off background networking, updates and sync.
const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
const seen = {};
try {
  for (const protocol of ["Connect", "gRPC-Web"]) {
    const page = await browser.newPage();
    const types = new Set();
    page.on("request", (request) => request.method() === "POST" && types.add(request.headers()["content-type"]));
    await page.goto(pageUrl);
    await page.fill("#agent", agentUrl);
    await page.selectOption("#protocol", protocol);

    const lines = () => page.locator("#log li").allInnerTexts();
    async function say(text, until = "button:enabled") {
      const before = (await lines()).length;
      await page.fill("#text", text);
      await page.click("button");
      await page.waitForSelector(until);
      return (await lines()).slice(before);
    }

    seen[protocol] = {
      stream: await say("chunks 3"),
      question: await say("ask"),
      prompt: await page.innerText("#prompt"),
      answer: await say("<b>blue</b>"),
    };
    await page.evaluate(() => document.querySelector("#log").replaceChildren());
    seen[protocol].unfinished = await say("slow", "#log li:has-text('WORKING')");
    seen[protocol].types = [...types];
    await page.close();
  }
} finally {
  await browser.close();
}
console.log(JSON.stringify(seen));
