// The review of one recording: three steps, their keys, and approval.

import { api, element } from "./portal.js";
import * as cards from "./cards.js";
import * as edits from "./edits.js";
import { hint } from "./edits.js";
import { overlay, paint, toggleSource } from "./overlay.js";
import { pace } from "./pace.js";
import { FASTEST_HEARD, ZOOM_KEYS, load, pause, play, player, position, seek, video } from "./player.js";
import { $, FPS, ask, base, button, clock, decide, facts, onChange, onKey, refresh, send, state } from "./recording.js";
import { loadDensity, paintTimeline, timeline } from "./timeline.js";
import { forgetChanged, isSeen, keepTelling, seen, tell, untold, unwatched, watched } from "./work.js";

const SPEEDS = [1, 2, 4, 8];
const LISTED_MISSES = 60;
const speeds = { misses: 1, watch: facts.listen ? FASTEST_HEARD : 8 };
let step = "cards";
let miss = -1;
let missesCame = false;
let touring = false; // one span plays after another

const waiting = () => state.additions.filter((one) => one.votes.length && !one.removed).length +
  Object.keys(state.votes).length - state.removed_tracks.length;

const HINTS = {
  misses: () => "Space plays them, the likeliest first. Dotted rings are weak detections.",
  watch: () => waiting() ? "What a second person unmasks must be watched again. U plays what is unwatched." : "U plays whatever has not been watched, and slows down for likely misses.",
};

function go(next) {
  step = next;
  stop();
  edits.cancel();
  overlay.doubts = [];
  edits.choose(null);
  $("cards-view").hidden = step !== "cards";
  $("video-view").hidden = step === "cards";
  $("misses-panel").hidden = step !== "misses";
  setSpeed(speeds[step] ?? 1);
  hint(HINTS[step]?.());
  show();
}

function stop() {
  touring = false;
  pause();
}

function setSpeed(speed) {
  video.playbackRate = video.defaultPlaybackRate = speeds[step] = speed;
  for (const one of $("speeds").children) one.ariaPressed = String(Number(one.value) === speed);
}

function playMiss(index, tour) {
  const one = timeline.misses[index];
  if (!one) return stop();
  [miss, touring, overlay.doubts] = [index, tour, one.where];
  seek(one.start);
  play(one.end - 1);
  showMisses();
}

function playUnwatched() {
  const gap = unwatched(position());
  if (!gap) return stop(), tell(), hint("All of it has been watched. Approve with A.");
  touring = true;
  if (facts.listen) {
    video.muted = false;
    setSpeed(Math.min(speeds[step], FASTEST_HEARD));
  }
  if (position() !== gap[0] - 1) seek(gap[0]);
  if (gap[0] < facts.frames - 1) play(gap[1] - 1);
}

player.onStop = (asked) => {
  if (step === "misses" && asked) {
    seen.misses.add(timeline.misses[miss].start);
    if (miss + 1 === timeline.misses.length) hint("That was the last. Press 3 to watch it through.");
    if (touring) playMiss(miss + 1, true);
  } else if (touring || !unwatched(0)) playUnwatched();
  show();
};

player.onTooSlow = () => {
  if (speeds[step] === 1) return;
  hint(`This machine skips too much at ${speeds[step]}×, so it now plays slower.`);
  setSpeed(speeds[step] / 2);
};

function playOrPause() {
  if (!video.paused) return stop();
  if (step !== "misses") return play();
  const own = timeline.misses[miss];
  if (own && position() >= own.start && position() < own.end - 1) return (touring = true), play(own.end - 1);
  const next = timeline.misses.findIndex((one) => !isSeen(one));
  next < 0 ? play() : playMiss(next, true);
}

function showMisses() {
  const first = Math.max(miss - LISTED_MISSES / 2, 0);
  const rows = timeline.misses.slice(first, first + LISTED_MISSES).map((one, i) =>
    element("li", { ariaCurrent: String(first + i === miss), onclick: () => playMiss(first + i, false) },
      element("span", { className: "muted" }, clock(one.start)),
      element("span", { className: "grow" }, one.reason),
      isSeen(one) && element("span", { className: "badge good" }, "Seen")));
  $("misses").replaceChildren(...(rows.length ? rows : [element("li", { className: "muted" }, "Nothing stands out.")]));
  if (!video.paused) rows[miss - first]?.scrollIntoView({ block: "nearest" });
}

function showFrame() {
  if (step === "watch") pace(speeds.watch);
  const share = watched().reduce((sum, [start, end]) => sum + end - start, 0) / facts.frames;
  $("watch-tab").lastChild.textContent = `${Math.floor(100 * share)}%`;
  $("clock").replaceChildren(`${clock(player.frame)} `, element("span", { className: "muted" }, `frame ${player.frame}`));
  $("play").firstChild.textContent = video.paused ? "Play" : "Pause";
  paint();
  paintTimeline();
}

function notice() {
  const post = (path, body) => () => api("POST", `${base}/${path}`, body).then(refresh);
  if (state.holder && state.holder !== facts.me) {
    return [`${state.holder} has this recording open, so what you watch is not counted.`, button("Take it over", post("claim", { take_over: true }))];
  }
  if (untold) {
    const signedOut = [401, 403].includes(untold.status);
    return [`What you watch is not being saved. ${untold.message}`, ...(signedOut ? [button("Reload", () => location.reload())] : [])];
  }
  if (state.render_failure) return [`The video could not be rendered: ${state.render_failure} Your decisions are saved.`, button("Try again", post("render"))];
  if (video.error && state.rendered) return ["The video could not be loaded, or this browser does not play H.264.", button("Try again", () => load(player.sha256))];
  const leak = state.additions.find((one) => one.kind === "leak" && !one.removed);
  const toLeak = () => (go("watch"), seek(leak.start));
  if (leak) return [`${leak.by} found a leak at ${clock(leak.start)} in an audit${leak.note ? `: ${leak.note}` : "."}`, button("Show it", toLeak)];
  return [];
}

function show() {
  Object.assign($("stage"), { textContent: state.stage[0], className: `badge ${state.stage[1]}`, hidden: false });
  $("rendering").hidden = state.rendered || Boolean(state.render_failure);
  $("approve").className = state.obstacle || state.approval ? "" : "primary";
  for (const name of ["cards", "misses", "watch"]) $(`${name}-tab`).ariaCurrent = String(name === step);
  const left = (count) => (count ? `${count} left` : "done");
  $("cards-tab").lastChild.textContent = cards.asksMe() ? `${cards.asksMe()} to agree to` : left(cards.cardsLeft());
  $("misses-tab").lastChild.textContent = missesCame ? left(timeline.misses.filter((one) => !isSeen(one)).length) : "";
  $("outlines").ariaPressed = String(overlay.outlines);
  $("sound").ariaPressed = String(!video.muted);
  const words = notice();
  if ($("notice").firstChild?.textContent !== words[0]) $("notice").replaceChildren(...words);
  $("notice").hidden = !words.length;
  if (step === "cards") cards.showCards();
  if (state.render && state.render.video_sha256 !== player.sha256) {
    forgetChanged(state.render.segment_keys);
    load(state.render.video_sha256);
    loadDensity();
  }
  edits.showEdits();
  showMisses();
  showFrame();
}

async function hideSpan(kind) {
  if (timeline.mark === null) return hint("Mark one end of the span with I, then go to the other.");
  stop();
  const [start_frame, last] = [timeline.mark, position()].sort((a, b) => a - b);
  const [verb, goes] = kind === "blank" ? ["Blank", "The picture, sound, sensors and gaze go."] : ["Mute", "The sound goes."];
  const note = await ask(`${verb} ${clock(start_frame)} to ${clock(last + 1)}?`, `${goes} The video keeps its length.`, verb, { noteLabel: "Why?" });
  if (note === null) return;
  timeline.mark = null;
  hint();
  edits.add({ kind, start_frame, end_frame: last + 1, note });
}

async function withhold() {
  stop();
  const note = await ask("Withhold this recording?", "It stays in the dataset, and goes into no release.", "Withhold", { noteLabel: "Why?" });
  if (note !== null) edits.add({ kind: "withhold", note });
}

async function approve() {
  stop();
  await tell();
  if (state.approval) return hint(`Already approved by ${state.approval.reviewer}.`);
  if (state.obstacle) return hint(`It cannot be approved yet. ${state.obstacle}`);
  const video_sha256 = player.sha256;
  const unseen = timeline.misses.filter((one) => !isSeen(one)).length;
  const words = [
    "Your name is bound to this exact video. Any later change voids the approval.",
    state.additions.some(edits.isLoose) && "A box ends while the thing in it is still in sight.",
    unseen && `Likely misses not played: ${unseen}.`,
    waiting() && "Masks whose removal lacks a second person stay.",
    !facts.consented && "No consent is on record, so it cannot be released. Recording one will void the approval.",
  ];
  if ((await ask("Approve this video?", words.filter(Boolean).join("\n"), "Approve")) === null) return;
  if ((await decide({ kind: "approve", video_sha256 })) === null) return;
  hint();
  if ((await ask("Approved", "Somebody else can now audit it.", "Review the next", { no: "Stay here" })) !== null) location.assign("/review/next");
}

function voteOnCard(kind) {
  const card = cards.chosenCard();
  if (!card) return;
  if (kind === "remove" && !cards.isPictured()) return hint("Wait for the pictures.");
  const again = () => (go("cards"), cards.chooseCard(card));
  const asked = kind === "remove" ? cards.askedOf(card) : [];
  const tracks = asked.length ? asked : card.tracks;
  edits.vote(kind, { scan_key: state.scan_key, tracks }, state.votes[tracks[0]] ?? [], again);
  cards.moveChoice("ArrowRight");
}

function showCard() {
  const card = cards.chosenCard();
  if (!card) return;
  go("watch");
  overlay.chosenTracks = card.tracks;
  seek(card.shown[0][0]);
  hint("Its mask is outlined in white. P shows the source, and 1 goes back.");
}

const way = (event) => (event.shiftKey ? -1 : 1);
const stepBy = (frames) => (event) => (stop(), seek(position() + frames * (event.shiftKey ? FPS : 1)));
const speedBy = (steps) => () => setSpeed(SPEEDS[SPEEDS.indexOf(speeds[step]) + steps] ?? speeds[step]);
const arrows = Object.fromEntries(["Left", "Right", "Up", "Down"].map((to) => [`Arrow${to}`, () => cards.moveChoice(`Arrow${to}`)]));
const KEYS = {
  anywhere: {
    1: () => go("cards"),
    2: () => (cards.countSeen(), go("misses")),
    3: () => (cards.countSeen(), go("watch")),
    z: edits.undo,
    a: approve,
    w: withhold,
    q: () => location.assign("/review"),
    "?": () => (stop(), $("keys").showModal()),
  },
  cards: {
    ...arrows,
    x: () => voteOnCard("remove"),
    k: () => voteOnCard("keep"),
    Enter: showCard,
    " ": () => cards.turn(1) || go("watch"),
    Backspace: () => cards.turn(-1),
  },
  video: {
    " ": playOrPause,
    ArrowLeft: stepBy(-1),
    ArrowRight: stepBy(1),
    Home: () => (stop(), seek(0)),
    End: () => (stop(), seek(facts.frames - 1)),
    ArrowUp: speedBy(1),
    ArrowDown: speedBy(-1),
    u: () => (step !== "watch" && go("watch"), playUnwatched()),
    n: (event) => (step !== "misses" && go("misses"), playMiss(miss + way(event), false)),
    o: () => (overlay.outlines = !overlay.outlines),
    v: () => (video.muted = !video.muted),
    p: () => (stop(), toggleSource().catch(() => hint("The source of this frame cannot be shown."))),
    d: () => edits.startBox(false),
    c: () => edits.startBox(true),
    f: edits.followFurther,
    e: (event) => edits.nextEdit(way(event)),
    x: () => edits.voteOnEdit("remove"),
    k: () => edits.voteOnEdit("keep"),
    "[": () => edits.trim("["),
    "]": () => edits.trim("]"),
    i: () => ((timeline.mark = position()), hint("Go to the span's other end, then press B to blank or M to mute.")),
    b: () => hideSpan("blank"),
    m: () => hideSpan("mute"),
  },
  // These also work while a box is being drawn.
  box: {
    ...ZOOM_KEYS,
    l: () => ($("label").selectedIndex = ($("label").selectedIndex + 1) % $("label").length),
    Escape: () => ((timeline.mark = null), edits.escape()),
  },
};

function press(key, event) {
  if (edits.isDrawing() && !KEYS.box[key]) return edits.boxKey(key, event);
  const action = KEYS.anywhere[key] ?? (step === "cards" ? KEYS.cards[key] : (KEYS.video[key] ?? KEYS.box[key]));
  action?.(event);
  if (action) show();
  return Boolean(action);
}

const claimed = api("POST", `${base}/claim`, {}).catch(() => {});
const [listed] = await Promise.all([api("GET", `${base}/cards`), claimed.then(refresh)]);
cards.setCards(listed.cards);
video.muted = !facts.listen;
player.onFrame = showFrame;
for (const kind of ["play", "pause"]) video.addEventListener(kind, show);
video.addEventListener("error", () => refresh().catch(show)); // a newer render may have replaced it
$("speeds").addEventListener("click", (event) => event.target.value && setSpeed(Number(event.target.value)));
$("label").addEventListener("change", (event) => event.target.blur());
onChange(show);
onKey(press);
go(cards.asksMe() || cards.cardsLeft() ? "cards" : "watch");
keepTelling();
send();
setInterval(() => !state.rendered && !state.render_failure && refresh().catch(() => {}), 500);
try {
  timeline.misses = await api("GET", `${base}/misses`);
  missesCame = true;
} catch (error) {
  hint(`The likely misses could not be loaded. ${error.message} Reload the page.`);
}
show();
