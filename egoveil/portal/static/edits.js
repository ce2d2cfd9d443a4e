// Drawing boxes, hiding spans, the list of these edits, and undo.

import { api, element } from "./portal.js";
import { boxesAt, overlay, paint } from "./overlay.js";
import { canvas, locate, pause, player, position, seek, zoomAbout } from "./player.js";
import { $, base, button, clock, decide, facts, state, unsaved } from "./recording.js";

const SMALLEST_PX = 4;
const NAMES = { blank: "Blanked", mute: "Muted", withhold: "Withheld", leak: "Leak found by audit" };
const undos = [];
let chosen = null; // an edit's number
let drawing = null; // { corrects, anchor }
let following = []; // boxes that are still in sight at an end, each as { number }
let busyFollowing = false;

export const hint = (words = "") => ($("hint").textContent = words);
export const isDrawing = () => drawing !== null;
const listed = () => state.additions.toSorted((a, b) => a.start - b.start || a.number - b.number);
const numbered = (number) => state.additions.find((one) => one.number === number);
const chosenEdit = () => numbered(chosen);
const additionVote = (kind, number) => ({ kind, additions: [number] });
const span = (one) => `${clock(one.start)} to ${clock(one.end)}`;
const stopFollowing = (number) => (following = following.filter((box) => box.number !== number));
export const isLoose = (one) => Boolean(one?.loose_ends?.length) && !one.votes.length;

export async function undo() {
  const last = undos.pop();
  if (!last) return hint("Nothing to undo.");
  last.show?.();
  if (!last.edits) return hint("Keeping cannot be undone for somebody else. X asks for the removal anew.");
  if ((await last.saved) === null) return;
  stopFollowing(last.number);
  for (const edit of last.edits()) if ((await decide(edit)) === null) return;
  hint(numbered(last.number)?.removed === false ? "It stays hidden until a second person agrees." : "Undone.");
}

/** Vote on a card's tracks or on an edit. `votes` are the names that want it removed now. */
export function vote(kind, target, votes, show) {
  const inverse = kind === "remove" ? "retract" : votes.includes(facts.me) && "remove";
  const saved = decide({ kind, ...target });
  if (inverse) undos.push({ saved, show, edits: () => [{ kind: inverse, ...target }] });
  else if (votes.length) undos.push({ show });
}

/** Save something that hides more, perhaps in place of an earlier box. */
export async function add(edit) {
  let restore = [];
  const done = { edits: () => [...restore, additionVote("remove", done.number)] };
  undos.push(done);
  done.saved = decide(edit).then((number) => {
    if (numbered(number)?.replaces) restore = [additionVote("keep", numbered(number).replaces)];
    return (done.number = number);
  });
  if ((await done.saved) === null) return hint();
  choose(done.number);
  if (edit.kind === "draw") follow(done);
  else hint();
}

/** One stretch at a time, and only while nothing else waits, so that the person's work goes first. */
async function follow(added) {
  following.push(added);
  if (busyFollowing) return;
  busyFollowing = true;
  while (following.length) {
    const box = following.at(-1);
    const [one, say] = [numbered(box.number), (words) => box.number === chosen && !drawing && hint(words)];
    if (!isLoose(one)) {
      stopFollowing(box.number);
      if (one) say(`Hidden from ${span(one)}. Check both ends: C corrects or lengthens it.`);
    } else if (drawing || unsaved().length) {
      await new Promise((resolve) => setTimeout(resolve, 100));
    } else {
      say(`Followed from ${span(one)}, and going on. Esc stops.`);
      const number = await decide({ kind: "carry_on", number: box.number });
      if (number === null) stopFollowing(box.number);
      const wasChosen = chosen === box.number;
      box.number = number ?? box.number;
      if (wasChosen) choose(box.number);
    }
  }
  busyFollowing = false;
  showEdits();
}

export function followFurther() {
  if (!isLoose(chosenEdit())) return hint("Choose a box that ends while still in sight, with E. C lengthens any box.");
  if (!following.some((box) => box.number === chosen)) follow({ number: chosen });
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
  if (!one) return hint("Choose an edit first, with E.");
  stopFollowing(one.number);
  vote(kind, { additions: [one.number] }, one.votes);
}

export function trim(side) {
  const one = chosenEdit();
  if (one?.kind !== "draw") return hint("Choose a box first, with E.");
  stopFollowing(one.number);
  const end = side === "[" ? { start_frame: position() } : { end_frame: position() + 1 };
  add({ kind: "trim", number: one.number, ...end });
}

function row(one) {
  const name = one.kind === "draw" ? `${one.corrected ? "Earlier box" : "Box"}: ${one.label}` : NAMES[one.kind];
  const when = { withhold: "", leak: clock(one.start) }[one.kind] ?? `${clock(one.start)}–${clock(one.end)}`;
  const asked = one.votes.length && !one.votes.includes(facts.me);
  const stopped = isLoose(one) && !busyFollowing;
  const words = one.removed ? "Removed" : asked ? `${one.votes[0]} wants it removed`
    : one.votes.length ? "Removal needs a second person" : stopped && "Ends while still in sight";
  const act = (words, key, action) => button(words, (event) => (event.stopPropagation(), action()), key);
  const actions = one.number === chosen && element("span", { className: "row whole" },
    one.kind === "draw" && !one.removed && !one.corrected && act("Correct", "C", () => startBox(true)),
    stopped && act("Follow", "F", followFurther),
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
  const wearers = (state.render?.blanked ?? []).filter((one) => one.reason !== "reviewer");
  const rows = [...listed().map(row), ...wearers.map(({ start_frame, end_frame, reason }) =>
    element("li", { onclick: () => seek(start_frame) },
      element("span", { className: "grow" }, NAMES.blank),
      element("span", { className: "muted" }, `${clock(start_frame)}–${clock(end_frame)}`),
      element("span", { className: "muted whole" }, `At the ${reason}`)))];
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
  if (correcting) stopFollowing(chosen);
  // The server decodes the frames round this one while the box is being drawn.
  api("POST", `${base}/frames/${position()}/ready`).catch(() => {});
  hint("Drag, or use the arrows: Shift sizes, Alt is fine. Enter saves, Esc cancels.");
  paint();
}

export function cancel() {
  drawing = overlay.draft = null;
  hint();
  paint();
}

/** Each press ends one thing: the box being drawn, the following, or the choice. */
export function escape() {
  if (!drawing && !following.length) choose(null);
  if (!drawing) following = [];
  cancel();
}

async function saveBox() {
  const [draft, { corrects }] = [overlay.draft, drawing];
  drawing = null;
  hint("Following the box…");
  const clear = () => overlay.draft === draft && ((overlay.draft = null), paint());
  const saved = add({ kind: "draw", label: $("label").value, box: [position(), ...draft], corrects });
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
  zoomAbout((overlay.draft[0] + overlay.draft[2]) / 2, (overlay.draft[1] + overlay.draft[3]) / 2);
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
