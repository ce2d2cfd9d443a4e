// Drawing boxes, hiding spans, the list of these edits, and undo.

import { api, element } from "./portal.js";
import { boxesAt, overlay, paint } from "./overlay.js";
import { canvas, locate, pause, player, position, seek } from "./player.js";
import { $, base, button, clock, decide, facts, state } from "./recording.js";

const SMALLEST_PX = 4;
const NAMES = { blank: "Blanked", mute: "Muted", withhold: "Withheld", leak: "Leak found by audit" };
const undos = [];
let chosen = null; // an edit's number
let drawing = null; // { corrects, anchor }
let following = null;

export const hint = (words = "") => ($("hint").textContent = words);
export const isDrawing = () => drawing !== null;
const listed = () => state.additions.toSorted((a, b) => a.start - b.start || a.number - b.number);
const chosenEdit = () => state.additions.find((one) => one.number === chosen);
const additionVote = (kind, number) => ({ kind, additions: [number] });

export async function undo() {
  const last = undos.pop();
  if (!last) return hint("Nothing to undo.");
  following = null;
  last.show?.();
  if ((await last.saved) === null) return;
  for (const edit of last.edits()) await decide(edit);
  const waits = state.additions.some((one) => one.number === last.number && !one.removed);
  hint(waits ? "It stays hidden until a second person agrees." : "Undone.");
}

/** Vote on a card's tracks or on an edit. `votes` are the names that want it removed now. */
export function vote(kind, target, votes, show) {
  const inverse = kind === "remove" ? "retract" : votes.includes(facts.me) && "remove";
  const saved = decide({ kind, ...target });
  if (inverse) undos.push({ saved, show, edits: () => [{ kind: inverse, ...target }] });
}

/** Save something that hides more, perhaps in place of an earlier box. */
export async function add(edit, replaces) {
  const done = { saved: decide(edit) };
  const restore = replaces ? [additionVote("keep", replaces)] : [];
  done.edits = () => [...restore, additionVote("remove", done.number)];
  undos.push(done);
  done.number = await done.saved;
  if (done.number === null) return hint();
  choose(done.number);
  if (edit.kind !== "draw") return hint();
  following = done;
  while (following === done && chosen === done.number && chosenEdit()?.loose_ends.length) {
    hint(`Followed from ${clock(chosenEdit().start)} to ${clock(chosenEdit().end)}, and going on. Esc stops.`);
    done.saved = decide({ kind: "carry_on", number: done.number });
    const number = await done.saved;
    if (number === null) break;
    if (chosen === done.number) choose(number);
    done.number = number;
  }
  const box = state.additions.find((one) => one.number === done.number);
  if (box && !drawing) hint(`Hidden from ${clock(box.start)} to ${clock(box.end)}. To correct or lengthen it, press C on any frame.`);
}

export function choose(number) {
  chosen = number;
  overlay.chosenTracks = number ? [facts.firstDrawnTrack + number] : [];
  showEdits();
  paint();
}

function visit(one) {
  pause();
  seek(one.keyframes?.[0]?.[0] ?? one.start);
  choose(one.number);
}

export function nextEdit(direction) {
  const all = listed();
  if (all.length) visit(all.at((all.findIndex((one) => one.number === chosen) + direction) % all.length));
}

export function voteOnEdit(kind) {
  const one = chosenEdit();
  if (one) vote(kind, { additions: [one.number] }, one.votes);
  else hint("Choose an edit first, with E.");
}

export function trim(side) {
  const one = chosenEdit();
  if (one?.kind !== "draw") return hint("Choose a box first, with E.");
  const [start_frame, end_frame] = side === "[" ? [position(), one.end] : [one.start, position() + 1];
  add({ kind: "trim", number: one.number, start_frame, end_frame }, one.number);
}

function row(one) {
  const name = one.kind === "draw" ? `${one.corrected ? "Earlier box" : "Box"}: ${one.label}` : NAMES[one.kind];
  const when = { withhold: "", leak: clock(one.start) }[one.kind] ?? `${clock(one.start)}–${clock(one.end)}`;
  const asked = one.votes.length && !one.votes.includes(facts.me);
  const words = one.removed ? "Removed" : asked ? `${one.votes[0]} wants it removed` : one.votes.length && "Removal needs a second person";
  const act = (words, key, action) => button(words, (event) => (event.stopPropagation(), action()), key);
  const actions = one.number === chosen && element("span", { className: "row whole" },
    one.kind === "draw" && !one.removed && !one.corrected && act("Correct", "C", () => startBox(true)),
    !one.removed && (asked || !one.votes.length) && act(asked ? "Agree" : "Remove", "X", () => voteOnEdit("remove")),
    one.votes.length > 0 && act("Keep", "K", () => voteOnEdit("keep")));
  return element("li", { ariaCurrent: String(one.number === chosen), onclick: () => visit(one) },
    element("span", { className: one.kind === "leak" ? "grow problem" : "grow" }, name),
    element("span", { className: "muted" }, when),
    element("span", { className: "muted whole" }, one.note ? `${one.by}: ${one.note}` : one.by),
    Boolean(words) && element("span", { className: `badge ${one.removed ? "" : "warn"}` }, words),
    actions);
}

export function showEdits() {
  const rows = listed().map(row);
  const none = element("li", { className: "muted" }, "None yet. Drag a box over anything that still shows.");
  $("edits").replaceChildren(...(rows.length ? rows : [none]));
}

/** A box to move with the arrows, or to replace by dragging. */
export function startBox(correcting) {
  if (correcting && chosenEdit()?.kind !== "draw") return hint("Choose a box first, with E.");
  pause();
  const side = Math.round(Math.min(facts.width, facts.height) / 12);
  const [x, y] = [facts.width / 2, facts.height / 2];
  const own = correcting && boxesAt(player.frame).find((box) => box[5] === facts.firstDrawnTrack + chosen);
  // Without its margins, which the server adds again.
  const inset = (i, other) => Math.round(own[i] + 0.07 * (own[other] - own[i]));
  overlay.draft = own ? [inset(1, 3), inset(2, 4), inset(3, 1), inset(4, 2)] : [x - side, y - side, x + side, y + side];
  drawing = { corrects: correcting ? chosen : null };
  following = null;
  // The server decodes the frames round this one while the box is being drawn.
  api("POST", `${base}/frames/${position()}/ready`).catch(() => {});
  hint("Drag, or use the arrows: Shift sizes, Alt is fine. Enter saves, Esc cancels.");
  paint();
}

export function cancel() {
  if (!drawing && !following) choose(null);
  drawing = following = overlay.draft = null;
  hint();
  paint();
}

async function saveBox() {
  const [draft, { corrects }] = [overlay.draft, drawing];
  drawing = null;
  hint("Following the box…");
  const clear = () => overlay.draft === draft && ((overlay.draft = null), paint());
  const saved = add({ kind: "draw", label: $("label").value, box: [position(), ...draft], corrects }, corrects);
  undos.at(-1).saved.then(clear);
  await saved;
}

export function boxKey(key, event) {
  const move = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [1, -1], ArrowDown: [1, 1] }[key];
  if (key === "Enter") saveBox();
  if (!move) return key === "Enter";
  const [axis, sign] = move;
  const size = [facts.width, facts.height][axis];
  const step = sign * Math.ceil(facts.width / (event.altKey ? 960 : 64));
  const [low, high] = [overlay.draft[axis], overlay.draft[axis + 2]];
  const shift = event.shiftKey ? 0 : Math.max(-low, Math.min(step, size - high));
  overlay.draft[axis] = low + shift;
  overlay.draft[axis + 2] = event.shiftKey ? Math.max(low + SMALLEST_PX, Math.min(high + step, size)) : high + shift;
  paint();
  return true;
}

canvas.addEventListener("pointerdown", (event) => {
  if (event.button) return;
  canvas.setPointerCapture(event.pointerId);
  if (!drawing) startBox(false);
  const { x, y } = (drawing.anchor = locate(event));
  overlay.draft = [x, y, x, y];
  paint();
});
canvas.addEventListener("pointermove", (event) => {
  if (!drawing?.anchor) return;
  const [a, b] = [drawing.anchor, locate(event)];
  overlay.draft = [Math.min(a.x, b.x), Math.min(a.y, b.y), Math.max(a.x, b.x), Math.max(a.y, b.y)];
  paint();
});
canvas.addEventListener("pointerup", () => {
  if (!drawing?.anchor) return;
  const [x0, y0, x1, y1] = overlay.draft;
  if (Math.min(x1 - x0, y1 - y0) >= SMALLEST_PX) saveBox();
  else cancel();
});
