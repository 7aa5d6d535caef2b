// Three panes: the list of trees, the chosen tree, and the chosen node.

import { h } from "./dom.js";
import {
  block,
  count,
  diffLines,
  facts,
  filters,
  fixed,
  fold,
  get,
  getPaged,
  input,
  isOpen,
  link,
  made,
  pager,
  quiet,
  select,
  several,
  signed,
  toolCalls,
  transcript,
  verdict,
  words,
} from "./parts.js";

/** The outcomes that a node's verdict does not already say. */
const TAGS = ["truncated", "repeated", "copying", "cheating", "out_of_calls", "pruned"];

const key = (tree) => `${tree.step}/${tree.number}`;

export async function treesView(address) {
  const { run, task, outcome } = address.state;
  const step = address.number("step", "");
  const [found, page] = await getPaged(address, "trees", { run, step, task, outcome });
  if (!address.state.tree && found.trees.length) address.pin({ tree: key(found.trees[0]) });

  const totals = [several(found.steps, "step"), several(found.total_trees, "tree")];
  totals.push(several(found.total_nodes, "node"));
  if (found.pending) totals.push(`indexing ${several(found.pending, "more step")}`);
  const outcomes = [["", "any"], ...found.outcomes.map((name) => [name, words(name)])];
  return {
    pending: found.pending,
    problems: found.problems,
    content: [
      filters(
        ["page", "tree", "node"],
        input(address, "step", "Step", { type: "number", min: 1, placeholder: "all" }),
        input(address, "task", "Task", { type: "search", placeholder: "id or part of one" }),
        select(address, "outcome", "Outcome", outcomes),
        quiet({ id: "status" }, totals.join(" · ")),
      ),
      h(
        "div.panes.three",
        h(
          "nav.list",
          { "aria-label": "Trees" },
          h("div.rows", { id: "tree-list" }, treeLinks(address, found)),
          pager(address, page, found.matches),
        ),
        address.state.tree && (await treePanes(address)),
      ),
    ],
  };
}

function treeLinks(address, found) {
  const row = (tree) => {
    const repaired = tree.repaired ? ` · ${tree.repaired} repaired` : "";
    const summary = quiet(`step ${tree.step} · ${tree.solved}/${tree.nodes} solved${repaired}`);
    const href = address.with({ tree: key(tree), node: "" });
    return link(href, [h("span", tree.task_id), summary], key(tree) === address.state.tree, "row");
  };
  if (found.trees.length) return found.trees.map(row);
  if (found.pending) return h("p.quiet", "Searching…");
  const early = "No trees yet. They appear after the first step.";
  return h("p.quiet", found.total_trees ? "No tree matches these filters." : early);
}

/** The outline, and the node that the address names, or else the first that the filter finds. */
async function treePanes(address) {
  const { run, outcome } = address.state;
  const tree = await get(`trees/${address.state.tree}`, { run }).catch((error) => ({ error }));
  if (tree.error) return h("section", { id: "tree" }, quiet(tree.error.message));
  const nodes = depthFirst(tree.nodes);
  const matching = nodes.filter((node) => node.outcomes.includes(outcome));
  const chosen = nodes.find((node) => node.id === address.state.node) ?? matching[0] ?? nodes[0];
  const row = (node) => {
    const numbers = [fixed(node.reward, 2), fixed(node.credit, 2), signed(node.advantage, 2)];
    const indent = Array.from({ length: node.turn - 1 }, () => h("span.indent"));
    const name = h("span", indent, h("b", node.id), verdict(node), tags(node));
    const classes = matching.length && !matching.includes(node) ? "node unmatched" : "node";
    const cells = [name, numbers.map((text) => h("span", text))];
    return link(address.with({ node: node.id }), cells, node === chosen, classes);
  };
  const history = link(address.to("task", { id: tree.task_id }), "the task's history");
  return [
    h(
      "section",
      { id: "tree", "aria-label": "Nodes" },
      h("h2", tree.task_id),
      quiet(`step ${tree.step} · ${several(nodes.length, "node")} · `, history),
      !tree.accepted && h("p.quiet", "The task sampler left this tree out of the update."),
      tree.prompt && fold(address, "task", "Task", tree.prompt),
      h(
        "div.columns",
        ["Node", "Reward", "Credit", "Adv."].map((title) => h("span", title)),
      ),
      h("div.rows", nodes.map(row)),
    ),
    chosen && (await nodePane(address, tree, chosen)),
  ];
}

/** The nodes in the order of an outline: each is followed by its retries. */
function depthFirst(nodes, parent = "") {
  return nodes
    .filter((node) => node.parent === parent)
    .flatMap((node) => [node, ...depthFirst(nodes, node.id)]);
}

function tags(node) {
  const shown = TAGS.filter((name) => node.outcomes.includes(name) && name !== node.reason);
  return shown.map((name) => [" ", h("span.tag", words(name))]);
}

/** A node's figures, its prompt, what it was told, its calls, what it made and its feedback. */
async function nodePane(address, tree, node) {
  const parent = tree.nodes.find((other) => other.id === node.parent);
  const parts = Object.entries(node.rewards).map(([name, value]) => `${name} ${fixed(value, 2)}`);
  const decoded = async (part, title, draw) => {
    const path = `trees/${key(tree)}/${node.id}/${part}`;
    const found = isOpen(address, part) && (await get(path, { run: address.state.run }));
    const content = found && (found.problem ? h("i", found.problem) : draw(found.text));
    return fold(address, part, title, content);
  };
  const hidden = node.total ? "Hidden tests" : "The full judgement";
  const hasCalls = node.transcript.length > 0;
  const tokens = [`${count(node.prompt_tokens)} in`, `${count(node.completion_tokens)} out`];
  if (node.result_tokens) tokens.push(`${count(node.result_tokens)} from tools`);
  return h(
    "section",
    { id: "node", tabindex: -1, "aria-label": "The chosen node" },
    h("h2", `Node ${node.id} · turn ${node.turn} · `, verdict(node), tags(node)),
    facts({
      Reward: node.missing ? "none" : fixed(node.reward, 4),
      Credit: fixed(node.credit, 4),
      Advantage: signed(node.advantage, 4),
      Pruned: node.pruned ? "yes" : "no",
      ...(node.total > 0 && {
        Tests: `${node.passed}/${node.total}`,
        "Unseen tests": node.unseen_total ? `${node.unseen_passed}/${node.unseen_total}` : "none",
      }),
      Tokens: tokens.join(", "),
      ...(parts.length > 1 && { "Parts of the reward": parts.join(", ") }),
      ...(node.did_not_fit && { Retries: "none: the prompt overran the context" }),
    }),
    await decoded("prompt", "The exact prompt", (text) => text),
    h(
      "div",
      { "data-key": `${key(tree)}/${node.id}` },
      parent && block("told", `Feedback on node ${parent.id}`, parent.feedback),
      hasCalls && [h("h3", toolCalls(node)), transcript(node)],
      node.diff && block("diff", `Diff from node ${node.parent}`, diffLines(node.diff)),
      made(node, node.total ? "Code" : "Answer"),
      node.feedback && block("feedback", "Feedback", node.feedback),
      node.hidden_failure &&
        block("failure", `${hidden} (never shown to the model)`, node.hidden_failure),
      node.why_missing && block("missing", "Why it has no reward", node.why_missing),
    ),
    hasCalls
      ? await decoded("completion", "The exact completion (shaded parts have no loss)", spans)
      : fold(address, "reply", "Full reply", node.response),
  );
}

function spans(parts) {
  return parts.map(({ sampled, text }) => (sampled ? text : h("mark", text)));
}
