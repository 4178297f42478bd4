// The analyst's page. Text reaches the document only as text nodes and attribute values.

const $ = (id) => document.getElementById(id);
const SVG = "http://www.w3.org/2000/svg";
const WITHIN_PAGE = { main: "div", footer: "p", h1: "h2", h2: "h3" };
const MOST_KEYS = 500;

let token = ""; // in memory alone, so a reload signs out
let planned = null; // the request whose cost is on show
let busy = false;

function node(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  return filled(element, attributes, children);
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") element.style.cssText = value;
    else if (name === "onclick") element.addEventListener("click", value);
    else element.setAttribute(name, value);
  }
  for (const child of children) element.append(child);
  return element;
}

// From the service's [tag, attributes, ...children].
function built(tree, inSvg = false) {
  if (typeof tree === "string") return tree;
  const [tag, attributes, ...children] = tree;
  inSvg ||= tag === "svg";
  const element = inSvg
    ? document.createElementNS(SVG, tag)
    : document.createElement(WITHIN_PAGE[tag] ?? tag);
  return filled(element, attributes, children.map((child) => built(child, inSvg)));
}

async function call(path, body) {
  let response;
  try {
    response = await fetch(`v1/${path}`, {
      method: body ? "POST" : "GET",
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
    });
  } catch {
    throw new Error("The service cannot be reached. Asking again does not pay twice for an answer.");
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The service gave status ${response.status}. Try again.`);
}

const json = async (path, body) => (await call(path, body)).json();

// One thing at a time, so that a second press cannot spend again.
async function doing(status, action, errors = $("error")) {
  if (busy) return;
  busy = true;
  document.body.setAttribute("aria-busy", "true");
  errors.hidden = true;
  $("status").textContent = status;
  try {
    $("status").textContent = (await action()) ?? "";
  } catch (error) {
    $("status").textContent = "";
    errors.textContent = error.message;
    errors.hidden = false;
    errors.scrollIntoView({ block: "nearest" });
  } finally {
    busy = false;
    document.body.removeAttribute("aria-busy");
  }
}

// The side panel

const quoted = (name) => `"${name.replaceAll('"', '""')}"`;
const RESERVED = /^(all|and|as|case|end|from|group|in|is|limit|not|on|or|order|select|table|to|where)$/i;
const inSql = (name) => (/^[a-z_]\w*$/i.test(name) && !RESERVED.test(name) ? name : quoted(name));
const rounded = (number) => (number === "inf" ? "unlimited" : `${+Number(number).toPrecision(6)}`);
const unitOf = (cost) => ("rho" in cost ? "rho" : "epsilon");
const amount = (cost) => (cost ? rounded(cost[unitOf(cost)]) : "private");
const quiet = (text) => node("span", { class: "quiet" }, text);
const link = (text, onclick) => node("button", { type: "button", class: "link", onclick }, text);

function insert(text) {
  const sql = $("sql");
  sql.setRangeText(text, sql.selectionStart, sql.selectionEnd, "end");
  sql.focus();
  dropPlan();
}

function columnItem([name, column]) {
  const facts = [column.label, column.type, column.bounds?.join(" to ")].filter(Boolean);
  const item = node("li", {}, link(name, () => insert(inSql(name))), " ", quiet(facts.join(", ")));
  if (column.keys) {
    const label = (key) => Object.hasOwn(column.labels ?? {}, key) && column.labels[key];
    const keys = column.keys.slice(0, MOST_KEYS).map((k) => (label(k) ? `${k} (${label(k)})` : k));
    const more = column.keys.length > MOST_KEYS ? ", ..." : "";
    const summary = node("summary", {}, `${column.keys.length.toLocaleString("en")} keys`);
    item.append(node("details", {}, summary, node("p", {}, keys.join(", ") + more)));
  }
  return item;
}

function whose(table) {
  if (table.public) return "It is public.";
  if (table.through) return `Its rows belong to those of ${table.through.table}.`;
  return table.person ? `A person is a ${table.person}.` : "Each row is a person.";
}

function showSchema(schema) {
  $("table-name").textContent = schema.name;
  document.title = `${schema.name} - Reticent`;
  const tables = Object.entries(schema.tables).map(([name, table]) =>
    node(
      "details",
      name === schema.name ? { open: "" } : {},
      node("summary", {}, name),
      node("p", {}, quiet(whose(table))),
      node("ul", {}, ...Object.entries(table.columns).map(columnItem)),
    ),
  );
  $("tables").replaceChildren(...tables);
  const columns = Object.entries(schema.tables[schema.name].columns);
  const [key] = columns.find(([, column]) => column.keys?.length <= 30) ?? [];
  const [first, by] = key ? [`${inSql(key)}, `, `\nGROUP BY ${inSql(key)}`] : ["", ""];
  $("sql").value = `SELECT ${first}COUNT(*) AS n\nFROM ${inSql(schema.name)}${by}`;
}

function showBudget({ analyst, state, allowance, tiers }) {
  const { limit, remaining } = allowance;
  const left = `${unitOf(limit)} ${amount(remaining)} left of ${amount(limit)}`;
  $("allowance").textContent = `${analyst}: ${state === "active" ? left : state}`;
  $("delta-field").hidden = !limit.delta;
  const row = (tag, [name, ...numbers]) =>
    node("tr", {}, node(tag, {}, name), ...numbers.map((text) => node(tag, { class: "n" }, text)));
  const cells = (name, account) => [name, amount(account.spent), amount(account.remaining)];
  const rows = Object.entries(tiers).map(([name, account]) => row("td", cells(name, account)));
  const head = row("th", [`tier (${unitOf(Object.values(tiers)[0].limit)})`, "spent", "left"]);
  const delta = limit.delta ? `, and delta ${remaining.rho_delta ?? remaining.delta}` : "";
  $("budget").replaceChildren(
    node("p", {}, `You have ${left}${delta}. All analysts share what the table has left:`),
    node("table", {}, node("thead", {}, head), node("tbody", {}, ...rows)),
  );
}

function showHistory(entries) {
  const items = entries.toReversed().map(({ id, time, request, answered }) => {
    const text = request.sql ?? Object.keys(request.queries).join(", ");
    const when = `${time.slice(0, 16).replace("T", " ")} UTC${answered ? "" : ", no answer"}`;
    const open = () => doing("Fetching the answer.", () => showStored(id));
    return node("li", {}, link(text, open), quiet(when));
  });
  $("history").replaceChildren(...(items.length ? items : [node("li", {}, quiet("None yet."))]));
}

async function refresh() {
  const [budget, history] = await Promise.all([json("budget"), json("releases")]);
  showBudget(budget);
  showHistory(history);
  return budget;
}

// Asking

function request() {
  const delta = $("delta").value.trim();
  return { sql: $("sql").value, epsilon: $("epsilon").value.trim(), ...(delta && { delta }) };
}

function dropPlan() {
  planned = null;
  $("plan").hidden = true;
}

const stored = (id, query) => `releases/${encodeURIComponent(id)}?${new URLSearchParams(query)}`;

async function download(id, part) {
  const response = await call(stored(id, { format: "csv", ...(part && { part }) }));
  const href = URL.createObjectURL(await response.blob());
  node("a", { href, download: `${part ?? id}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function showAnswer({ id, parts, view }, mock = false) {
  const button = (part) => {
    const onclick = () => doing("Fetching the file.", () => download(id, part));
    return node("button", { type: "button", onclick }, `Download ${part ? `${part} as ` : ""}CSV`);
  };
  $("downloads").replaceChildren(...(mock ? [] : parts.length ? parts.map(button) : [button()]));
  $("answer-body").replaceChildren(built(view));
  $("answer").hidden = false;
  $("answer").focus();
}

async function showStored(id) {
  dropPlan();
  showAnswer(await json(stored(id, { format: "view" })));
  return "This is a stored answer. Nothing was charged.";
}

async function preview() {
  dropPlan();
  const asked = request();
  const plan = await json("plan?format=view", asked);
  if (plan.stored) return showStored(plan.stored);
  if (JSON.stringify(asked) !== JSON.stringify(request())) return; // edited meanwhile
  planned = { asked, seconds: plan.seconds };
  $("plan-body").replaceChildren(built(plan.view));
  $("plan-cost").textContent = `It takes ${plan.cost} from your allowance, and leaves ${plan.left}. There is no refund.`;
  $("confirm").textContent = `Confirm: spend ${plan.cost}`;
  $("answer").hidden = true;
  $("plan").hidden = false;
  $("plan").focus();
}

async function spend({ asked }) {
  try {
    const answer = await json("query?format=view", asked);
    dropPlan();
    showAnswer(answer);
  } finally {
    await refresh().catch(() => {}); // the answer, or its own error, matters more
  }
}

async function tryOut() {
  showAnswer(await json("query?format=view", { ...request(), mock: true }), true);
}

async function signIn() {
  token = $("token").value.trim().replace(/[^!-~]/g, "");
  const { allowance } = await refresh();
  showSchema(await json("schema"));
  $("token").value = "";
  $("epsilon").value = +(allowance.limit.epsilon / 10).toPrecision(1);
  $("welcome").hidden = true;
  $("signed-in").hidden = $("who").hidden = false;
  $("sql").focus();
}

function on(id, kind, action) {
  $(id).addEventListener(kind, (event) => {
    event.preventDefault();
    action();
  });
}

on("sign-in", "submit", () => doing("", signIn, $("sign-in-error")));
on("sign-out", "click", () => location.reload());
on("ask", "submit", () => doing("Working out the cost.", preview));
on("ask", "input", dropPlan);
on("try", "click", () => $("ask").reportValidity() && doing("Trying it out.", tryOut));
on("confirm", "click", () =>
  doing(`The answer leaves after ${planned.seconds} seconds, whatever the data.`, () => spend(planned)),
);
on("cancel", "click", () => {
  dropPlan();
  $("sql").focus();
});
$("sql").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("ask").requestSubmit();
});
