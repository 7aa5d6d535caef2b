// The list of a run's tasks, and one task's history.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { baseline, entryOf } from "./evaluations.js";
import {
  bar,
  filters,
  fixed,
  get,
  getPaged,
  input,
  link,
  made,
  paged,
  pager,
  quiet,
  select,
  several,
  table,
  trails,
  transcript,
  verdict,
  words,
} from "./parts.js";

const KINDS = [
  ["", "all"],
  ["better", "got better"],
  ["worse", "got worse"],
  ["never", "never solved"],
  ["always", "always solved"],
];

const reading = (found) =>
  found.pending > 0 && quiet(`reading ${several(found.pending, "more file")}`);

export async function tasksView(address) {
  const { run, find, show } = address.state;
  const [found, page] = await getPaged(address, "tasks", { run, find, show });
  const row = (task) => [
    link(address.to("task", { id: task.id }), task.id),
    task.trees,
    bar(task.first),
    task.trees > 1 && bar(task.last),
  ];
  return {
    pending: found.pending,
    problems: found.problems,
    content: [
      filters(
        ["page"],
        input(address, "find", "Task", { type: "search", placeholder: "id or part of one" }),
        select(address, "show", "Show", KINDS),
        reading(found),
      ),
      h(
        "div.page",
        h(
          "p.quiet",
          "The share of first answers that passed, when a task was first and last drawn.",
        ),
        table("task-list", ["Task", "Trees", "First", "Last"], found.tasks.map(row)),
        found.matches
          ? pager(address, page, found.matches)
          : h("p.quiet", found.pending ? "Searching…" : "No task matches."),
      ),
    ],
  };
}

export async function taskView(address, folder) {
  const { run, id = "" } = address.state;
  const task = await get("task", { run, id });
  const ends = task.trees.filter((_, index) => index === 0 || index === task.trees.length - 1);
  const opened = await Promise.all(
    ends.map((tree) => get(`trees/${tree.step}/${tree.number}`, { run })),
  );
  const isKnown = task.trees.length || task.evaluations.length || task.pending;
  const prompt = opened[0]?.prompt ?? (await evaluatedPrompt(id, task.evaluations));
  return {
    pending: task.pending,
    problems: task.problems,
    content: h(
      "div.page",
      h("h2", `Task ${id} `, reading(task)),
      !isKnown && h("p.quiet", "No tree and no evaluation has this task."),
      prompt && h("pre.task", prompt),
      task.trees.length > 0 && training(address, task, opened),
      task.evaluations.length > 0 && evaluations(address, folder, task.evaluations),
    ),
  };
}

async function evaluatedPrompt(task, [first]) {
  return first && (await get("evaluation/episodes", { id: first.id, task })).episodes[0]?.prompt;
}

/** `ends` are the task's first tree and its last, with their nodes. */
function training(address, { trees, curves }, ends) {
  const { id } = address.state;
  const open = (tree, node) =>
    address.to("trees", { task: id, tree: `${tree.step}/${tree.number}`, node });
  const hrefAt = (step) => address.to("trees", { task: id, step });
  const draw = (title, names, share) => {
    const drawn = names.filter((name) => curves[name]);
    const lines = drawn.map((name) => ({ name: words(name), points: curves[name] }));
    return lines.length > 0 && chart({ title, lines, share, hrefAt });
  };
  const bestAnswer = (tree) => {
    const [best] = tree.nodes.filter((node) => node.turn === 1).sort((a, b) => b.reward - a.reward);
    if (!best) return false;
    const title = ["Best first answer at ", link(open(tree, best.id), `step ${tree.step}`)];
    return h("div", h("h3", title, " · ", verdict(best)), transcript(best), made(best));
  };
  const row = (tree) => [
    link(open(tree), `step ${tree.step}`),
    bar(tree.first_answers),
    tree.repaired,
    fixed(tree.reward, 2),
  ];
  const [shown, page] = paged(address, trees);
  return h(
    "section",
    h("h2", `In training: ${several(trees.length, "tree")}`),
    trees.length > 1 &&
      h(
        "div.charts",
        draw("Solve rate", ["first_answers", "retries"], true),
        draw("Reward of first answers", ["reward"]),
        draw("Tokens in a first answer", ["length"]),
      ),
    h("div.sides", ends.map(bestAnswer)),
    table("history", ["Tree", "Solved at once", "Repaired", "Reward"], shown.map(row)),
    shown.length < trees.length && pager(address, page, trees.length),
  );
}

function evaluations(address, folder, found) {
  const entries = found.map(({ id }) => entryOf(folder, id));
  const base = baseline(entries);
  const row = (one, index) => {
    const sides = one === base ? { a: one.id } : { a: base.id, b: one.id };
    const href = address.to("evaluations", { ...sides, task: address.state.id });
    return [link(href, one.name), trails(found[index].episodes)];
  };
  const titles = ["Evaluation", "Attempts, by repeat"];
  return h("section", h("h2", "In evaluation"), table("evaluated", titles, entries.map(row)));
}
