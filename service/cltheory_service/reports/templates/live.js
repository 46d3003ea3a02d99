// Keeps the element with data-live fresh from that address. Once it has lost the attribute, its
// sweep has ended, and the whole page is loaded again for the final results.
const PAUSE_MS = 2000;

async function refresh() {
  const old = document.querySelector("[data-live]");
  if (!old) return;
  const offline = document.getElementById("offline");
  try {
    if (!document.hidden) {
      const response = await fetch(old.dataset.live, { cache: "no-store" });
      if (response.status === 401 || response.status === 404) return location.reload();
      if (!response.ok) throw new Error(response.statusText);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = page.getElementById(old.id);
      if (!fresh.dataset.live) return location.reload();
      if (!fresh.isEqualNode(old)) old.replaceWith(fresh);
      offline.hidden = true;
    }
  } catch {
    offline.hidden = false;
  }
  setTimeout(refresh, PAUSE_MS);
}

setTimeout(refresh, PAUSE_MS);
