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

const rights = document.getElementById("rights");
document.addEventListener("click", (event) => {
  if (!event.target.dataset.person) return;
  const [name, role, sites] = JSON.parse(event.target.dataset.person);
  const form = rights.querySelector("form");
  form.dataset.api = `/api/people/${name}`;
  form.querySelector("h2").textContent = `What ${name} may do`;
  form.querySelector(".problem").hidden = true;
  form.elements.role.value = role;
  form.elements.sites.value = sites?.join(", ") ?? "";
  form.elements.all_sites.checked = !sites;
  rights.showModal();
});
rights.querySelector("[type=button]").addEventListener("click", () => rights.close());
