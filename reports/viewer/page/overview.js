// The opening view: what the diagnosis found, the curves, and the ways into the answers.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { evaluationsTable } from "./evaluations.js";
import {
  bar,
  count,
  facts,
  filters,
  get,
  link,
  quiet,
  select,
  several,
  table,
  words,
} from "./parts.js";

/** Each chart draws the metrics that match its first pattern with any match. */
const CHARTS = [
  { title: "Reward", patterns: [/^reward\/turn_/, /^reward$/] },
  { title: "Solve rate", patterns: [/^solve_rate\/turn_/, /^solve_rate$/], share: true },
  { title: "Evaluation, pass@1", patterns: [/^eval\/iter_/], share: true },
  { title: "Evaluation, reward", patterns: [/^eval\/reward_iter_/] },
  { title: "Unseen tests passed", patterns: [/^unseen_pass_rate\/turn_/], share: true },
  { title: "Repair rate", patterns: [/^repair_rate$/], share: true },
  { title: "Wasted answers", patterns: [/^(truncated|repeated|timeouts)$/], share: true },
  { title: "Tool calls in an attempt", patterns: [/^tools\/calls$/] },
  { title: "Tool calls that fail", patterns: [/^tools\/error_rate$/], share: true },
  { title: "Groups without signal", patterns: [/^no_signal\/turn_/], share: true },
  { title: "Tokens in an answer", patterns: [/^length\/turn_/, /^length$/] },
  { title: "Entropy", patterns: [/^entropy$/] },
  { title: "Loss", patterns: [/^loss$/] },
  { title: "KL from the reference", patterns: [/^kl$/] },
  { title: "Gradient norm", patterns: [/^grad_norm$/] },
  { title: "Gap from sampler to trainer", patterns: [/^sampler\/logprob_gap$/] },
  { title: "Seconds", patterns: [/^time\/(step|rollout|update)$/] },
];
const SHORTCUTS = ["truncated", "repeated", "repaired", "unsolved"];
/** The filter that finds all the cases of a kind of finding. */
const OUTCOME_OF = {
  truncation: "truncated",
  no_code: "no_code",
  repeated_retries: "repeated",
  copying: "copying",
  cheating: "cheating",
  timeouts: "timeout",
  tool_errors: "tool_error",
  out_of_calls: "out_of_calls",
};

export async function overviewView(address, folder) {
  const { run } = address.state;
  const found = await get("overview", { run });
  const evaluated = await get("scores", { run });
  const diagnosis = await get("findings", { run }); // last, as it keeps the server busy
  const shortcut = (outcome) => link(address.to("trees", { outcome }), outcome, false, "button");
  const setting = ([name, value]) => [
    name,
    typeof value === "string" ? value : JSON.stringify(value),
  ];
  const state = `${found.finished ? "finished at" : "has reached"} step ${count(found.step)}`;
  return {
    pending: diagnosis.pending || evaluated.pending,
    problems: [...diagnosis.problems, ...evaluated.problems],
    content: h(
      "div.page",
      facts({ run: state, ...Object.fromEntries(Object.entries(found.settings).map(setting)) }),
      h(
        "nav.shortcuts",
        { "aria-label": "Filters" },
        h("b", "Show answers"),
        SHORTCUTS.map(shortcut),
      ),
      h(
        "div.overview",
        h("section", { id: "findings" }, h("h2", "Findings"), findings(address, diagnosis)),
        h(
          "div",
          h("section", { id: "curves" }, curves(address, found.curves)),
          evaluationsTable(address, folder, evaluated.scores),
          timeSpent(diagnosis),
        ),
      ),
    ),
  };
}

/** A folder with several runs or evaluations opens on a list of them. */
export async function experimentView(address, folder) {
  const runLink = (run) => link(address.to("overview", { run }), run, false, "button");
  const { scores, pending, problems } = await get("scores");
  return {
    pending,
    problems,
    content: h(
      "div.page",
      folder.runs.length > 0 &&
        h(
          "section",
          h("h2", "Runs"),
          h("nav.shortcuts", { "aria-label": "Runs" }, folder.runs.map(runLink)),
        ),
      evaluationsTable(address, folder, scores),
    ),
  };
}

function findings(address, diagnosis) {
  if (diagnosis.pending) return h("p.quiet", "Reading the run's trees…");
  if (diagnosis.findings.length)
    return h(
      "div.cards",
      diagnosis.findings.map((one) => finding(address, one)),
    );
  if (!diagnosis.steps) return h("p.quiet", "There is no step to diagnose yet.");
  const read = `${several(diagnosis.steps, "step")} and ${several(diagnosis.nodes, "answer")}`;
  return h("p.healthy", `No fault was found in ${read}.`);
}

function finding(address, { kind, title, message, remedy, metric, examples }) {
  const example = ({ step, tree, node, task_id }) =>
    link(address.to("trees", { tree: `${step}/${tree}`, node }), [task_id, quiet(` step ${step}`)]);
  const more = [
    OUTCOME_OF[kind] && link(address.to("trees", { outcome: OUTCOME_OF[kind] }), "All cases"),
    kind === "never_solved" && link(address.to("tasks", { show: "never" }), "All such tasks"),
    kind === "always_solved" && link(address.to("tasks", { show: "always" }), "All such tasks"),
    metric && link(address.with({ curve: metric }), "Its curve"),
  ];
  return h(
    "article.finding",
    { "data-kind": kind },
    h("h3", title),
    h("p", withCode(message)),
    h("p.remedy", withCode(remedy)),
    h(
      "p.links",
      examples.length > 0 && quiet("Examples"),
      examples.map(example),
      more.filter(Boolean),
    ),
  );
}

function timeSpent({ seconds = {}, time_advice }) {
  const total = Object.values(seconds).reduce((sum, value) => sum + value, 0);
  if (!total) return false;
  const phases = Object.entries(seconds).filter(([, value]) => value / total >= 0.005);
  const row = ([phase, value]) => [phase, bar(value / total), count(Math.round(value))];
  return h(
    "section",
    h("h2", "Where the time goes"),
    table("time", ["Phase", "Share", "Seconds"], phases.map(row)),
    h("p.quiet", withCode(time_advice)),
  );
}

/** Text in which what stands between backticks is code. */
function withCode(text) {
  return text.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));
}

function curves(address, metrics) {
  const names = Object.keys(metrics);
  if (!names.length) return h("p.quiet", "No metrics yet. They appear after the first step.");
  const hrefAt = (step) => address.to("trees", { step: step || "" });
  const draw = ({ title, share }, drawn) => {
    const lines = drawn.map((name) => ({
      name: words(name.split("/").at(-1)),
      points: metrics[name],
    }));
    return drawn.length > 0 && chart({ title, share, lines, hrefAt });
  };
  const usual = (one) => {
    const matches = one.patterns.map((pattern) => names.filter((name) => pattern.test(name)));
    return draw(one, matches.find((drawn) => drawn.length) ?? []);
  };
  const { curve } = address.state;
  const choices = [["", "none"], ...names.map((name) => [name, name])];
  const chosen = names.includes(curve) && draw({ title: curve }, [curve]);
  return [
    h("div.heading", h("h2", "Curves"), filters([], select(address, "curve", "Add", choices))),
    h("div.charts", chosen && h("div.chosen", chosen), CHARTS.map(usual)),
  ];
}
