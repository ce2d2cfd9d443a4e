// What is drawn over the video: outlines, the box being drawn, and the source on request.

import { api, element } from "./portal.js";
import { canvas, locate, player, video } from "./player.js";
import { $, base, facts, state } from "./recording.js";

const COLOURS = { model: "#4fd1b5", person: "#79b4ff", chosen: "#ffffff", doubt: "#f2b84b" };
const DOUBT_FRAMES = 3; // that a weak detection is pointed at, on each side of its own
const context = canvas.getContext("2d");
const segments = new Map();
let source = null;

export const overlay = { outlines: false, chosenTracks: [], draft: null, doubts: [] };

/** A segment's boxes by frame, or undefined while they are fetched. */
function segment(number) {
  const key = `${player.sha256} ${state.render.revision} ${state.rendered || state.number} ${number}`;
  if (!segments.has(key) && number * facts.segmentFrames < facts.frames) {
    segments.set(key, undefined);
    api("GET", `${base}/video/${player.sha256}/outlines/${number}`).then((answer) => {
      const rows = [...answer.rendered, ...answer.coming.map((row) => [...row, true])];
      segments.set(key, Map.groupBy(rows, (row) => row[0]));
      if (segments.size > 12) segments.delete(segments.keys().next().value);
      paint();
    }, () => setTimeout(() => segments.delete(key), 1000));
  }
  return segments.get(key);
}

/** Rows of frame, x0, y0, x1, y1, track, and true if the box is not rendered yet. */
export function boxesAt(frame) {
  const number = Math.floor(frame / facts.segmentFrames);
  if (!video.paused) segment(number + 1);
  return segment(number)?.get(frame) ?? [];
}

function outline([x0, y0, x1, y1], colour, dashed) {
  const width = (dashed ? 3 : 2) * locate().scale;
  context.setLineDash(dashed ? [3 * width, 2 * width] : []);
  for (const [strokeStyle, lineWidth] of [["#0008", 2 * width], [colour, width]]) {
    Object.assign(context, { strokeStyle, lineWidth }).strokeRect(x0, y0, x1 - x0, y1 - y0);
  }
}

function ring([, x0, y0, x1, y1]) {
  const { scale } = locate();
  context.setLineDash([2 * scale, 5 * scale]);
  context.beginPath();
  context.ellipse((x0 + x1) / 2, (y0 + y1) / 2, 0.75 * (x1 - x0) + 12 * scale, 0.75 * (y1 - y0) + 12 * scale, 0, 0, 2 * Math.PI);
  Object.assign(context, { strokeStyle: COLOURS.doubt, lineWidth: 3 * scale }).stroke();
}

export function paint() {
  if (!player.sha256 || player.held || !video.offsetParent) return;
  if (source?.frame !== player.frame) source = null;
  const wanted = overlay.outlines || overlay.chosenTracks.length || source || !state.rendered;
  const boxes = wanted ? boxesAt(player.frame) : [];
  context.clearRect(0, 0, facts.width, facts.height);
  // The picture goes on the same canvas, so that outlines can never be a frame ahead or behind.
  if (source?.image || boxes.length) context.drawImage(source?.image ?? video, 0, 0, facts.width, facts.height);
  $("unmasked").hidden = !source?.image;
  for (const [, x0, y0, x1, y1, track, coming] of boxes) {
    const chosen = overlay.chosenTracks.includes(track);
    const kind = chosen ? "chosen" : track >= facts.firstDrawnTrack ? "person" : "model";
    if (overlay.outlines || source || chosen || coming) outline([x0, y0, x1, y1], COLOURS[kind], coming);
  }
  overlay.doubts.filter(([frame]) => -DOUBT_FRAMES <= player.frame - frame && player.frame - frame < DOUBT_FRAMES).forEach(ring);
  if (overlay.draft) outline(overlay.draft, COLOURS.doubt, true);
}

export async function toggleSource() {
  const asked = (source = source ? null : { frame: player.frame });
  if (asked) {
    const image = element("img", { src: `${base}/frames/${asked.frame}/source` });
    await image.decode();
    asked.image = image;
  }
  paint();
}
