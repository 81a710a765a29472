// console.mjs LINK CHROMIUM SHOTS: works the console as an operator would, and saves a picture of each view.
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const [link, executablePath, shots] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-background-networking", "--disable-component-update"] });
const page = await browser.newPage({ viewport: { width: 1000, height: 800 } });
page.setDefaultTimeout(20_000);
const strays = [];
page.on("request", (request) => new URL(request.url()).origin === new URL(link).origin || strays.push(request.url()));
page.on("pageerror", (error) => strays.push(error.message));

async function shoot(name) {
  for (const [colorScheme, width] of [["light", 1000], ["dark", 1000], ["dark", 375]]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide`);
    await page.screenshot({ path: `${shots}/${name}-${colorScheme}-${width}.png`, fullPage: true });
  }
}
const said = (text) => page.locator("#message", { hasText: text }).waitFor();
const card = (text) => page.locator(".waiting", { hasText: text });

await page.goto(link.split("#")[0]);
await page.getByText("It holds the operator's key").waitFor();
await page.goto(link);
await card("deletes 1 file").waitFor();
assert(!page.url().includes("key="));
assert.equal(await page.locator("main img, main script").count(), 0);
await page.getByText("<img src=x onerror=alert(1)>").first().waitFor();
await card("deletes 2 of").locator("table").waitFor();
await card("AGENTS.md").locator(".added", { hasText: "new rule" }).waitFor();
await shoot("waiting");

await card("AGENTS.md").locator("input").fill("not now");
await page.keyboard.press("Tab");
await page.keyboard.press("Tab");
await page.keyboard.press("Enter");
await said("Declined");
await card("AGENTS.md").waitFor({ state: "detached" });
await page.waitForTimeout(500);
await card("deletes 1 file").getByRole("button", { name: "Approve", exact: true }).click();
await said("Approved");

await page.getByRole("link", { name: "tester" }).click();
await page.locator(".timeline li", { hasText: "write notes.txt" }).getByRole("button", { name: "Undo" }).click();
await page.locator("dialog pre", { hasText: "remove" }).waitFor();
await shoot("undo");
await page.locator("dialog").getByRole("button", { name: "Undo" }).click();
await said("Undone");
await page.getByRole("button", { name: "Halt" }).click();
await page.getByText("Halted: the operator").waitFor();
await shoot("run");
await page.getByRole("button", { name: "Resume" }).click();
await said("Resumed");
assert.deepEqual(strays, []);
await browser.close();
