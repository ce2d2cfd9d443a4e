// The open recording: its state on the server, and the decisions on their way there.
// A decision stays in the outbox, and in the browser's storage, until the server has it.

import { alarm, api, element } from "./portal.js";

export const $ = (id) => document.getElementById(id);
export const facts = JSON.parse($("recording").dataset.facts);
export const base = `/api/recordings/${facts.uid}`;
export const FPS = 30;

const RETRY_MS = 2000;
const SLOW_MS = 4000;
const storageKey = `outbox ${facts.me} ${location.pathname}`;
const outbox = JSON.parse(localStorage.getItem(storageKey) ?? "[]");
const waiters = new Map();
const listeners = [];
let sending = false;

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

/** Whether to send the decision again. */
async function recover(error) {
  const waiting = `${outbox.length} decision${outbox.length > 1 ? "s are" : " is"} kept in this browser`;
  if (error.status === 409) {
    await refresh().catch(() => {});
    const words = `Not saved: ${error.message} The page now shows the latest.`;
    if (!(await choice(words, "Apply mine as well", "Drop mine"))) return alarm();
    await api("POST", `${base}/claim`, { take_over: true }).catch(() => {});
    for (const one of outbox) one.seen = state.number;
    return true;
  }
  if (error.status === 401 || error.status === 403) {
    alarm(`Not saved: ${error.message} ${waiting}.`, button("Reload", () => location.reload()));
    return new Promise(() => {});
  }
  if (error.status && error.status < 500) {
    return alarm(`Not saved: ${error.message}`, button("Close", () => alarm()));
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
      alarm();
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
    if (typing || pressing || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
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
let usedAt = performance.now();
let activeS = 0;
for (const kind of ["keydown", "pointerdown", "pointermove"]) {
  addEventListener(kind, () => (usedAt = performance.now()));
}
setInterval(() => {
  if (!document.querySelector("video").paused) usedAt = performance.now();
  if (!document.hidden && performance.now() - usedAt < IDLE_MS) activeS += 0.25;
}, 250);

export function takeActiveSeconds() {
  const taken = Math.min(activeS, 120);
  activeS = 0;
  return taken;
}
