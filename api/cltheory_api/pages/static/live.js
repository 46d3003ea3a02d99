// Keeps a page fresh, and moves it from one view to another. The server writes all its HTML.
//
// #head is polled at its data-live address. #body is fetched again when its data-version is not
// the head's, or all the time if it has none.
const PAUSE_MS = 2000;

/** Makes `old` like `fresh` in place, so that focus, scroll, zoom and what is open all stay. */
function morph(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  if (old.hasAttribute("data-figure")) return;
  let next = old.firstChild;
  const dropUntil = (kept) => {
    while (next !== kept) [next] = [next.nextSibling, next.remove()];
  };
  for (const child of [...fresh.childNodes]) {
    const twin = twinOf(child, next);
    if (!twin) old.insertBefore(child, next);
    else dropUntil(twin), morph(twin, child), (next = twin.nextSibling);
  }
  dropUntil(null);
}

/** The sibling from `node` on that stands for `child`. Only an id looks past another id. */
function twinOf(child, node) {
  const idOf = (one) => one.getAttribute?.("id") ?? null;
  for (; node; node = node.nextSibling) {
    if (node.nodeName === child.nodeName && idOf(node) === idOf(child)) return node;
    if (!(child instanceof Element) || (idOf(node) && !idOf(child))) break;
  }
  return null;
}

let views = 0; // An answer for an earlier view is dropped.
let edits = 0;
let query = location.search;

async function load(url, parts) {
  const view = views;
  const hurry = byId("body")?.ariaBusy ? "soon" : "1";
  const response = await fetch(url, { headers: { Accept: "text/html", "Cltheory-Whole": hurry } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (view !== views) return null;
  const isPoll = !parts.includes("body");
  if (response.status > 500 || (response.status === 500 && isPoll)) throw new Error(response.statusText);
  if (response.status === 401 || (!response.ok && isPoll)) {
    location.reload(); // We are signed out, or the sweep is gone. The server has a page for each.
    return new Promise(() => {});
  }
  if (!response.ok) {
    const error = made("div", { id: "body" }, ...(page.querySelector("main")?.children ?? [response.statusText]));
    error.dataset.version = data(byId("head"), "version") ?? "";
    byId("body").replaceWith(error);
    return response.url;
  }
  const hadControl = byId("controls")?.contains(document.activeElement);
  for (const id of parts.filter(byId)) morph(byId(id), page.getElementById(id));
  if (hadControl && document.activeElement === document.body) byId("controls")?.focus();
  drawPlots();
  return response.url;
}

const freshHead = () => byId("head") && load(data(byId("head"), "live"), ["head"]);

function freshBody() {
  const body = byId("body");
  const version = data(body, "version");
  const current = version && version === data(byId("head"), "version");
  return body && !current && !body.classList.contains("loading") && load(location.href, ["body"]);
}

/** It rests three times as long as it worked, so an open page takes little from the trials. */
async function keep(fresh, pause) {
  for (;;) {
    const began = performance.now();
    try {
      if (!document.hidden && (await fresh())) byId("offline").hidden = true;
    } catch {
      byId("offline").hidden = false;
    }
    await sleep(Math.max(pause(), 3 * (performance.now() - began)));
  }
}

/** Shows another view of this page. */
async function go(url) {
  const edit = edits;
  views += 1;
  byId("body").classList.add("loading");
  const shown = await load(url, ["head", "body"]).catch(() => location.assign(url));
  if (!shown) return;
  views += 1; // A poll that began meanwhile was for the old view.
  if (shown !== location.href) history.pushState(null, "", shown);
  query = location.search;
  if (edit === edits && byId("view")) HTMLFormElement.prototype.reset.call(byId("view"));
}

const viewOf = (form) => `${form.getAttribute("action")}?${new URLSearchParams(new FormData(form))}`;

document.addEventListener("submit", (event) => {
  if (data(event.target, "view") === null) return;
  event.preventDefault();
  go(viewOf(event.target));
});

document.addEventListener("input", () => (edits += 1));

document.addEventListener("change", ({ target }) => {
  if (data(target.form, "view") === null || !target.reportValidity()) return;
  for (const name of data(target, "clears")?.split(" ") ?? []) {
    for (const field of target.form.querySelectorAll(`[name=${name}]`)) field.value = "";
  }
  go(viewOf(target.form));
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-view][href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (!byId("body").classList.contains("loading")) go(link.href); // Or it is the old view's link.
});

addEventListener("popstate", () => query === location.search || location.reload());

keep(freshHead, () => PAUSE_MS);
// A body with a version costs nothing to check.
const bodyPause = () => (data(byId("body"), "version") ? 250 : PAUSE_MS);
(byId("body")?.ariaBusy ? freshBody().catch(() => {}) : sleep(bodyPause())).then(() => keep(freshBody, bodyPause));
