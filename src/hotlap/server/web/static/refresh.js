// Keeps a page current: fetches it again, and changes only what differs, so that focus,
// selection, scrolling and open folds survive. What is marked data-kept is left alone.

const main = document.querySelector("main");

while (main.dataset.refresh) {
  await new Promise((wake) => setTimeout(wake, 1000 * main.dataset.refresh));
  if (!document.hidden) document.getElementById("offline").hidden = await refresh();
}

async function refresh() {
  try {
    const response = await fetch(location.href, { headers: { "Hotlap-Refresh": "1" } });
    if (response.status === 401 || response.status === 404) location.reload();
    if (!response.ok) return false;
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    document.title = fresh.title;
    main.dispatchEvent(new Event("refreshing"));
    update(main, fresh.querySelector("main"));
    main.dispatchEvent(new Event("refreshed"));
    return true;
  } catch {
    return false;
  }
}

function update(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
  } else if (!node.hasAttribute("data-kept") && !node.isEqualNode(fresh)) {
    updateAttributes(node, fresh);
    updateChildren(node, fresh);
  }
}

function updateAttributes(node, fresh) {
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
}

function updateChildren(parent, fresh) {
  const wanted = [...fresh.childNodes];
  const old = Map.groupBy(parent.childNodes, keyOf);
  const matches = wanted.map((child) => old.get(keyOf(child))?.shift());
  for (const unmatched of [...old.values()].flat()) unmatched.remove();
  let next = parent.firstChild;
  wanted.forEach((child, index) => {
    const match = matches[index];
    // Moving an element takes its focus away, so the text between elements gives way.
    while (match instanceof Element && next instanceof Text) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (match === next) next = next.nextSibling;
    else parent.insertBefore(match ?? child, next);
    if (match) update(match, child);
  });
}

function keyOf(node) {
  return `${node.nodeName}#${node.id ?? ""}`;
}
