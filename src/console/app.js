// Keeps the page in step with the server, and sends what the operator presses. The server writes all the HTML.

/**
 * @param {string} selector
 * @returns {HTMLElement}
 */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

const main = find("main");
const message = find("#message");
const dialog = /** @type {HTMLDialogElement} */ (find("dialog"));
/** @type {WeakMap<Element, string>} */
const sources = new WeakMap();
/** @type {Set<string>} */
const noticed = new Set();
// A press that lands just as the cards have moved was meant for another one.
let movedAt = 0;

/** @returns {URLSearchParams} */
function place() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const key = parameters.get("key");
  if (key) {
    localStorage.setItem("halfhalt-key", key);
    history.replaceState(null, "", location.pathname);
    parameters.delete("key");
  }
  return parameters;
}

/**
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<string>}
 */
async function request(path, body) {
  const headers = { authorization: `Bearer ${localStorage.getItem("halfhalt-key")}`, "content-type": "application/json" };
  const response = await fetch(`console/${path}`, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

/**
 * Replaces only what has changed, so that focus and half-typed notes stay.
 * @param {string} html
 */
function show(html) {
  const parsed = new DOMParser().parseFromString(html, "text/html");
  const shown = new Map([...main.children].map((child) => [child.getAttribute("data-key"), child]));
  const wanted = [...parsed.body.children].map((child) => {
    const known = shown.get(child.getAttribute("data-key"));
    if (known && sources.get(known) === child.outerHTML) return known;
    sources.set(child, child.outerHTML);
    return child;
  });
  const waiting = () => [...main.querySelectorAll(".waiting")].map((card) => card.getAttribute("data-key")).join();
  const before = waiting();
  for (const child of shown.values()) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, index) => main.children[index] === child || main.insertBefore(child, main.children[index] ?? null));
  if (!waiting().startsWith(before)) movedAt = Date.now();
  const count = main.querySelectorAll(".waiting").length;
  document.title = count ? `(${count}) halfhalt` : "halfhalt";
  for (const card of main.querySelectorAll("[data-notice]")) {
    const key = card.getAttribute("data-key") ?? "";
    if (!noticed.has(key) && globalThis.Notification?.permission === "granted") {
      void new Notification("halfhalt", { body: card.getAttribute("data-notice") ?? "", tag: key });
    }
    noticed.add(key);
  }
}

/** @returns {Promise<void>} */
async function refresh() {
  try {
    show(await request(`view?${place()}`));
  } catch (error) {
    const lost = document.createElement("p");
    lost.className = "bad";
    lost.textContent = error instanceof TypeError ? "The console does not answer. Is it still running?" : /** @type {Error} */ (error).message;
    main.replaceChildren(lost);
  }
}

/**
 * @param {string} plan
 * @returns {Promise<boolean>}
 */
function confirmUndo(plan) {
  find("dialog pre").textContent = plan;
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

main.addEventListener("click", async (event) => {
  const button = /** @type {Element} */ (event.target).closest("[data-action]");
  if (!button) return;
  const [action, agent, id, run] = ["action", "agent", "id", "run"].map((name) => button.closest(`[data-${name}]`)?.getAttribute(`data-${name}`));
  const order = { action, agent, id, run, note: button.closest("article")?.querySelector("input")?.value };
  try {
    if (action?.startsWith("approve") && Date.now() - movedAt < 400) throw new Error("The list has just moved. Look again, then approve.");
    const plan = action === "undo" ? await request("act", { ...order, action: "undo-plan" }) : undefined;
    if (plan !== undefined && !(await confirmUndo(plan))) return;
    message.textContent = await request("act", { ...order, plan });
  } catch (error) {
    message.textContent = /** @type {Error} */ (error).message;
  }
  await refresh();
});

find("#notify").hidden = globalThis.Notification?.permission !== "default";
find("#notify").addEventListener("click", async () => {
  find("#notify").hidden = (await Notification.requestPermission()) !== "default";
});
addEventListener("hashchange", () => {
  message.textContent = "";
  void refresh();
});
setInterval(refresh, 1000);
await refresh();
