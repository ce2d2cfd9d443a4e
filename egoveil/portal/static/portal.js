// What every page shares: calls to the server, the alert bar, and forms.

export const csrf = document.querySelector("meta[name=csrf-token]").content;
const PATIENCE_MS = 20000;

/** The server's JSON answer. Throws an Error with words for the user, and `status` (0: no answer). */
export async function api(method, path, body) {
  let response, answer;
  try {
    response = await fetch(path, {
      method,
      headers: { "Content-Type": "application/json", "X-CSRF-Token": csrf },
      body: body === undefined ? undefined : JSON.stringify(body),
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    answer = response.status === 204 ? null : await response.json();
  } catch {
    throw Object.assign(new Error("The server does not answer."), { status: 0 });
  }
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

/** An element. Children that are strings stay text. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

/** Show words and buttons in the red bar, or hide it when given nothing. */
export function alarm(...content) {
  const bar = document.getElementById("alert");
  bar.replaceChildren(...content);
  bar.hidden = !content.length;
}

/** Where the browser keeps this person's unsaved decisions of a page. */
export const outboxKey = (path) => `outbox ${document.querySelector(".who").dataset.name} ${path}`;

function destination(then) {
  if (then !== "next") return then;
  const next = new URL(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
  return next.origin === location.origin ? next.href : "/";
}

// <form data-api="/api/…"> is posted as JSON. It then goes to data-then, or sends a "done" event
// with the answer and, unless that is cancelled, reloads the page.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.api) return;
  event.preventDefault();
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  const problem = form.querySelector(".problem");
  try {
    const fields = Object.fromEntries(new FormData(form, event.submitter));
    const detail = await api("POST", form.dataset.api, fields);
    if (problem) problem.hidden = true;
    const done = new CustomEvent("done", { detail, bubbles: true, cancelable: true });
    if (form.dataset.then) location.assign(destination(form.dataset.then));
    else if (form.dispatchEvent(done)) location.reload();
  } catch (error) {
    if (problem) Object.assign(problem, { textContent: error.message, hidden: false });
    else alarm(error.message);
  }
});
