// The queue and the list of audits: their keys, and decisions that a closed page left unsaved.

import { alarm, element, outboxKey } from "./portal.js";

const prefix = outboxKey("");
const left = Object.keys(localStorage).find((key) => key.startsWith(prefix));
if (left) {
  const discard = () => confirm("Those decisions will be lost. Go on?") && (localStorage.removeItem(left), location.reload());
  alarm("Not saved: this browser still holds decisions about a recording.",
    element("a", { className: "button", href: left.slice(prefix.length) }, "Open it and send them"),
    element("button", { onclick: discard }, "Discard them"));
}

document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = [...document.querySelectorAll("[data-row]")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const keyed = [...document.querySelectorAll("[data-key]")];
  const target = step
    ? rows[rows.indexOf(document.activeElement) + step]
    : keyed.find((one) => one.dataset.key === event.key.toLowerCase());
  if (!target) return;
  event.preventDefault();
  target.focus();
  if (!step) target.click();
});
