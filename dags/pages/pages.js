// Follows Airflow's theme, starts DAGs through Airflow's REST API as the signed-in user, and lists what
// waits there. All text is set as text, never as markup.
"use strict";

function followTheme() {
  const theme = localStorage.getItem("theme");
  document.documentElement.style.colorScheme = theme === "dark" || theme === "light" ? theme : "";
}
followTheme();
addEventListener("storage", followTheme);

const root = () => document.querySelector("nav").dataset.airflow;
const runPath = (run, part) => `dags/${run.dag_id}/${part}/${encodeURIComponent(run.dag_run_id)}`;

const call = (path, body) => send(`${root()}/api/v2/${path}`, body);

async function send(address, body) {
  const sent = body && {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)};
  const reply = await fetch(address, sent);
  if (reply.status === 401) throw new Error("You are signed out. Reload the page to sign in.");
  if (reply.status === 403) throw new Error("Airflow does not allow your user to do this.");
  if (reply.status === 400) throw new Error((await reply.json()).detail);
  if (!reply.ok) throw new Error(`Airflow answered ${reply.status}: ${await reply.text()}`);
  return reply.json();
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const link = (text, path) => element("a", {href: `${root()}/${path}`, className: "airflow"}, text);

async function stored(run, task, key) {
  const path = `${runPath(run, "dagRuns")}/taskInstances/${task}/xcomEntries/${key}?stringify=false`;
  return (await call(path).catch(() => ({}))).value;
}

// What the run's tasks in that state have left for the pages under `key`.
async function notes(run, state, key) {
  const tasks = (await call(`${runPath(run, "dagRuns")}/taskInstances?state=${state}`)).task_instances;
  return (await Promise.all(tasks.map(task => stored(run, task.task_id, key)))).filter(Boolean).join(" ");
}

const whyItFailed = async run => (await notes(run, "failed", "error")) || "Its log says why.";

async function questions(dag, run = "~") {
  const waiting = "response_received=false&state=awaiting_input&state=deferred";
  const path = `dags/${dag}/dagRuns/${encodeURIComponent(run)}/hitlDetails?${waiting}`;
  const found = [];
  for (;;) {
    const page = await call(`${path}&order_by=created_at&offset=${found.length}`);
    found.push(...page.hitl_details);
    if (!page.hitl_details.length || found.length >= page.total_entries) return found;
  }
}

function questionLink({subject, task_instance: task}) {
  return link(subject, `${runPath(task, "runs")}/tasks/${task.task_id}/required_actions`);
}

function conf(form) {
  const value = field => {
    if (field.type === "checkbox") return field.checked;
    return "percent" in field.dataset ? field.valueAsNumber / 100 : field.value;
  };
  return Object.fromEntries([...form.elements].filter(field => field.name).map(field => [field.name, value(field)]));
}

async function start(form, say) {
  const dag = form.dataset.dag;
  if ((await call(`dags/${dag}`)).is_paused) return say("fail", "Nothing was started: ", link(dag, `dags/${dag}`), " is paused.");
  if (form.dataset.first) {
    await send(form.dataset.first, conf(form));
    form.reset();
  }
  let run = await call(`dags/${dag}/dagRuns`, {logical_date: null, conf: form.dataset.first ? {} : conf(form)});
  const open = link("Open the run", runPath(run, "runs"));
  say("", "Running. ", open);
  while (!["success", "failed"].includes(run.state)) {
    await new Promise(done => setTimeout(done, 2000));
    const [asked] = await questions(dag, run.dag_run_id);
    if (asked) return say("inconclusive", "It waits for an answer: ", questionLink(asked));
    run = await call(runPath(run, "dagRuns"));
  }
  if (run.state === "failed") return say("fail", `${await whyItFailed(run)} `, open);
  const result = form.dataset.result && (await stored(run, form.dataset.result, "return_value"));
  const said = result?.summary || (await notes(run, "skipped", "skipped"));
  sessionStorage.setItem("clickgate-done", said || `Done: ${form.querySelector("button").textContent}.`);
  location.reload();
}

addEventListener("submit", async event => {
  event.preventDefault();
  const form = event.target, button = form.querySelector("button"), output = form.querySelector("output");
  const say = (tone, ...parts) => Object.assign(output, {className: tone}).replaceChildren(...parts);
  button.disabled = true;
  await start(form, say).catch(error => say("fail", error.message));
  button.disabled = false;
});

// Inside Airflow, one of its own pages opens in the whole window, by its router, not within our frame.
addEventListener("click", event => {
  const target = event.target.closest("a.airflow");
  if (!target || parent === window || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  parent.history.pushState(null, "", target.href);
  parent.dispatchEvent(new PopStateEvent("popstate"));
});

async function waitingIn(dag, {promotions, asking}) {
  const isOpen = asked => dag !== promotions || JSON.parse(asking).includes(asked.task_instance.dag_run_id);
  const item = (tone, word, ...parts) =>
    element("li", {className: tone}, element("span", {className: "badge"}, word), element("div", {}, ...parts));
  const found = (await questions(dag)).filter(isOpen).map(asked => item("inconclusive", "question", questionLink(asked)));
  const [last] = (await call(`dags/${dag}/dagRuns?order_by=-id&limit=1`)).dag_runs;
  if (last?.state === "failed") {
    found.push(item("fail", "failed", link(`The last run of ${dag}`, runPath(last, "runs")), `: ${await whyItFailed(last)}`));
  }
  return found;
}

async function listWaiting(list) {
  const note = document.getElementById("nothing-waits");
  try {
    list.prepend(...(await Promise.all(list.dataset.dags.split(" ").map(dag => waitingIn(dag, list.dataset)))).flat());
    note.textContent = list.children.length ? "" : "Nothing.";
  } catch (error) {
    note.textContent = `Approvals and failed runs are not known. ${error.message}`;
  }
}

async function showExperiment(place) {
  const reply = await fetch(place.dataset.from).catch(() => null);
  const lines = reply?.ok ? await reply.json() : ["Its result could not be read."];
  place.replaceChildren(element("p", {}, lines[0]), element("p", {className: "note"}, lines.slice(1).join(" ")));
}

addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll("#experiment").forEach(showExperiment);
  const done = sessionStorage.getItem("clickgate-done"), list = document.getElementById("waiting");
  sessionStorage.removeItem("clickgate-done");
  if (done) document.querySelector("nav").after(element("section", {className: "notice", role: "status"}, done));
  if (list) {
    listWaiting(list);
    setInterval(() => document.hidden || document.querySelector("details[open]") || location.reload(), 60_000);
  }
});
