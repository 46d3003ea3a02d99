// Sends each form that has a data-send to the API, and shows its dry run and its errors.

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
  if (!data(event.target, "send")) return;
  event.preventDefault();
  act(event.target);
});

document.addEventListener("input", ({ target: { form } }) => {
  unsaved ||= data(form, "precious") !== null;
  if (data(form, "preview")) preview(form, 700);
});

document.addEventListener("click", ({ target }) => {
  if (data(target, "closes") !== null) target.closest("dialog").close();
  const dialog = byId(data(target, "opens"));
  dialog?.showModal();
  dialog?.querySelectorAll("[data-preview]").forEach((form) => preview(form));
});

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
document.querySelectorAll("[data-preview]:not(dialog *)").forEach((form) => preview(form));
