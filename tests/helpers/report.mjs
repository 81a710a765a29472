// report.mjs FILE CHROMIUM SHOTS: prints a trial report's visible text, and saves pictures of it.
import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [file, executablePath, shots] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-background-networking", "--disable-component-update"] });
const page = await browser.newPage();
await page.goto(pathToFileURL(file).href);
for (const [colorScheme, width] of [["light", 1000], ["dark", 375]]) {
  await page.emulateMedia({ colorScheme });
  await page.setViewportSize({ width, height: 800 });
  assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "the page is too wide");
  await page.screenshot({ path: `${shots}-${colorScheme}-${width}.png`, fullPage: true });
}
console.log(await page.locator("body").innerText());
await browser.close();
