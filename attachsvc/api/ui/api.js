// The page's only way to the service: GET, with the tab's token in a header.

const KEY = "attachsvc.token";
const REPLY_MARGIN = 30; // seconds that the service may take beyond `wait`

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

export class Refusal extends Error {
  constructor(response, problem) {
    super(problem?.detail ?? `HTTP ${response.status} came back, but not from attachsvc`);
    this.needsToken = response.status === 401 || response.status === 403;
    this.retryAfter = Number(response.headers.get("Retry-After")) || 0;
  }
}

export async function get(path, query, signal) {
  const url = new URL(`../v1/${path}`, document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    if (value !== null && value !== "") url.searchParams.set(name, value);
  }
  const deadline = AbortSignal.timeout(((query.wait ?? 0) + REPLY_MARGIN) * 1000);
  const response = await fetch(url, {
    headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
    cache: "no-store",
    redirect: "error",
    signal: AbortSignal.any([signal, deadline]),
  });
  const body = await response.json().catch(() => null);
  signal.throwIfAborted();
  if (!response.ok || body === null) throw new Refusal(response, body);
  return body;
}
