// Headless Chromium with one page, driven by lines of JSON as the other peers are.
// CHROMIUM names the browser; the default is `chromium` on PATH.

import { execFileSync } from "node:child_process";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

/**
 * @typedef {{op: "open", url: string, options: import("playwright-core").BrowserContextOptions}
 *   | {op: "evaluate", script: string}
 *   | {op: "fill", selector: string, text: string}
 *   | {op: "click", selector: string}
 *   | {op: "screenshot", path: string}
 *   | {op: "complaints"}} Request
 */

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  // With the resolver rule, the browser can reach nothing but loopback.
  args: ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
/** @type {import("playwright-core").Page | undefined} */
let page;
/**
 * Script errors, breaches of the page's policy, dialogs and requests to other sites.
 * @type {string[]}
 */
const complaints = [];

/**
 * @param {string} url
 * @param {import("playwright-core").BrowserContextOptions} options
 */
async function open(url, options) {
  await page?.context().close();
  page = await browser.newPage(options);
  page.on("pageerror", (error) => complaints.push(String(error)));
  page.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
  page.on("dialog", (dialog) => complaints.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (sent) => new URL(sent.url()).origin !== new URL(url).origin && complaints.push(sent.url()));
  return (await page.goto(url))?.status();
}

/** @param {Request} request */
async function perform(request) {
  if (request.op === "open") return open(request.url, request.options);
  if (!page) throw new Error("no page is open");
  switch (request.op) {
    case "evaluate":
      return page.evaluate(request.script);
    case "fill":
      return page.fill(request.selector, request.text);
    case "click":
      return page.click(request.selector);
    case "screenshot":
      return (await page.screenshot({ path: request.path })).length;
    case "complaints":
      return complaints.splice(0);
  }
}

console.log(`READY ${JSON.stringify({ version: browser.version() })}`);
for await (const line of createInterface({ input: process.stdin })) {
  const reply = await perform(JSON.parse(line)).then(
    (value) => ({ value }),
    (error) => ({ error: String(error) }),
  );
  console.log(JSON.stringify(reply));
}
await browser.close();
