// What this person has watched and seen, told to the server every few seconds.

import { api, csrf } from "./portal.js";
import { player } from "./player.js";
import { accept, base, facts, putBackActiveSeconds, refresh, state, takeActiveSeconds } from "./recording.js";

const EVERY_MS = 5000;
let played = []; // of the loaded video, and not yet confirmed by the server
let telling = Promise.resolve();
export const seen = { cards: 0, misses: new Set() };
export const isSeen = (miss) => seen.misses.has(miss.start) || state.misses_seen.includes(miss.start);
export let untold = null; // why the last report failed

function merged(spans) {
  const joined = [];
  for (const [start, end] of spans.toSorted((a, b) => a[0] - b[0])) {
    if (joined.length && start <= joined.at(-1)[1]) joined.at(-1)[1] = Math.max(joined.at(-1)[1], end);
    else joined.push([start, end]);
  }
  return joined;
}

export const watched = () => merged([...state.watched, ...played]);
player.onPlayed = (start, end) => (played = merged([...played, [start, end]]));

let segmentKeys = [];

/** A new render has come. What was played still counts in the segments that are the same. */
export function forgetChanged(keys) {
  const size = facts.segmentFrames;
  const within = (n) => played.map(([start, end]) => [Math.max(start, n * size), Math.min(end, (n + 1) * size)]);
  played = merged(keys.flatMap((key, n) => (key === segmentKeys[n] ? within(n) : [])).filter(([a, b]) => a < b));
  segmentKeys = keys;
}

/** The first stretch that has not been watched, from a frame on or else from the start. */
export function unwatched(from) {
  const edges = [0, ...watched().flat(), facts.frames];
  const gaps = [];
  for (let i = 0; i < edges.length; i += 2) if (edges[i] < edges[i + 1]) gaps.push(edges.slice(i, i + 2));
  return gaps.find((gap) => gap[1] > from + 1) ?? gaps[0];
}

function report() {
  return {
    active_s: takeActiveSeconds(),
    video_sha256: player.sha256,
    played: played.slice(0, 2000),
    scan_key: state.scan_key,
    cards_seen: seen.cards,
    misses_seen: [...seen.misses].filter((start) => !state.misses_seen.includes(start)),
  };
}

async function tellNow() {
  const sent = report();
  if (!sent.active_s && !sent.played.length) return;
  try {
    const answer = await api("POST", `${base}/work`, sent);
    const isKnown = ([start, end]) => answer.watched.some(([a, b]) => a <= start && end <= b);
    played = played.filter((span) => !isKnown(span));
    untold = null;
    accept(answer);
  } catch (error) {
    // It is sent again with the next report. A server that has just started finds it too quick.
    putBackActiveSeconds(sent.active_s);
    untold = error.status === 400 ? null : error;
    if (error.status === 409) await refresh(); // somebody has taken it over
    else accept(state);
  }
}

export const tell = () => (telling = telling.then(tellNow).catch(() => {}));

export function keepTelling() {
  setInterval(tell, EVERY_MS);
  addEventListener("pagehide", () => {
    const headers = { "Content-Type": "application/json", "X-CSRF-Token": csrf };
    const body = JSON.stringify({ ...report(), leaving: true });
    fetch(`${base}/work`, { method: "POST", keepalive: true, headers, body });
  });
}
