// Draws the view that the address names, and draws it again as the address or the run changes.
// A view is a function from the address and the folder to {content, problems, pending}.

import { Address } from "./address.js";
import { h, show } from "./dom.js";
import { evaluationsView } from "./evaluations.js";
import { experimentView, overviewView } from "./overview.js";
import { get, link } from "./parts.js";
import { taskView, tasksView } from "./tasks.js";
import { treesView } from "./trees.js";

const POLL_MS = 2000;
const VIEWS = new Map([
  ["overview", { title: "Overview", draw: overviewView, needsRun: true }],
  ["trees", { title: "Trees", draw: treesView, needsRun: true }],
  ["tasks", { title: "Tasks", draw: tasksView, needsRun: true }],
  ["task", { title: "Task", draw: taskView, under: "tasks" }],
  ["evaluations", { title: "Evaluations", draw: evaluationsView }],
]);
const [header, problems, main] = document.querySelectorAll("header, #problems, main");

let requests = 0; // lets a late drawing see that a newer one has replaced it
let timer;
let drawn = {}; // the state that is on the screen

async function draw() {
  clearTimeout(timer);
  const request = ++requests;
  const address = Address.current();
  const view = VIEWS.get(address.state.view) ?? VIEWS.get("overview");
  let folder, page;
  try {
    folder = await get("folder", { run: address.state.run });
    page = await (view.needsRun && !folder.run ? experimentView : view.draw)(address, folder);
  } catch (error) {
    // What is on the screen stays while the server is away.
    page = { problems: [error.message], content: folder && [] };
  }
  if (request !== requests) return;
  timer = setTimeout(poll, page.pending ? 50 : POLL_MS);
  const texts = new Set([...(folder?.problems ?? []), ...(page.problems ?? [])]);
  show(
    problems,
    [...texts].map((text) => h("p", text)),
  );
  if (folder) {
    document.title = `${view.title} · ${folder.name} · murphy view`;
    show(header, navigation(address, folder, view.under ?? address.state.view));
  }
  if (page.content) showView(address.state, page.content);
}

function poll() {
  if (document.hidden) timer = setTimeout(poll, POLL_MS);
  else draw();
}

function navigation(address, folder, current) {
  const { run } = address.state;
  const offered = [...VIEWS].filter(
    ([name, view]) => !view.under && (folder.run || !view.needsRun || name === "overview"),
  );
  const tab = ([name, { title }]) => link(address.to(name), title, name === current);
  return [
    h("h1", run ? [link("#", folder.name), ` / ${run}`] : folder.name),
    h("nav", { "aria-label": "Views" }, offered.map(tab)),
  ];
}

/** Another view starts at its top, or where Back left it. Within one, the page stays put. */
function showView(state, content) {
  const isNew = ["view", "run", "id"].some((name) => drawn[name] !== state[name]);
  const hasMoved = JSON.stringify(drawn) !== JSON.stringify(state);
  const hadFocus = main.contains(document.activeElement);
  if (isNew) main.replaceChildren();
  show(main, content);
  if (isNew) scrollTo(0, history.state?.scroll ?? 0);
  if (isNew && state.node && !history.state?.scroll) main.querySelector("#node")?.scrollIntoView();
  if (hadFocus && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
  if (hasMoved) main.querySelectorAll(".rows [aria-current]").forEach(scrollWithinList);
  if (!isNew && state.curve !== drawn.curve)
    main.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
  drawn = state;
}

function scrollWithinList(row) {
  const [inner, outer] = [row, row.parentElement].map((one) => one.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.bottom)
    row.parentElement.scrollTop += inner.top - outer.top - outer.height / 3;
}

function go(href, { replace = false, typed } = {}) {
  if (replace || href === location.hash) {
    history.replaceState({ typed }, "", href);
  } else {
    history.replaceState({ scroll: scrollY }, "");
    history.pushState({ typed }, "", href);
  }
  draw();
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a, [data-href]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(target.dataset.href ?? target.getAttribute("href"), { replace: target.matches("summary") });
});

// What is typed into one field makes one entry in the history, however many keys it takes.
document.addEventListener("input", ({ target }) => {
  const resets = target.form.dataset.resets.split(" ").map((name) => [name, ""]);
  const href = Address.current().with({
    ...Object.fromEntries(resets),
    [target.name]: target.value,
  });
  const typed = target.matches("input") ? target.name : undefined;
  go(href, { replace: typed && history.state?.typed === typed, typed });
});

document.addEventListener("submit", (event) => event.preventDefault());

// Up and down walk along a list and open each row. Left and right move between the panes.
document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  const panes = [...main.querySelectorAll(".panes > *")];
  const pane = panes.findIndex(
    (one) => one === target || one === target.closest(".rows")?.parentElement,
  );
  if (pane < 0 || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const beside = { ArrowLeft: panes[pane - 1], ArrowRight: panes[pane + 1] }[key];
  const row = { ArrowUp: target.previousElementSibling, ArrowDown: target.nextElementSibling }[key];
  if (beside) {
    event.preventDefault();
    (
      beside.querySelector(".rows [aria-current]") ??
      beside.querySelector(".rows a") ??
      beside
    ).focus();
  } else if (row && target.matches(".rows > a")) {
    event.preventDefault();
    row.focus();
    go(row.getAttribute("href"), { replace: true });
  }
});

history.scrollRestoration = "manual";
addEventListener("popstate", draw);
draw();
