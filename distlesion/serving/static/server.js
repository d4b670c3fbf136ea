// Calls the server. It may be restarted while the page is open, with another token or another model.

export const server = { token: "", model: null, onmodel() {}, onlocked() {} };

export async function call(path, options = {}) {
  const headers = server.token ? { Authorization: `Bearer ${server.token}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Check that it is running, then try again.");
  });
  if (response.status === 401) {
    server.onlocked();
    throw Object.assign(new Error("The server needs its new token. Enter it at the top of the page."), { locked: true });
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  const failure = `The server failed (status ${response.status}). Try again, or ask whoever started it to read its terminal.`;
  throw Object.assign(new Error(body?.detail ?? failure), { field: body?.field, image: body?.image });
}

/** Learns which model is served now. `server.model` stays the same object for as long as that is the same. */
export async function connect() {
  const model = await call("api/model");
  if (JSON.stringify(model) === JSON.stringify(server.model)) return;
  server.model = model;
  server.onmodel();
}
