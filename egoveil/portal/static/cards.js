// The grid of cards.

import { element } from "./portal.js";
import { $, FPS, base, clock, facts, state, unsaved } from "./recording.js";
import { seen } from "./work.js";

const COLUMNS = 5;
const GRID = 20;
const CARD = { width: 320, height: 160 };
let cards = [];
let chosen = 0;
let shown = { first: -1, views: [], pictured: false };
const sheets = new Map();

export const chosenCard = () => cards[chosen];
export const isPictured = () => shown.pictured;
export const cardsLeft = () => Math.max(cards.length - Math.max(state.cards_seen, seen.cards), 0);
export const asksMe = () => cards.filter(isAsked).length;

const removedIn = new WeakMap();
function isRemoved(track) {
  if (!removedIn.has(state)) removedIn.set(state, new Set(state.removed_tracks));
  return removedIn.get(state).has(track);
}

// An import can vote on one piece of a card alone.
const waitingOf = (card) => card.tracks.filter((track) => state.votes[track] && !isRemoved(track));
export const askedOf = (card) => waitingOf(card).filter((track) => !state.votes[track].includes(facts.me));
const isAsked = (card) => askedOf(card).length > 0;

export function setCards(listed) {
  const all = listed.map((card, rank) => ({ ...card, rank }));
  // Removals that wait for this person come first. Otherwise work goes on where it stopped.
  const asked = new Set(all.filter(isAsked));
  cards = [...asked, ...all.filter((card) => !asked.has(card))];
  if (!asked.size && state.cards_seen < cards.length) chosen = state.cards_seen - (state.cards_seen % GRID);
}

/** A grid's crops as one picture. It is fetched ahead, and kept only in this page's memory. */
function sheet(first) {
  if (!sheets.has(first) && first < cards.length) {
    const names = cards.slice(first, first + GRID).map((card) => `&card=${card.tracks[0]}`);
    const image = element("img", { src: `${base}/crops?scan_key=${state.scan_key}${names.join("")}` });
    sheets.set(first, image.decode().then(() => image));
    for (const key of sheets.keys()) if (Math.abs(key - first) > 2 * GRID) sheets.delete(key);
  }
  return sheets.get(first);
}

function build(first) {
  const views = cards.slice(first, first + GRID).map((card, i) => {
    const what = `${card.label[0].toUpperCase()}${card.label.slice(1)} ${Math.round(card.score * 100)}%`;
    const when = `${clock(card.start)} · ${((card.end - card.start) / FPS).toFixed(1)} s`;
    const onclick = () => choose(first + i);
    return element("div", { role: "option", onclick }, element("canvas", CARD), element("span"),
      element("footer", {}, what, element("span", { className: "muted" }, when)));
  });
  const grid = (shown = { first, views, pictured: false });
  const none = element("p", { className: "empty" }, "The model masked nothing here. Go on to watch it.");
  $("cards").replaceChildren(...(views.length ? views : [none]));
  $("cards").ariaBusy = String(views.length > 0);
  sheet(first)?.then((image) => {
    views.forEach((view, i) => view.firstChild.getContext("2d").drawImage(image, 0, -i * CARD.height));
    grid.pictured = true;
    $("cards").ariaBusy = String(!shown.pictured);
    sheet(first + GRID)?.catch(() => sheets.delete(first + GRID));
  }, () => {
    sheets.delete(first);
    $("hint").textContent = "The crops could not be loaded. Reload the page.";
  });
}

function standing(card) {
  const removed = card.tracks.filter(isRemoved);
  if (unsaved().some((edit) => edit.tracks?.some((track) => card.tracks.includes(track)))) return ["info", "Not saved yet"];
  if (isAsked(card)) return ["warn", `${state.votes[askedOf(card)[0]][0]}: not a ${card.label}`];
  if (waitingOf(card).length) return ["warn", "Needs a second person"];
  if (removed.length) return ["bad", removed.length < card.tracks.length ? "Partly removed" : "Mask removed"];
  return ["", ""];
}

export function showCards() {
  const first = chosen - (chosen % GRID);
  if (shown.first !== first) build(first);
  shown.views.forEach((view, i) => {
    const [tone, words] = standing(cards[first + i]);
    Object.assign(view, { className: `card ${tone}`, ariaSelected: String(first + i === chosen) });
    Object.assign(view.children[1], { className: `badge ${tone}`, textContent: words, hidden: !words });
  });
  $("grid-position").textContent = cards.length ? `${first + 1} to ${first + shown.views.length} of ${cards.length}` : "";
}

export function choose(index) {
  chosen = Math.max(0, Math.min(index, cards.length - 1));
  showCards();
}

export const chooseCard = (card) => choose(cards.indexOf(card));

export function moveChoice(key) {
  const next = chosen + { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -COLUMNS, ArrowDown: COLUMNS }[key];
  if (next >= shown.first && next < shown.first + shown.views.length) choose(next);
}

export function countSeen() {
  if (!shown.pictured) return;
  const ranks = new Set(cards.slice(0, shown.first + GRID).map((card) => card.rank));
  while (ranks.has(seen.cards)) seen.cards += 1;
}

/** Whether there was another grid that way. */
export function turn(direction) {
  const first = shown.first + direction * GRID;
  if (direction > 0) countSeen();
  if (first < 0 || first >= cards.length) return false;
  choose(first);
  return true;
}
