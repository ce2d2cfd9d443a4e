const dialog = document.getElementById("link");

document.addEventListener("done", (event) => {
  if (!event.detail?.path) return;
  event.preventDefault();
  dialog.querySelector("h2").textContent = `The link for ${event.detail.name}`;
  dialog.querySelector("input").value = location.origin + event.detail.path;
  dialog.showModal();
  dialog.querySelector("input").select();
});
dialog.addEventListener("close", () => location.reload());
