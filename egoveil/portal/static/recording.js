// The open recording: its state on the server, and the decisions on their way there.
// A decision stays in the outbox, and in the browser's storage, until the server has it.

import { alarm, api, element, outboxKey } from "./portal.js";

export const $ = (id) => document.getElementById(id);
export const facts = JSON.parse($("recording").dataset.facts);
export const base = `/api/recordings/${facts.uid}`;
export const FPS = 30;

const RETRY_MS = 2000;
const SLOW_MS = 4000;
const storageKey = outboxKey(location.pathname);
const outbox = JSON.parse(localStorage.getItem(storageKey) ?? "[]");
const waiters = new Map();
const listeners = [];
let sending = false;
let refusals = [];

export let state = null;
export const onChange = (listener) => listeners.push(listener);
export const unsaved = () => outbox.map((sent) => sent.edit);
export const button = (words, onclick, key) =>
  element("button", { onclick }, words, key && " ", key && element("kbd", {}, key));

export function clock(frame) {
  const seconds = frame / FPS;
  return `${Math.floor(seconds / 60)}:${(Math.floor((seconds % 60) * 10) / 10).toFixed(1).padStart(4, "0")}`;
}

export function accept(next) {
  if (state && next.number < state.number) return; // overtaken by a later answer
  if (state && next.scan_key !== state.scan_key) return location.reload();
  state = next;
  for (const listener of listeners) listener();
}

export const refresh = async () => accept(await api("GET", `${base}/state`));

function store() {
  if (outbox.length) localStorage.setItem(storageKey, JSON.stringify(outbox));
  else localStorage.removeItem(storageKey);
}

/** Resolves with the decision's number once it is saved, or with null if it was refused. */
export function decide(edit) {
  const sent = { request: crypto.randomUUID(), seen: state.number, edit };
  outbox.push(sent);
  store();
  accept(state);
  const saved = new Promise((resolve) => waiters.set(sent.request, resolve));
  send();
  return saved;
}

function choice(words, yes, no) {
  return new Promise((resolve) => {
    alarm(words, button(yes, () => resolve(true)), button(no, () => resolve(false)));
    $("alert").focus(); // not a button, which the next Space would press unread
  });
}

/** A refusal stays in the bar until it is closed, however many decisions are saved after it. */
function calm() {
  if (!refusals.length) return alarm();
  alarm(`Not saved: ${refusals.join(" ")}`, button("Close", () => ((refusals = []), alarm())));
}

/** Resolves with the note, or with null if the person cancels. */
export function ask(title, words, yes, { noteLabel, no = "Cancel" } = {}) {
  const dialog = $("question");
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("p").textContent = words;
  dialog.querySelector("button").textContent = yes;
  dialog.querySelector("button + button").textContent = no;
  dialog.querySelector("label").hidden = !noteLabel;
  dialog.querySelector("label span").textContent = `${noteLabel} This note stays private.`;
  dialog.querySelector("input").value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? dialog.querySelector("input").value : null);
  });
}

/** Whether to send the decision again. */
async function recover(error) {
  const waiting = `${outbox.length} decision${outbox.length > 1 ? "s are" : " is"} kept in this browser`;
  if (error.status === 409) {
    await refresh().catch(() => {});
    const words = `Not saved: ${error.message} The page now shows the latest.`;
    if (!(await choice(words, "Apply mine as well", "Drop mine"))) return calm();
    await api("POST", `${base}/claim`, { take_over: true }).catch(() => {});
    for (const one of outbox) one.seen = state.number;
    return true;
  }
  if (error.status === 401 || error.status === 403) {
    alarm(`Not saved: ${error.message} ${waiting}.`, button("Reload", () => location.reload()));
    return new Promise(() => {});
  }
  if (error.status && error.status < 500) {
    if (!refusals.includes(error.message)) refusals.push(error.message);
    return calm();
  }
  alarm(`Not saved: ${error.message} ${waiting}, and will be sent again.`);
  return new Promise((resolve) => setTimeout(resolve, RETRY_MS, true));
}

export async function send() {
  if (sending) return;
  sending = true;
  while (outbox.length) {
    const sent = outbox[0];
    let answer = null;
    $("saving").textContent = "Saving…";
    const follows = ["draw", "carry_on"].includes(sent.edit.kind);
    const slow = follows ? 0 : setTimeout(alarm, SLOW_MS, "Not saved yet: the server is slow to answer.");
    try {
      answer = await api("POST", `${base}/decisions`, sent).finally(() => clearTimeout(slow));
      calm();
      $("saving").textContent = "Saved";
    } catch (error) {
      $("saving").textContent = "Not saved";
      if (await recover(error)) continue;
    }
    outbox.shift();
    store();
    accept(answer?.state ?? state);
    waiters.get(sent.request)?.(answer && (answer.number ?? 0));
    waiters.delete(sent.request);
  }
  sending = false;
}

addEventListener("beforeunload", (event) => outbox.length && event.preventDefault());

/** Send keys, and clicks on [data-key] buttons, to `press`, which says whether it took them. */
export function onKey(press) {
  document.addEventListener("keydown", (event) => {
    const typing = event.target.closest("input, select, dialog");
    const pressing = event.target.closest("button, a") && [" ", "Enter"].includes(event.key);
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    // Windows reports AltGr, which many layouts need for [ and ], as Ctrl and Alt.
    const browsers = ((event.ctrlKey && !event.altKey) || event.metaKey) && key !== "z";
    if (typing || pressing || browsers) return;
    // A key that is held down must not decide about things that nobody has looked at.
    if (event.repeat && !key.startsWith("Arrow")) return;
    if (state && press(key, event)) event.preventDefault();
  });
  document.addEventListener("click", (event) => {
    const pressed = event.target.closest("main button");
    if (event.detail) pressed?.blur(); // or Space would press it again
    if (state && pressed?.dataset.key) press(pressed.dataset.key, event);
  });
}

// Time counts while the page is in view and somebody has used it lately, or the video plays.
const IDLE_MS = 30000;
const LONGEST_TICK_MS = 2000; // a longer one is a machine that slept
let usedAt = performance.now();
let activeS = 0;
for (const kind of ["keydown", "pointerdown", "pointermove"]) {
  addEventListener(kind, () => (usedAt = performance.now()));
}
let countedAt = performance.now();
setInterval(() => {
  const now = performance.now();
  if (!document.querySelector("video").paused) usedAt = now;
  if (!document.hidden && now - usedAt < IDLE_MS) activeS += Math.min(now - countedAt, LONGEST_TICK_MS) / 1000;
  countedAt = now;
}, 250);

export function takeActiveSeconds() {
  const taken = Math.min(activeS, 120);
  activeS -= taken;
  return taken;
}

export const putBackActiveSeconds = (taken) => (activeS += taken);
