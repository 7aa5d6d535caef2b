// One evaluation or two side by side: their tasks, and the chosen task attempt by attempt.

import { h } from "./dom.js";
import {
  block,
  count,
  diffLines,
  filters,
  fixed,
  fold,
  get,
  input,
  link,
  made,
  mean,
  paged,
  pager,
  percent,
  quiet,
  select,
  several,
  table,
  toolCalls,
  trails,
  transcript,
  verdict,
} from "./parts.js";

// An episode's outcomes are a word for each attempt.
const isSolved = (outcomes) => outcomes.at(-1) === "passed";
const isRepair = (outcomes) => outcomes[0] !== "passed" && isSolved(outcomes);

/** Which tasks to list, by their pass rates on each side. The first two need both sides. */
const KINDS = {
  gained: ([a, b]) => b > a,
  lost: ([a, b]) => b < a,
  solved: (rates) => rates.some((rate) => rate > 0),
  unsolved: (rates) => rates.every((rate) => rate === 0),
  repaired: (_, episodes) => episodes.some(isRepair),
};

/** Base, or else the first: what another evaluation is set beside. */
export const baseline = (evaluations) =>
  evaluations.find((one) => one.method?.toLowerCase() === "base" && !one.blind) ?? evaluations[0];

const isAlike = (a, b) => a.tasks === b.tasks && a.backbone === b.backbone;

/** The folder's entry for an evaluation, which may be newer than the folder's list. */
export const entryOf = (folder, id) =>
  folder.evaluations.find((one) => one.id === id) ?? { id, name: id };

/** A table of scores. Each evaluation opens alone, or beside its baseline. */
export function evaluationsTable(address, folder, scores) {
  const entries = scores.map(({ id }) => entryOf(folder, id));
  const ks = [...new Set([1, Math.max(...scores.map((one) => one.iterations))])];
  const row = (one, index) => {
    const { pass1, episodes, planned } = scores[index];
    const base = baseline(entries.filter((other) => isAlike(one, other)));
    const progress = episodes < planned && quiet(` ${count(episodes)} of ${count(planned)} done`);
    return [
      [link(address.to("evaluations", { a: one.id }), one.name), progress],
      ...ks.map((k) => (k <= pass1.length ? percent(pass1[k - 1], 1) : "–")),
      one !== base && link(address.to("evaluations", { a: base.id, b: one.id }), base.name),
    ];
  };
  const titles = ["Evaluation", ...ks.map((k) => `Iter-${k}`), "Compare with"];
  const shown = table("evaluation-list", titles, entries.map(row));
  return scores.length > 0 && h("section", h("h2", "Evaluations"), shown);
}

export async function evaluationsView(address, folder) {
  const all = folder.evaluations;
  if (!all.length) {
    const hint = "There is no evaluation here yet. A run makes them if it has eval_tasks.";
    return { content: h("div.page", h("p.quiet", hint)) };
  }
  if (!address.state.a) address.pin(defaultSides(folder));
  const ids = [address.state.a, address.state.b].filter(Boolean);
  const read = async (id) => ({ ...entryOf(folder, id), ...(await get("evaluation", { id })) });
  const sides = await Promise.all(ids.map(read));
  const last = Math.min(...sides.map((side) => side.iterations));
  const k = Math.min(address.number("iter", last), last);
  const tasks = listTasks(address, sides, k);
  const kept = tasks.filter((task) => task.isKept);
  const [shown, page] = paged(address, kept);
  if (!address.state.task && shown.length) address.pin({ task: shown[0].id });

  const named = all.map((one) => [one.id, one.name]);
  const kinds = Object.keys(KINDS)
    .slice(sides.length > 1 ? 0 : 2)
    .map((kind) => [kind, kind]);
  const earlier = Array.from({ length: last - 1 }, (_, n) => [`${n + 1}`, `Iter-${n + 1}`]);
  const row = (task) => {
    const rates = h(
      "span",
      { class: task.change ?? "quiet" },
      task.rates.map((one) => percent(one)).join(" → "),
    );
    const href = address.with({ task: task.id, repeat_a: "", repeat_b: "" });
    return link(href, [h("span", task.id), rates], task.id === address.state.task, "row split");
  };
  return {
    content: [
      filters(
        ["page", "task", "repeat_a", "repeat_b"],
        select(address, "a", "Show", named),
        select(address, "b", "Beside", [["", "nothing"], ...named]),
        last > 1 && select(address, "iter", "At", [...earlier, ["", `Iter-${last}`]]),
        select(address, "show", "Tasks", [["", "all"], ...kinds]),
        input(address, "find", "Find", { type: "search", placeholder: "task id" }),
      ),
      h("div", { id: "score" }, await summary(address, sides, tasks, k)),
      h(
        "div.panes.two",
        h(
          "nav.list",
          { "aria-label": "Tasks" },
          h(
            "div.rows",
            { id: "task-list" },
            shown.length ? shown.map(row) : h("p.quiet", "No task matches."),
          ),
          pager(address, page, kept.length),
        ),
        address.state.task && (await taskPane(address, sides, tasks, k)),
      ),
    ],
  };
}

/** A run's first evaluation and its last; else Base, and the last other one of the same tasks. */
function defaultSides({ evaluations, run }) {
  const own = evaluations.filter((one) => one.run === run);
  const field = own.length ? own : evaluations;
  const a = baseline(field);
  const others = field.filter((one) => one !== a && isAlike(one, a));
  return { a: a.id, b: (others.findLast((one) => !one.blind) ?? others.at(-1))?.id };
}

/** The tasks that every side has, with their pass rates at Iter-k. Changed ones come first. */
function listTasks(address, sides, k) {
  const byTask = sides.map((side) => new Map(side.trails));
  const keeps = Object.hasOwn(KINDS, address.state.show) ? KINDS[address.state.show] : () => true;
  const find = (address.state.find ?? "").trim().toLowerCase();
  const describe = (id) => {
    const episodes = byTask.map((side) => side.get(id).map((attempts) => attempts.slice(0, k)));
    const rates = episodes.map((side) => mean(side.map((one) => Number(isSolved(one)))));
    const change = ["gained", "lost"].find((kind) => KINDS[kind](rates));
    const isKept = keeps(rates, episodes.flat()) && id.toLowerCase().includes(find);
    return { id, rates, change, isKept };
  };
  const shared = [...byTask[0].keys()].filter((id) => byTask.every((side) => side.has(id)));
  return shared.map(describe).sort((a, b) => !a.change - !b.change);
}

async function summary(address, sides, tasks, k) {
  const [a, b] = sides.map((side) => side.id);
  if (!tasks.length) return b ? "These evaluations share no task." : "No episode has ended yet.";
  const scores = sides.map((_, side) => percent(mean(tasks.map((task) => task.rates[side])), 1));
  const score = [h("b", scores.join(" → ")), ` at Iter-${k} on ${several(tasks.length, "task")}`];
  const isPartial = sides.some((side) => side.episodes < side.planned);
  if (isPartial) score.push(", unfinished");
  if (!b) return score;
  const { p_value, significant, differences } = await get("evaluation/difference", {
    a,
    b,
    iteration: k,
  });
  const moved = (show) =>
    link(
      address.with({ show, page: "", task: "", repeat_a: "", repeat_b: "" }),
      `${tasks.filter((task) => task.change === show).length} ${show}`,
    );
  const noise = `${significant ? "more than" : "within"} the noise between tasks (p ${p_value.startsWith("<") ? "" : "= "}${p_value})`;
  const unlike =
    differences.length > 0 && h("div.quiet", `Not like for like. ${differences.join(" ")}`);
  return [score, ": ", moved("gained"), ", ", moved("lost"), `; ${noise}.`, unlike];
}

async function taskPane(address, sides, tasks, k) {
  const { task } = address.state;
  const read = async ({ id }) => (await get("evaluation/episodes", { id, task })).episodes;
  const episodes = await Promise.all(sides.map(read));
  const change = tasks.find((one) => one.id === task)?.change;
  const prompt = episodes.flat().find((episode) => episode.prompt)?.prompt;
  const history = link(address.to("task", { id: task }), "the task's history");
  const column = (side, index) =>
    sideColumn(address, {
      side: "ab"[index],
      name: side.name,
      episodes: episodes[index],
      change,
      k,
    });
  return h(
    "section",
    { id: "episodes", tabindex: -1, "data-key": task, "aria-label": "The chosen task" },
    h("div.heading", h("h2", `Task ${task}`), quiet(history)),
    prompt && h("pre.task", prompt),
    h("div.sides", sides.map(column)),
  );
}

/** Those of an attempt's figures that it has. */
function figures(attempt) {
  return [
    attempt.total > 0 && `${attempt.passed}/${attempt.total} tests`,
    attempt.reward !== null && `reward ${fixed(attempt.reward, 2)}`,
    attempt.tool_calls > 0 && toolCalls(attempt),
    several(attempt.completion_tokens, "token"),
  ].filter(Boolean);
}

/** One evaluation's repeats of the task, and the attempts of the chosen one, up to Iter-k. */
function sideColumn(address, { side, name, episodes, change, k }) {
  if (!episodes.length)
    return h("div.side", h("h3", name), quiet("It has no episode of this task."));
  const key = `repeat_${side}`;
  const outcomes = (episode) =>
    episode.attempts
      .slice(0, k)
      .map((one) => (one.status === "pass" ? "passed" : one.reason || one.status));
  // Open an episode that shows the change: a failure on the side that is behind.
  const wantsPass = (change === "lost") === (side === "a");
  const isTelling = (one) =>
    address.state.show === "repaired" ? isRepair(one) : !change || isSolved(one) === wantsPass;
  const telling = episodes.find((episode) => isTelling(outcomes(episode)));
  const chosen = episodes[address.number(key, 0) - 1] ?? telling ?? episodes[0];
  const repeat = (episode, index) =>
    link(
      address.with({ [key]: index + 1 }),
      [`${index + 1} `, trails([outcomes(episode)])],
      episode === chosen,
      "button",
    );
  const attempt = (one, index) =>
    h(
      "article.attempt",
      h(
        "h3",
        `Attempt ${index + 1} · `,
        verdict(one),
        one.repeated && [" ", h("span.tag", "repeated")],
        quiet(` ${figures(one).join(" · ")}`),
      ),
      transcript(one),
      made(one),
      one.feedback && block("feedback", "Feedback", one.feedback),
      one.reflection && block("reflection", "Its own notes", one.reflection),
      one.diff &&
        fold(
          address,
          `diff-${side}${index + 1}`,
          `Diff from attempt ${index}`,
          diffLines(one.diff),
        ),
      one.response &&
        fold(
          address,
          `reply-${side}${index + 1}`,
          one.transcript.length ? "Its last turn in full" : "Full reply",
          one.response,
        ),
    );
  return h(
    "div.side",
    h("h3.name", name),
    episodes.length > 1 &&
      h("nav.shortcuts", { "aria-label": "Repeats" }, quiet("Repeat"), episodes.map(repeat)),
    chosen.attempts.slice(0, k).map(attempt),
  );
}
