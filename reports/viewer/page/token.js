// Takes the server's token out of the address, and keeps it for reloads and for other tabs.
// Storage belongs to one port. A cookie would also be sent to other users' servers on this host.

const KEY = "murphy-token";
const given = new URLSearchParams(location.search).get("token");
let isStored = true;

try {
  if (given) {
    localStorage.setItem(KEY, given);
    history.replaceState(history.state, "", location.pathname + location.hash);
  }
  localStorage.getItem(KEY);
} catch {
  isStored = false; // The browser allows no storage, so the token stays in the address.
}

/** The header that signs a request in. It is read anew, as another tab may have a newer token. */
export function authorization() {
  const token = isStored ? localStorage.getItem(KEY) : given;
  return token ? { Authorization: `Bearer ${token}` } : {};
}
