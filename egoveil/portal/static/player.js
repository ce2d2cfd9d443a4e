// The masked video, by frame. The frame number is always that of the picture on screen.

import { $, FPS, base, facts } from "./recording.js";

// A slow machine drops frames at 8x. A longer gap than this has not been watched.
const LONGEST_GAP = FPS;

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
};
let previous = null;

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
  if (!document.hidden && video.offsetParent) player.onPlayed(follows ? previous : frame, frame + 1);
  previous = frame;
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
