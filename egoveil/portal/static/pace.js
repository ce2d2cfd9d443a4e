// Watching slows to 1x in the likely misses that have not been played, so that one pass does for both.

import { overlay } from "./overlay.js";
import { player, video } from "./player.js";
import { timeline } from "./timeline.js";
import { isSeen, seen } from "./work.js";

// Frames ahead, for each 1x of speed: a new speed takes a moment to reach the screen.
const BRAKING_FRAMES = 2;
let passing = { miss: null, shown: new Set() };

/** Call it for each frame that is shown, with the speed that the person chose. */
export function pace(speed) {
  const { frame } = player;
  const isNear = (one) => one.start - BRAKING_FRAMES * speed <= frame && frame < one.end;
  const [miss] = timeline.misses.filter((one) => isNear(one) && (one === passing.miss || !isSeen(one))).sort((a, b) => a.start - b.start);
  if (miss !== passing.miss) passing = { miss, shown: new Set() };
  overlay.doubts = miss?.where ?? [];
  const rate = miss ? Math.max(Math.floor((miss.start - frame) / (2 * BRAKING_FRAMES)), 1) : speed;
  if (rate !== video.playbackRate) video.playbackRate = rate;
  if (!miss || frame < miss.start || video.paused) return;
  if (2 * passing.shown.add(frame).size > miss.end - miss.start) seen.misses.add(miss.start);
}
