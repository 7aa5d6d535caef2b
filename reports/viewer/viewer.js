// The viewer's page: a list of trees, the chosen tree, and the chosen node.
// Everything from the run reaches the page as a text node, through `element`; nothing is parsed
// as HTML.

const POLL_MS = 2000;
const $ = (id) => document.getElementById(id);
const filters = $("filters").elements;
/** The request counters let a late reply see that a newer request has replaced it. */
const state = {
  page: 0,
  listed: "",
  listRequest: 0,
  treeRequest: 0,
  timer: 0,
  chosen: null,
  tree: null,
};

/** A new element with these properties. A string among the children becomes text. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return made;
}

/** Spell out escape codes and direction overrides, which would hide or reorder the code. */
function visible(text) {
  const hidden = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;
  return text.replace(hidden, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

const quiet = (text) => element("span", { className: "quiet" }, text);
const fixed = (value, digits) => (typeof value === "number" ? value.toFixed(digits) : "n/a");
const signed = (value, digits) => (value > 0 ? "+" : "") + fixed(value, digits);
const count = (value) => value.toLocaleString("en-US");
const key = (tree) => `${tree.step}/${tree.number}`;

/** The server's JSON. A failure becomes an Error whose message is fit to show. */
async function get(path) {
  const response = await fetch(path).catch(() => {
    throw new Error("The viewer does not answer. Is `murphy view` still running?");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(
    typeof detail === "string" ? detail : `The request was refused (${response.status}).`,
  );
}

function showProblems(problems) {
  $("problems").textContent = problems.join("\n");
  $("problems").hidden = !problems.length;
}

function markCurrent(container, value) {
  for (const button of container.querySelectorAll("button"))
    button.ariaCurrent = String(button.value === value);
}

/** Fetch the current page of trees, and again after a while, since the run may be live. */
async function refresh() {
  clearTimeout(state.timer);
  const request = ++state.listRequest;
  const query = new URLSearchParams({
    task: filters.task.value,
    outcome: filters.outcome.value,
    page: state.page,
  });
  if (filters.step.value) query.set("step", filters.step.value);
  const found = await get(`api/trees?${query}`).catch((error) => ({ error }));
  if (request !== state.listRequest) return;
  state.timer = setTimeout(refresh, found.pending ? 0 : POLL_MS);
  if (found.error) return showProblems([found.error.message]);
  if (state.page && !found.trees.length) return turnTo(0);
  showList(found);
}

function turnTo(page) {
  state.page = page;
  $("trees").scrollTop = 0;
  refresh();
}

/** Draw the totals and the list, and open a tree if none is chosen or it was replaced. */
function showList(found) {
  $("run").textContent = found.run;
  const totals = [
    `${count(found.steps)} steps`,
    `${count(found.total_trees)} trees`,
    `${count(found.total_nodes)} nodes`,
  ];
  if (found.pending) totals.push(`indexing ${count(found.pending)} more steps`);
  $("status").textContent = totals.join(" · ");
  showProblems(found.problems);
  const offered = new Set([...filters.outcome.options].map((option) => option.value));
  for (const value of found.outcomes.filter((name) => !offered.has(name))) {
    filters.outcome.append(element("option", { value }, value.replaceAll("_", " ")));
  }
  const first = state.page * found.page_size;
  const last = first + found.trees.length;
  $("range").textContent = found.matches
    ? `${count(first + 1)}–${count(last)} of ${count(found.matches)}`
    : "";
  $("previous").disabled = !state.page;
  $("next").disabled = last >= found.matches;

  const listed = JSON.stringify([found.trees, found.total_trees > 0]);
  if (listed === state.listed) return; // redrawing would drop the keyboard's focus
  state.listed = listed;
  const empty = found.total_trees
    ? "No tree matches these filters."
    : "No trees yet. They appear after the first step.";
  $("trees").replaceChildren(...found.trees.map(treeButton));
  if (!found.trees.length) $("trees").append(element("p", { className: "tree quiet" }, empty));
  markCurrent($("trees"), state.chosen);
  const replaced = found.trees.find(
    (tree) => key(tree) === state.chosen && tree.version !== state.tree?.version,
  );
  if (replaced || (!state.chosen && found.trees.length)) openTree(key(replaced ?? found.trees[0]));
}

function treeButton(tree) {
  const repaired = tree.repaired ? ` · ${tree.repaired} repaired` : "";
  return element(
    "button",
    { className: "tree", value: key(tree), onclick: () => openTree(key(tree)) },
    element("span", {}, tree.task_id),
    quiet(`step ${tree.step} · ${tree.solved}/${tree.nodes} solved${repaired}`),
  );
}

/** Fetch and show the tree with this key, `step/number`. */
async function openTree(chosen) {
  const request = ++state.treeRequest;
  state.chosen = chosen;
  history.replaceState(null, "", `#${chosen}`);
  markCurrent($("trees"), chosen);
  const tree = await get(`api/trees/${chosen}`).catch((error) => ({ error }));
  if (request !== state.treeRequest) return;
  state.tree = tree.error ? null : tree;
  $("node").replaceChildren();
  if (tree.error) $("tree").replaceChildren(quiet(tree.error.message));
  else showTree(tree);
}

/** The nodes in the order of an outline: each is followed by its retries. */
function depthFirst(nodes, parent = "") {
  return nodes
    .filter((node) => node.parent === parent)
    .flatMap((node) => [node, ...depthFirst(nodes, node.id)]);
}

/** Draw the outline, and open the first node that matches the filter. */
function showTree(tree) {
  const nodes = depthFirst(tree.nodes);
  const matching = nodes.filter((node) => node.outcomes.includes(filters.outcome.value));
  const titles = ["Node", "Reward", "Credit", "Adv."].map((title) => element("span", {}, title));
  $("tree").replaceChildren(
    element("h2", {}, tree.task_id),
    quiet(`step ${tree.step} · ${nodes.length} nodes`),
    folded("Task prompt", tree.prompt),
    element("div", { className: "columns" }, ...titles),
    ...nodes.map((node) => nodeButton(node, matching.length > 0 && !matching.includes(node))),
  );
  if (nodes.length) showNode(matching[0] ?? nodes[0]);
}

function verdict(node) {
  const solved = node.status === "pass";
  const text = solved ? "passed" : (node.reason || node.status).replaceAll("_", " ");
  return element("span", { className: solved ? "pass" : "fail" }, text);
}

function nodeButton(node, unmatched) {
  const name = element(
    "span",
    {},
    element("b", {}, node.id),
    verdict(node),
    node.pruned ? quiet(" pruned") : "",
  );
  name.style.paddingLeft = `${(node.turn - 1) * 16}px`;
  const numbers = [fixed(node.reward, 2), fixed(node.credit, 2), signed(node.advantage, 2)];
  const button = element(
    "button",
    { className: "node", value: node.id, onclick: () => showNode(node) },
    name,
  );
  button.append(...numbers.map((text) => element("span", {}, text)));
  button.classList.toggle("pruned", node.pruned);
  button.classList.toggle("unmatched", unmatched);
  return button;
}

function folded(title, text) {
  return element("details", {}, element("summary", {}, title), element("pre", {}, text));
}

function block(id, title, ...content) {
  return [element("h3", {}, title), element("pre", { id }, ...content)];
}

function diffLines(diff) {
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  if (!diff.length) return ["The code is unchanged."];
  return diff.map((line) => element("span", { className: kinds[line[0]] ?? "" }, line));
}

/** Draw a node's figures, what it was told, its diff, its code and its feedback. */
function showNode(node) {
  markCurrent($("tree"), node.id);
  const cutOff = node.truncated ? " (cut off)" : "";
  const facts = {
    Reward: fixed(node.reward, 4),
    Credit: fixed(node.credit, 4),
    Advantage: signed(node.advantage, 4),
    Pruned: node.pruned ? "yes" : "no",
    Tests: `${node.passed}/${node.total}`,
    "Unseen tests": node.unseen_total ? `${node.unseen_passed}/${node.unseen_total}` : "none",
    Tokens: `${count(node.prompt_tokens)} in, ${count(node.completion_tokens)} out${cutOff}`,
    ...(node.did_not_fit && { Retries: "none: the prompt overran the context" }),
  };
  const fact = ([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value));
  const parent = state.tree.nodes.find((other) => other.id === node.parent);
  $("node").replaceChildren(
    element("h2", {}, `Node ${node.id} · turn ${node.turn} · `, verdict(node)),
    element("dl", {}, ...Object.entries(facts).map(fact)),
    ...(parent ? block("told", `What it was told about node ${parent.id}`, parent.feedback) : []),
    ...(node.diff ? block("diff", `Diff from node ${node.parent}`, ...diffLines(node.diff)) : []),
    ...block("code", "Code", node.code || "No code was found in the reply."),
    ...(node.feedback ? block("feedback", "Feedback", node.feedback) : []),
    folded("Full reply", node.response),
  );
}

/** Open the tree that the address names, if it names one. */
function openLinkedTree() {
  if (/^#\d+\/\d+$/.test(location.hash)) openTree(location.hash.slice(1));
}

$("filters").onsubmit = (event) => event.preventDefault();
$("filters").oninput = () => {
  Object.assign(state, { chosen: null, listed: "", treeRequest: state.treeRequest + 1 });
  $("tree").replaceChildren();
  $("node").replaceChildren();
  turnTo(0);
};
$("previous").onclick = () => turnTo(Math.max(0, state.page - 1));
$("next").onclick = () => turnTo(state.page + 1);
window.onhashchange = openLinkedTree;
openLinkedTree();
refresh();
