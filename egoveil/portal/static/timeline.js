// Four lanes: masks, flags (likely misses and leaks), edits, and what has been watched.

import { api } from "./portal.js";
import { player, position, seek } from "./player.js";
import { $, base, facts, state } from "./recording.js";
import { watched } from "./work.js";

const LANE = 18;
const canvas = $("timeline");
const context = canvas.getContext("2d");
const style = getComputedStyle(canvas);
const colours = Object.fromEntries(
  ["raised", "accent", "warn", "bad", "info", "good", "muted", "text"].map((name) => [name, style.getPropertyValue(`--${name}`)]),
);
let density = [];

export const timeline = { misses: [], mark: null };

export async function loadDensity() {
  density = await api("GET", `${base}/video/${player.sha256}/density`).catch(() => []);
  paintTimeline();
}

function bar(lane, start, end, colour, share = 1) {
  const [perFrame, height] = [canvas.clientWidth / facts.frames, (LANE - 4) * share];
  const left = Math.floor(start * perFrame);
  context.fillStyle = colours[colour];
  context.fillRect(left, (lane + 1) * LANE - 2 - height, Math.max(Math.ceil(end * perFrame) - left, 1), height);
}

export function paintTimeline() {
  if (!canvas.clientWidth || !state.render) return;
  Object.assign(canvas, { width: canvas.clientWidth * devicePixelRatio, height: 4 * LANE * devicePixelRatio });
  context.scale(devicePixelRatio, devicePixelRatio);
  for (const lane of [0, 1, 2, 3]) bar(lane, 0, facts.frames, "raised");
  const [most, step] = [Math.max(...density), facts.frames / density.length];
  density.forEach((count, i) => count && bar(0, i * step, (i + 1) * step, "accent", 0.15 + (0.85 * count) / most));
  for (const miss of timeline.misses) bar(1, miss.start, miss.end, "warn");
  for (const span of state.render.blanked) bar(2, span.start_frame, span.end_frame, "muted");
  for (const one of state.additions.filter((one) => !one.removed)) {
    if (one.kind === "leak") bar(1, one.start, one.end, "bad");
    if (one.kind === "blank") bar(2, one.start, one.end, "muted");
    if (one.kind === "mute") bar(2, one.start, one.end, "warn", 0.3);
    if (one.kind === "draw") bar(2, one.start, one.end, "info", 0.65);
    for (const [frame] of one.keyframes ?? []) bar(2, frame, frame + 1, "text");
  }
  for (const [start, end] of watched()) bar(3, start, end, "good");
  const x = (frame) => ((frame + 0.5) * canvas.clientWidth) / facts.frames;
  context.fillStyle = "#ffffff40";
  if (timeline.mark !== null) context.fillRect(x(timeline.mark), 0, x(position()) - x(timeline.mark), 4 * LANE);
  context.fillStyle = colours.text;
  context.fillRect(x(position()) - 1, 0, 2, 4 * LANE);
}

function scrub(event) {
  if (event.type === "pointerdown") canvas.setPointerCapture(event.pointerId);
  if (event.buttons) seek(Math.floor((event.offsetX / canvas.clientWidth) * facts.frames));
}
canvas.addEventListener("pointerdown", scrub);
canvas.addEventListener("pointermove", scrub);
addEventListener("resize", paintTimeline);
