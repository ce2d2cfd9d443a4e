// Send a checked folder, by the same calls as `egoveil upload`. The portal says what it lacks.

import { csrf } from "./portal.js";

const PARALLEL = 4;
const TRIES = 3; // for bytes that arrive damaged
const PATIENCE_MS = 30 * 60 * 1000;
const SILENCE_MS = 120 * 1000;
const REMEMBERED_FROM_BYTES = 64 << 20;
const TRY_AGAIN = [0, 408, 429, 500, 502, 503, 504];
const GONE = 404, DAMAGED = 409, WITHDRAWN = 410;
const LOOPBACK = ["127.0.0.1", "localhost", "[::1]"];

const hex = (bytes) => [...new Uint8Array(bytes)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const sha256 = async (blob) => hex(await crypto.subtle.digest("SHA-256", await blob.arrayBuffer()));
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Not fetch, which cannot say how much has been sent. Status 0 is no answer. */
function request(method, url, body, headers = {}, onSent = () => {}) {
  return new Promise((resolve) => {
    const xhr = new XMLHttpRequest();
    let timer;
    const wait = () => { clearTimeout(timer); timer = setTimeout(() => xhr.abort(), SILENCE_MS); };
    xhr.open(method, url);
    xhr.responseType = "json";
    for (const header of Object.entries(headers)) xhr.setRequestHeader(...header);
    xhr.upload.onprogress = (event) => { wait(); onSent(event.loaded); };
    xhr.onloadend = () => { clearTimeout(timer); resolve(xhr); };
    wait();
    xhr.send(body);
  });
}

/** Gives a function that runs tasks, at most PARALLEL at a time. */
function turns() {
  let free = PARALLEL;
  const waiting = [];
  return async (task) => {
    if (free) free--;
    else await new Promise((resolve) => waiting.push(resolve));
    try {
      return await task();
    } finally {
      if (waiting.length) waiting.shift()();
      else free++;
    }
  };
}

async function readable(file, path, read) {
  try {
    return await read(file);
  } catch {
    throw new Error(`${path}: it has changed or cannot be read. Put the card back, and drop the folder again.`);
  }
}

export class Sender {
  hashedBytes = 0;
  sentBytes = 0;
  arrived = new Map(); // bytes, by path
  waiting = false;
  news = new Map(); // by upload id
  refused = new Map(); // by upload id or, before it has one, by path
  #batch = hex(crypto.getRandomValues(new Uint8Array(16)));
  #files = turns();
  #parts = turns();
  #failure = null;
  #bucketWorks = null;

  constructor(site) {
    this.site = site;
  }

  async call(method, path, body, { query = {}, onSent, path: file } = {}) {
    const url = `/api/uploads/${path}?${new URLSearchParams({ site: this.site, ...query })}`;
    const raw = body instanceof Blob;
    const headers = { "X-CSRF-Token": csrf, "Content-Type": raw ? "application/octet-stream" : "application/json" };
    for (let cutAt, pauseMs = 500; ; pauseMs = Math.min(2 * pauseMs, 15000)) {
      if (this.#failure) throw this.#failure;
      const { status, response } = await request(method, url, raw ? body : JSON.stringify(body), headers, onSent);
      this.waiting = TRY_AGAIN.includes(status);
      if (status >= 200 && status < 300) return response;
      cutAt ??= Date.now();
      if (!this.waiting || Date.now() - cutAt > PATIENCE_MS) {
        const words = response?.error ?? `The server ${status ? `answered ${status}` : "does not answer"}.`;
        throw Object.assign(new Error(words), { status });
      }
      // The browser reports a file that it cannot read in the same way as a cut.
      if (raw) await readable(body, file, (part) => part.slice(0, 1).arrayBuffer());
      await pause(pauseMs);
    }
  }

  async #digest({ file, path, part_bytes }) {
    // Two cards can agree in name, size and time, so the first bytes count too.
    const about = new Blob([JSON.stringify([path, file.size, file.lastModified]), file.slice(0, 1 << 20)]);
    const key = `digest-${await sha256(about)}`;
    const known = localStorage.getItem(key);
    if (known) return { digest: known, key };
    const hashes = [];
    for (let start = 0; start < file.size; start += part_bytes) {
      const part = file.slice(start, start + part_bytes);
      hashes.push(await sha256(part));
      this.hashedBytes += part.size;
    }
    const digest = await sha256(new Blob(hashes));
    try {
      if (file.size >= REMEMBERED_FROM_BYTES) localStorage.setItem(key, digest);
    } catch { /* with no room, resuming only takes longer */ }
    return { digest, key };
  }

  async #retrying(send) {
    for (let triesLeft = TRIES - 1; ; triesLeft--) {
      try {
        return await send();
      } catch (error) {
        if (error.status !== DAMAGED) throw error;
        if (!triesLeft) throw Object.assign(error, { status: 400 });
      }
    }
  }

  async #putInBucket(url, part, onSent) {
    if (!url || this.#bucketWorks === false) return false;
    const { protocol, hostname } = new URL(url);
    const fit = LOOPBACK.includes(hostname) ? LOOPBACK.includes(location.hostname) : protocol === "https:";
    const worked = fit && (await request("PUT", url, part, {}, onSent)).status === 200;
    this.#bucketWorks ||= worked;
    return worked;
  }

  async #sendPart({ file, path, part_bytes, address }, { index, url }, deadline) {
    if (this.#failure || (url && Date.now() > deadline)) return;
    const part = file.slice(index * part_bytes, (index + 1) * part_bytes);
    let counted = 0;
    const onSent = (loaded) => {
      this.arrived.set(path, this.arrived.get(path) + loaded - counted);
      this.sentBytes += Math.max(loaded - counted, 0);
      counted = loaded;
    };
    if (await this.#putInBucket(url, part, onSent)) return;
    const query = { sha256: await readable(part, path, sha256) };
    await this.#retrying(() => this.call("PUT", `parts/${address}/${index}`, part, { query, onSent, path }));
  }

  async #sendFile(one) {
    for (let answer; (answer = await this.call("POST", `files/${one.address}`)).state !== "whole"; ) {
      if (answer.state !== "sending") continue;
      this.arrived.set(one.path, one.file.size - answer.missing_bytes);
      const deadline = Date.now() + (answer.valid_s * 1000) / 2;
      await Promise.all(answer.parts.map((part) => this.#parts(() => this.#sendPart(one, part, deadline))));
    }
    this.arrived.set(one.path, one.file.size);
  }

  /** What was withdrawn does not hold the others up. Any other failure does. */
  #fail(id, error) {
    if (error.status === WITHDRAWN) this.refused.set(id, error.message);
    // Its other files then find it gone. If it went for another cause, the batch cannot close.
    else if (error.status !== GONE || !this.news.has(id)) this.#failure ??= error;
  }

  async #offer({ camera, facts, videos, companions }, files) {
    const all = [...videos, ...companions].map((one) => ({ ...one, file: files.get(one.path) }));
    for (const one of all) Object.assign(one, await readable(one, one.path, () => this.#digest(one)));
    const listed = all.map(({ path, file, digest }) => ({ path, size_bytes: file.size, digest }));
    const offer = { camera, facts, videos: listed.slice(0, videos.length), companions: listed.slice(videos.length) };
    const { id, news, whole } = await this.call("POST", `batches/${this.#batch}/recordings`, offer);
    const isCopy = this.news.has(id);
    if (!isCopy) this.news.set(id, news);
    return all.map(async (one, number) => {
      if (isCopy || whole[number]) return void this.arrived.set(one.path, one.file.size);
      try {
        await this.#files(() => this.#retrying(() => this.#sendFile({ ...one, address: `${id}/${number}` })));
      } catch (error) {
        if (error.status === 400) localStorage.removeItem(one.key);
        this.#fail(id, error);
      }
    });
  }

  /** `recordings` are as the portal's check gave them, and `files` maps their paths to Files. */
  async send(recordings, files) {
    const tasks = [];
    for (const recording of recordings) {
      if (this.#failure) break;
      await this.#offer(recording, files).then(
        (started) => tasks.push(...started),
        (error) => this.#fail(recording.videos[0].path, error),
      );
    }
    await Promise.all(tasks);
    if (this.#failure) throw this.#failure;
    for (const id of this.refused.keys()) this.news.delete(id);
    if (this.news.size) await this.call("POST", `batches/${this.#batch}`, { uploads: [...this.news.keys()] });
  }
}
