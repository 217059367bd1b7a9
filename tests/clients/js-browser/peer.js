// A headless browser with one page, driven by lines of JSON as the other peers are.
//
// The argument is `chromium` or `firefox`. CHROMIUM and FIREFOX name the programs; the defaults are `chromium` and
// `firefox-esr` on PATH. Both are the stock browsers: Puppeteer speaks WebDriver BiDi to Firefox.

import { execFileSync } from "node:child_process";
import { createInterface } from "node:readline";
import puppeteer from "puppeteer-core";

/**
 * @typedef {object} Options
 * @property {string} [password]
 * @property {{width: number, height: number}} [viewport]
 * @property {"light" | "dark"} [colorScheme] Only Chromium can change this.
 */

/**
 * @typedef {{op: "open", url: string, options: Options}
 *   | {op: "evaluate", script: string}
 *   | {op: "fill", selector: string, text: string}
 *   | {op: "click", selector: string}
 *   | {op: "hold", selector: string}
 *   | {op: "release"}
 *   | {op: "press", key: import("puppeteer-core").KeyInput}
 *   | {op: "screenshot", path: `${string}.png`}
 *   | {op: "complaints"}} Request
 */

/** @param {string} program */
const onPath = (program) => execFileSync("sh", ["-c", `command -v ${program}`], { encoding: "utf8" }).trim();

/**
 * Neither browser can resolve a name, so neither reaches anything but loopback.
 * @returns {import("puppeteer-core").LaunchOptions}
 */
function launchOptions() {
  if (process.argv[2] === "firefox") {
    return {
      browser: "firefox",
      executablePath: process.env.FIREFOX ?? onPath("firefox-esr"),
      extraPrefsFirefox: { "network.dns.disabled": true, "network.proxy.type": 0, "dom.ipc.processPrelaunch.enabled": false },
    };
  }
  const args = ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  // Chromium does not start as root with its sandbox.
  if (process.getuid?.() === 0) args.push("--no-sandbox");
  return { executablePath: process.env.CHROMIUM ?? onPath("chromium"), args };
}

const browser = await puppeteer.launch({ ...launchOptions(), timeout: 0 });
const page = await browser.newPage();
page.setDefaultTimeout(0);
let origin = "";
/**
 * Script errors, breaches of the page's policy, dialogs and requests to other sites.
 * @type {string[]}
 */
const complaints = [];

page.on("pageerror", (error) => complaints.push(String(error)));
page.on("console", (message) => {
  if (message.type() === "error") complaints.push(message.text());
});
page.on("dialog", (dialog) => {
  complaints.push(`dialog: ${dialog.message()}`);
  dialog.dismiss();
});
page.on("request", (sent) => {
  if (sent.url().startsWith("http") && new URL(sent.url()).origin !== origin) complaints.push(sent.url());
});

/**
 * @param {string} url
 * @param {Options} options
 */
async function open(url, { password, viewport, colorScheme }) {
  // Otherwise an address that differs only in its fragment would not load the page anew.
  if (origin !== "") await page.goto("about:blank");
  origin = new URL(url).origin;
  await page.setViewport(viewport ?? { width: 1280, height: 720 });
  if (password) await page.authenticate({ username: "anyone", password });
  if (colorScheme) await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: colorScheme }]);
  await page.goto(url);
}

/**
 * @param {string} selector
 * @param {string} text
 */
async function fill(selector, text) {
  await page.$eval(selector, (field) => {
    // This function runs in the page.
    if (!(field instanceof globalThis.HTMLInputElement)) throw new Error("that is no field");
    field.focus({ preventScroll: true });
    field.select();
  });
  await (text === "" ? page.keyboard.press("Backspace") : page.keyboard.type(text));
}

/** @param {Request} request */
async function perform(request) {
  switch (request.op) {
    case "open":
      return open(request.url, request.options);
    case "evaluate":
      return page.evaluate(request.script);
    case "fill":
      return fill(request.selector, request.text);
    case "click":
      return page.click(request.selector);
    case "hold":
      await page.hover(request.selector);
      return page.mouse.down();
    case "release":
      return page.mouse.up();
    case "press":
      return page.keyboard.press(request.key);
    case "screenshot":
      return (await page.screenshot({ path: request.path })).length;
    case "complaints":
      return complaints.splice(0);
  }
}

console.log(`READY ${JSON.stringify({ version: await browser.version() })}`);
for await (const line of createInterface({ input: process.stdin })) {
  const reply = await perform(JSON.parse(line)).then(
    (value) => ({ value }),
    (error) => ({ error: String(error) }),
  );
  console.log(JSON.stringify(reply));
}
await browser.close();
