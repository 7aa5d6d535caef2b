// The page's whole state, which lives in the address: #PATH?name=value.
// PATH is a view's name, or STEP/TREE/NODE for a tree, in which the node is optional.

const TREE = /^(\d+\/\d+)(?:\/([\d.]+))?$/;

export class Address {
  /** `state` holds `view`, `tree`, `node` and the query's names. An absent one reads as undefined. */
  constructor(state) {
    this.state = state;
  }

  static current() {
    const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
    const [, tree, node] = path.match(TREE) ?? [];
    const view = tree ? "trees" : path || "overview";
    return new Address({ ...Object.fromEntries(new URLSearchParams(query)), view, tree, node });
  }

  /** A value that counts from 1, such as the page; `fallback` if it is absent or no such number. */
  number(name, fallback = 1) {
    return /^[1-9]\d{0,8}$/.test(this.state[name]) ? Number(this.state[name]) : fallback;
  }

  /** The link to this address with some changes. An empty value removes its name. */
  with(changes) {
    const { view, tree, node, ...rest } = { ...this.state, ...changes };
    const path = tree ? [tree, node].filter(Boolean).join("/") : view === "overview" ? "" : view;
    const given = Object.entries(rest).filter(([, value]) => (value ?? "") !== "");
    const query = String(new URLSearchParams(given)).replace(/%2F|%2C/g, decodeURIComponent);
    return `#${path}${query && "?"}${query}`;
  }

  /** The link to another view of the same run. */
  to(view, state = {}) {
    return new Address({ view, run: this.state.run }).with(state);
  }

  /** Write a default into the address, so that it holds while the run grows. */
  pin(changes) {
    const isCurrent = this.with({}) === Address.current().with({});
    Object.assign(this.state, changes);
    if (isCurrent) history.replaceState(history.state, "", this.with({}));
  }
}
