// The masked video, by frame. The frame number is always that of the picture on screen.

import { $, FPS, base, facts } from "./recording.js";

// A slow machine drops frames at 8x. A longer gap than this has not been watched.
const LONGEST_GAP = FPS / 2;
export const FASTEST_HEARD = 2;
const LARGEST_ZOOM = 8;

export const video = $("screen").querySelector("video");
export const canvas = $("screen").querySelector("canvas");
Object.assign(canvas, { width: facts.width, height: facts.height });

export const player = {
  sha256: "",
  frame: 0, // on screen
  wanted: null, // while seeking
  stopAt: null,
  held: false, // the canvas keeps the last picture while another render loads
  onFrame: () => {},
  onPlayed: () => {}, // with the first frame and one past the last
  onStop: () => {},
  onTooSlow: () => {}, // it keeps leaving gaps
};
let previous = null;
let zoom = 1;
let recentGaps = 0;

function presented(_, { mediaTime }) {
  const frame = Math.min(Math.round(mediaTime * FPS), facts.frames - 1);
  video.requestVideoFrameCallback(presented);
  if (frame === player.wanted || !(video.seeking || video.paused)) {
    previous = player.wanted ?? previous;
    player.wanted = null;
  }
  if (player.held && player.wanted !== null) return;
  Object.assign(player, { frame, held: false });
  if (player.wanted === null) reached(frame);
  player.onFrame();
  if (player.wanted === null && player.stopAt !== null && frame >= player.stopAt) stopped();
}
video.requestVideoFrameCallback(presented);

function reached(frame) {
  const follows = previous !== null && frame > previous && frame - previous <= LONGEST_GAP;
  const heard = !facts.listen || (!video.muted && video.playbackRate <= FASTEST_HEARD);
  if (!document.hidden && video.offsetParent && heard && zoom === 1) player.onPlayed(follows ? previous : frame, frame + 1);
  if (!video.paused && previous !== null) recentGaps = follows ? 0.98 * recentGaps : recentGaps + (frame > previous);
  previous = frame;
  if (recentGaps < 2.5) return;
  recentGaps = 0;
  player.onTooSlow();
}

function stopped() {
  const asked = player.stopAt !== null;
  pause();
  player.onStop(asked);
}

video.addEventListener("ended", () => {
  reached(facts.frames - 1);
  stopped();
});
document.addEventListener("visibilitychange", () => document.hidden && pause());

export const position = () => player.wanted ?? player.frame;

export function seek(frame) {
  frame = Math.max(0, Math.min(frame, facts.frames - 1));
  // The picture that is already on screen is not presented again.
  if (player.wanted === null && frame === player.frame && video.paused && video.readyState > 1) {
    video.currentTime = (frame + 0.5) / FPS;
    return reached(frame);
  }
  player.wanted = frame;
  video.currentTime = (frame + 0.5) / FPS;
}

export function play(stopAt = null) {
  if (position() === facts.frames - 1 && stopAt === null) seek(0);
  zoomBy(0);
  player.stopAt = stopAt;
  if (player.wanted === null) reached(player.frame);
  video.play().catch(() => {}); // a pause may overtake it
}

export function pause() {
  player.stopAt = null;
  video.pause();
}

/** Show another render, at the same frame and speed. */
export function load(sha256) {
  const [frame, playing, speed] = [position(), !video.paused, video.playbackRate];
  if (video.readyState > 1 && video.offsetParent) {
    canvas.getContext("2d").drawImage(video, 0, 0, facts.width, facts.height);
    player.held = true;
  }
  player.sha256 = sha256;
  video.src = `${base}/video/${sha256}`;
  video.playbackRate = video.defaultPlaybackRate = speed;
  player.wanted = frame;
  video.currentTime = (frame + 0.5) / FPS;
  if (playing) play(player.stopAt);
}

/** Picture pixels per screen pixel, and where a pointer is in the picture. */
export function locate(event) {
  const box = canvas.getBoundingClientRect();
  const scale = Math.max(facts.width / box.width, facts.height / box.height);
  const along = (offset, size) => Math.max(0, Math.min(Math.round(size / 2 + offset * scale), size));
  return {
    scale,
    x: event && along(event.clientX - box.x - box.width / 2, facts.width),
    y: event && along(event.clientY - box.y - box.height / 2, facts.height),
  };
}

/** Magnify a still picture. Playing shows all of it again. */
export function zoomBy(factor) {
  zoom = Math.max(1, Math.min(zoom * factor, LARGEST_ZOOM));
  if (zoom > 1) pause();
  $("screen").style.setProperty("--zoom", zoom);
}
export const ZOOM_KEYS = { "+": () => zoomBy(2), "=": () => zoomBy(2), "-": () => zoomBy(0.5) };

/** The point of the picture that stays in place when it is magnified. */
export function zoomAbout(x, y) {
  const scale = locate().scale * zoom;
  const along = (at, size) => `calc(50% + ${(at - size / 2) / scale}px)`;
  $("screen").style.setProperty("--about", `${along(x, facts.width)} ${along(y, facts.height)}`);
}

$("screen").addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomBy(2 ** (-event.deltaY / 200));
  player.onFrame();
});
$("screen").addEventListener("pointermove", (event) => {
  const { x, y } = $("screen").getBoundingClientRect();
  if (!event.buttons) $("screen").style.setProperty("--about", `${event.clientX - x}px ${event.clientY - y}px`);
});
