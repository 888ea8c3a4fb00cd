// Calls an action of the page's own server (editor/server.py), and gives its answer or throws with the reason.
const SLOW_SECONDS = 4;

// A server that is suspended or stuck keeps the connection open, so only the time tells: then `onSlow` is called.
async function post(path, body, query = {}, onSlow = () => {}) {
  const timer = setTimeout(onSlow, 1000 * SLOW_SECONDS);
  let response, answer;
  try {
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    response = await fetch(`${path}?${new URLSearchParams(query)}`, request);
    answer = await response.json();
  } catch {
    throw new Error(`tabcap has stopped. Run the same command again, with --port ${location.port}`);
  } finally {
    clearTimeout(timer);
  }
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}
