// An audit: the approved video itself, stopped at each frame of the sample.

import { api } from "./portal.js";
import { ZOOM_KEYS, load, player, seek, zoomBy } from "./player.js";
import { $, ask, base, clock, decide, facts, onKey, refresh, send, state, takeActiveSeconds } from "./recording.js";

let index = facts.left.length ? facts.sample.indexOf(facts.left[0]) : facts.sample.length;
const isShown = () => player.wanted === null && player.frame === facts.sample[index];
async function tell() {
  const active_s = takeActiveSeconds();
  if (active_s) await api("POST", `${base}/work`, { active_s }).catch(() => {});
}

async function finish(title, words) {
  await tell();
  $("finished").querySelector("h2").textContent = title;
  $("finished").querySelector("p").textContent = words;
  $("finished").showModal();
}

function show() {
  if (index === facts.sample.length) return finish("Audit done", `No leak in ${facts.sample.length} frames.`);
  zoomBy(0);
  seek(facts.sample[index]);
  label();
}

function label() {
  const at = `${index + 1} of ${facts.sample.length}, at ${clock(player.frame)}`;
  $("position").textContent = isShown() ? `Frame ${at}` : "Loading…";
}

let saving = false;
async function judge(kind) {
  if (saving || !isShown()) return;
  const note = kind === "leak" ? await ask("A leak in this frame?", "The approval becomes void.", "Send it back", { noteLabel: "What shows, and where?" }) : "";
  if (note === null) return;
  saving = true;
  const saved = await decide({ kind, note, frame: player.frame, video_sha256: player.sha256 });
  saving = false;
  if (saved === null) return;
  if (kind === "leak") return finish("Sent back", "Its approval is void, and the reviewers are shown this frame.");
  index += 1;
  show();
}

const KEYS = {
  ...ZOOM_KEYS,
  " ": () => judge("clean"),
  l: () => judge("leak"),
  ArrowLeft: () => index && !saving && ((index -= 1), show()),
};

await refresh();
player.onFrame = label;
player.frame = facts.sample[index] ?? 0;
load(state.render.video_sha256);
onKey((key, event) => Boolean(KEYS[key]) && (event.repeat || KEYS[key](), true));
send();
show();
setInterval(tell, 10000);
