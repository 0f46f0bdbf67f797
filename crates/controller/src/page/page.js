// Replaces the figures in place, so that the scroll position and a half-typed search survive.
async function refresh() {
  const lost = document.getElementById("lost");
  if (!document.hidden) {
    try {
      const reply = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
      const fresh = (await reply.text()).match(/<main>(.*)<\/main>/s);
      if (!fresh) throw new Error(`status ${reply.status}`);
      // Someone may be copying an error.
      if (getSelection().isCollapsed) document.querySelector("main").innerHTML = fresh[1];
      lost.hidden = true;
    } catch {
      lost.hidden = false;
    }
  }
  setTimeout(refresh, 5000);
}
setTimeout(refresh, 5000);
