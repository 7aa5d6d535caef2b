// What several views share: requests, number formats, filters, pagers and pieces of an answer.

import { h } from "./dom.js";
import { authorization } from "./token.js";

const PAGE_SIZE = 50; // as the server has it

/** The server's JSON. A failure becomes an Error whose message is fit to show. */
export async function get(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const response = await fetch(`api/${path}?${query}`, { headers: authorization() }).catch(() => {
    throw new Error("The viewer does not answer. Is `murphy view` still running?");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(
    typeof detail === "string" ? detail : `The request was refused (${response.status}).`,
  );
}

export const fixed = (value, digits) => (typeof value === "number" ? value.toFixed(digits) : "n/a");
export const signed = (value, digits) => (value > 0 ? "+" : "") + fixed(value, digits);
export const percent = (share, digits = 0) => `${fixed(100 * share, digits)}%`;
export const count = (value) => value.toLocaleString("en-US");
export const several = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
export const quiet = (...content) => h("span.quiet", ...content);

export function link(href, content, isCurrent = false, classes = "") {
  return h("a", { href, class: classes, "aria-current": isCurrent && "true" }, content);
}

/** Fields whose values go into the address. A change to one removes the names in `resets`. */
export function filters(resets, ...fields) {
  return h("form.filters", { "data-resets": resets.join(" ") }, fields);
}

export function input(address, name, label, attributes) {
  const value = address.state[name] ?? "";
  return h("label", label, h("input", { name, value, autocomplete: "off", ...attributes }));
}

/** `choices` are [value, text]. What the address names is offered, even if it is not among them. */
export function select(address, name, label, choices) {
  const chosen = address.state[name] ?? "";
  const isUnknown = chosen && !choices.some(([value]) => value === chosen);
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  const options = [...choices, ...(isUnknown ? [[chosen, words(chosen)]] : [])].map(option);
  return h("label", label, h("select", { name }, options));
}

/** Links to the neighbouring pages of `total` rows. */
export function pager(address, page, total) {
  const [first, last] = [(page - 1) * PAGE_SIZE, Math.min(page * PAGE_SIZE, total)];
  // A link that leads nowhere stays in place, so that it keeps the focus.
  const turn = (id, text, to, isEnd) =>
    h(
      "a.button",
      { id, href: address.with({ page: isEnd ? page : to }), "aria-disabled": isEnd },
      text,
    );
  return h(
    "div.pager",
    turn("previous", "Previous", page - 1, page === 1),
    quiet(
      { id: "range" },
      first < total ? `${count(first + 1)}–${count(last)} of ${count(total)}` : "",
    ),
    turn("next", "Next", page + 1, last >= total),
  );
}

/** The server's page of a list, and its number. Past the list's end, that is the first page. */
export async function getPaged(address, path, parameters) {
  let page = address.number("page");
  let found = await get(path, { ...parameters, page: page - 1 });
  if (page > 1 && !found.pending && found.matches <= (page - 1) * PAGE_SIZE)
    [page, found] = [1, await get(path, parameters)];
  return [found, page];
}

/** The rows of the page that the address names, and its number. */
export function paged(address, rows) {
  const page = Math.min(address.number("page"), Math.ceil(rows.length / PAGE_SIZE) || 1);
  return [rows.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE), page];
}

export function table(id, titles, rows) {
  return h(
    "table",
    { id },
    h(
      "thead",
      h(
        "tr",
        titles.map((title) => h("th", { scope: "col" }, title)),
      ),
    ),
    h(
      "tbody",
      rows.map((cells) =>
        h(
          "tr",
          cells.map((cell) => h("td", [cell])),
        ),
      ),
    ),
  );
}

export function facts(values) {
  const fact = ([name, value]) => h("div", h("dt", name), h("dd", value));
  return h("dl", Object.entries(values).map(fact));
}

export const isOpen = (address, name) => (address.state.open ?? "").split(",").includes(name);

/** Text that folds away. The address lists the open folds by name. */
export function fold(address, name, title, text) {
  const open = isOpen(address, name);
  const others = (address.state.open ?? "").split(",").filter((one) => one && one !== name);
  const href = address.with({ open: [...others, ...(open ? [] : [name])].join(",") });
  const summary = h("summary", { "data-href": href }, title);
  return h("details", { class: name, open }, summary, open && h("pre", text));
}

export function block(name, title, content) {
  return [h("h3", title), h("pre", { class: name }, [content])];
}

export function diffLines(diff) {
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  if (!diff.length) return "It is unchanged.";
  return diff.map((line) => h("span", { class: kinds[line[0]] }, line));
}

/** How a node or an attempt ended. */
export function verdict(answer) {
  if (answer.status === "pass") return h("span.pass", "passed");
  return h("span.fail", words(answer.reason || answer.status));
}

/** What an attempt made: code where tests judge it. Nothing if its transcript ends with that. */
export function made(answer, title = "") {
  if (answer.code && answer.code === answer.transcript.at(-1)?.text.trim()) return false;
  const none = answer.total ? "No code was found in the reply." : "It gave no final answer.";
  return [title && h("h3", title), h("pre.code", answer.code || none)];
}

/** Such as "3 tool calls, 1 failed". */
export function toolCalls({ tool_calls, tool_errors }) {
  return several(tool_calls, "tool call") + (tool_errors ? `, ${count(tool_errors)} failed` : "");
}

/** An attempt's turns, its tool calls and their results; nothing if it called no tool. */
export function transcript({ transcript: passages }) {
  const passage = ({ kind, title, text }) =>
    h("li", { "data-kind": kind }, h("b", title), text && h("pre", text));
  return passages.length > 0 && h("ol.transcript", passages.map(passage));
}

/** A task's episodes as small marks, one for each attempt. */
export function trails(episodes) {
  const mark = (outcome) =>
    outcome === "passed" ? h("span.pass", "✓") : h("span.fail", { title: words(outcome) }, "✗");
  return h(
    "span.trails",
    episodes.map((attempts) => h("span.trail", attempts.map(mark))),
  );
}

/** A share as a bar with its figure. */
export function bar(share) {
  if (typeof share !== "number") return quiet("–");
  return h("span.bar", h("meter", { value: share, "aria-hidden": "true" }), percent(share));
}
