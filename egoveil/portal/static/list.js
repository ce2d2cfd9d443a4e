// Keys for the queue and the list of audits.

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
