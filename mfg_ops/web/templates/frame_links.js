// Airflow's frame cannot open a tab or navigate the top window, so a link with a target does nothing in it.
// The frame has the origin of Airflow's page, which opens such a link on its behalf.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[target]");
  if (!link || !window.frameElement) return;
  event.preventDefault();
  const parentLink = window.parent.document.createElement("a");
  Object.assign(parentLink, { href: link.href, target: link.target, rel: "noreferrer" });
  parentLink.click();
});
