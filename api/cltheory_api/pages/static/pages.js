// The server writes all HTML. This keeps it fresh, draws its plots, and sends its forms to the API.
//
// #head is polled at its data-live address. #body is fetched again when its data-version is not
// the head's, or all the time if it has none. A form's fields can hide its own properties (a
// filter may be named "dataset"), so attributes are read by getAttribute.
const PAUSE_MS = 2000;
const PLOTLY = document.currentScript.dataset.plotly;
const DARK = matchMedia("(prefers-color-scheme: dark)");

const byId = (id) => document.getElementById(id);
const data = (element, name) => element?.getAttribute(`data-${name}`) ?? null;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function made(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Staying fresh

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
  if (edit === edits && byId("view")) HTMLFormElement.prototype.reset.call(byId("view"));
}

const viewOf = (form) => `${form.getAttribute("action")}?${new URLSearchParams(new FormData(form))}`;

// Plots

let plotly;

async function drawPlots() {
  const plots = document.querySelectorAll("[data-figure]");
  if (!plots.length) return;
  await (plotly ??= new Promise((onload) => document.head.append(made("script", { src: PLOTLY, onload }))));
  const style = getComputedStyle(document.documentElement);
  const [paper, ink, line] = ["paper", "ink", "line"].map((name) => style.getPropertyValue(`--${name}`));
  const mouse = matchMedia("(pointer: fine)").matches;
  const axis = { gridcolor: line, linecolor: line, zeroline: false, automargin: true, fixedrange: !mouse, exponentformat: "e", minorloglabels: "complete" };
  const layout = {
    font: { color: ink, family: "system-ui, sans-serif", size: 12 },
    paper_bgcolor: paper, plot_bgcolor: paper, showlegend: false, hovermode: "closest",
    hoverlabel: { align: "left", bgcolor: paper, bordercolor: ink, font: { color: ink } },
    annotationdefaults: { bgcolor: paper, opacity: 0.85, font: { size: 11 } },
    margin: { l: 40, r: 14, t: 8, b: 30 }, xaxis: axis, yaxis: axis,
  };
  for (const plot of plots) {
    const wanted = paper + data(plot, "figure");
    if (plot.drawn === wanted) continue;
    plot.drawn = wanted;
    const figure = JSON.parse(data(plot, "figure"));
    const isNew = !plot.firstChild;
    const canvas = plot.firstChild ?? plot.appendChild(made("div"));
    Object.assign(figure.layout, { template: { layout }, uirevision: location.search, dragmode: mouse && "zoom" });
    await Plotly.react(canvas, { ...figure, config: { displayModeBar: false, responsive: true, showTips: false } });
    if (isNew && mouse) canvas.on("plotly_click", ({ points: [{ data }] }) => data.meta && location.assign(data.meta));
  }
}

// Forms

/** A field named "body" is the body, and the rest fill the address's {gaps} or its query. */
function send(form, method, address) {
  const query = new URLSearchParams();
  let body;
  for (const [name, value] of new FormData(form)) {
    if (name === "body") body = value;
    else if (address.includes(`{${name}}`)) address = address.replace(`{${name}}`, encodeURIComponent(value));
    else for (const line of value.split(/\r?\n/)) if (line.trim()) query.append(name, line.trim());
  }
  const headers = { "Cltheory-Key": localStorage.key_to_write ?? "" };
  return fetch(`${address}?${query}`, { method, body, headers }).catch(() => null);
}

async function problemsOf(response, form) {
  const problem = await response?.json().catch(() => null);
  const silent = "The service does not answer, so this may or may not have been done.";
  const items = problem?.errors?.length
    ? problem.errors.map((one) => [pointer(one, form), ` ${one.cause}; ${one.fix}`])
    : [[problem?.detail ?? silent]];
  if (response?.status === 401) items.push([made("a", { href: "/sign-in", target: "_blank" }, "Sign in, in a new tab")]);
  return made("ul", { className: "problems", role: "alert" }, ...items.map((item) => made("li", {}, ...item)));
}

/** The field at fault, as a button that selects its line if the form's text has one. */
function pointer({ field, cause }, form) {
  const editor = form.querySelector("textarea[name=body]");
  const lines = editor?.value.split("\n") ?? [];
  const keyed = (key, from) =>
    lines.findIndex((line, at) => at >= from && line.split("#")[0].replaceAll('"', "").includes(`${key}:`));
  const steps = field.replace(/\[\d+\]/g, "").split(".");
  const top = keyed(steps[0], 0);
  const named = Number(/^line (\d+)/.exec(cause)?.[1]) - 1;
  const places = [named, ...steps.map((_, from) => keyed(steps.slice(from).join("."), top)), top];
  const at = places.find((place) => place >= 0 && place < lines.length);
  if (at === undefined) return made("code", {}, field);
  const start = lines.slice(0, at).join("\n").length + (at ? 1 : 0);
  const onclick = () => (editor.setSelectionRange(start, start + lines[at].length), editor.focus());
  return made("button", { type: "button", onclick }, at === named ? field : `${field} (line ${at + 1})`);
}

const previews = new WeakMap();

/** Shows the form's dry run. One is asked for at a time, and the last is for the latest text. */
function preview(form, delay = 0) {
  const outcome = form.querySelector(".outcome");
  const mine = (async (earlier) => {
    await Promise.all([earlier, sleep(delay)]);
    if (previews.get(form) !== mine) return;
    const response = form.checkValidity() && (await send(form, "POST", data(form, "preview")));
    const shown = response?.ok ? await response.text() : response === false ? "" : await problemsOf(response, form);
    if (previews.get(form) !== mine) return;
    typeof shown === "string" ? (outcome.innerHTML = shown) : outcome.replaceChildren(shown);
    outcome.classList.remove("loading");
  })(previews.get(form)).catch(() => {});
  previews.set(form, mine);
  outcome.classList.add("loading");
}

function confirmed(question, verb) {
  const dialog = byId("confirm");
  byId("question").textContent = question;
  dialog.querySelector("[value=yes]").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

let unsaved = false;

async function act(form) {
  const button = form.querySelector("button:not([type])");
  const name = data(form, "replaces") && new FormData(form).get("name");
  const replaces = name && byId(data(form, "replaces") + name);
  const question = replaces ? `Replace the data set ${name}? Earlier sweeps keep the data that they used.` : data(form, "confirm");
  if (button.ariaDisabled || (question && !(await confirmed(question, replaces ? "Replace" : button.textContent)))) return;
  const outcome = form.querySelector(".outcome") ?? byId("trouble");
  previews.delete(form);
  outcome.classList.remove("loading");
  outcome.replaceChildren(outcome.id ? "" : made("p", { className: "quiet" }, "Sending…"));
  button.ariaDisabled = "true";
  const response = await send(form, ...data(form, "send").split(" "));
  if (response?.ok && data(form, "then")) {
    const { id } = response.status === 204 ? {} : await response.json();
    unsaved = false;
    return location.assign(data(form, "then").replace("{id}", id));
  }
  button.ariaDisabled = null;
  outcome.replaceChildren(response?.ok ? "" : await problemsOf(response, form));
  if (!response?.ok) return;
  form.reset();
  form.closest("dialog")?.close();
  await freshHead();
  await freshBody();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (data(form, "view") === null && !data(form, "send")) return;
  event.preventDefault();
  data(form, "send") ? act(form) : go(viewOf(form));
});

document.addEventListener("input", ({ target: { form } }) => {
  edits += 1;
  unsaved ||= data(form, "precious") !== null;
  if (data(form, "preview")) preview(form, 700);
});

document.addEventListener("change", ({ target }) => {
  if (data(target.form, "view") === null || !target.reportValidity()) return;
  for (const name of data(target, "clears")?.split(" ") ?? []) {
    for (const field of target.form.querySelectorAll(`[name=${name}]`)) field.value = "";
  }
  go(viewOf(target.form));
});

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[data-view][href], [data-opens], [data-closes]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (target.href) return byId("body").classList.contains("loading") || go(target.href); // Or it is the old view's.
  if (!data(target, "opens")) return target.closest("dialog").close();
  const dialog = byId(data(target, "opens"));
  dialog.showModal();
  dialog.querySelectorAll("[data-preview]").forEach((form) => preview(form));
});

const path = location.pathname + location.search;
addEventListener("popstate", () => (views || path !== location.pathname + location.search) && location.reload());
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
DARK.addEventListener("change", drawPlots);

drawPlots();
const ticked = document.querySelector(".sweeps label:has(:checked)");
if (ticked) ticked.parentNode.scrollTop = ticked.offsetTop - ticked.parentNode.offsetTop;
document.querySelectorAll("[data-preview]:not(dialog *)").forEach((form) => preview(form));
keep(freshHead, () => PAUSE_MS);
// A body with a version costs nothing to check.
const bodyPause = () => (data(byId("body"), "version") ? 250 : PAUSE_MS);
(byId("body")?.ariaBusy ? freshBody().catch(() => {}) : sleep(bodyPause())).then(() => keep(freshBody, bodyPause));
if (byId("viewer")) SwaggerUIBundle({ url: "/openapi.json", dom_id: "#viewer", validatorUrl: null, deepLinking: true });
