// Reaching the server from a page, with failures in words for someone who has a browser and no API client.
async function reach(url, options) {
  const headers = { Accept: "application/json", "X-Evalbook-Page": "1", ...options?.headers };
  const response = await fetch(url, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached. Check your connection, and try again.");
  });
  if (response.status === 401 || response.redirected) throw new Error("You are signed out. Reload the page to sign in again.");
  if (response.status === 403 && (await response.clone().json().catch(() => ({}))).code === "csrf") {
    throw new Error("This page is from before you last signed in. Reload it, and try again.");
  }
  return response;
}

function sendJson(method, url, body) {
  return callApi(url, { method, body: JSON.stringify(body), headers: { "Content-Type": "application/json", ...csrfHeaders() } });
}

async function sendFile(url, file, headers = {}) {
  // A browser reports a file that was edited since it was chosen as a failure of the network.
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error(`${file.name} has changed since you chose it. Choose it again.`);
  });
  return callApi(url, { method: "POST", body: file, headers: { "Content-Type": "application/octet-stream", ...csrfHeaders(), ...headers } });
}

function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

// The server names options as a program passes them. On a page they are fields.
function inPageWords(message, form) {
  const field = (name) => form.querySelector(`[name="${name}"]`)?.closest("label")?.firstChild.textContent;
  const labelled = message.replace(/(?:Parameter|Field) '(\w+)[\d.]*':/g, (whole, name) => `${field(name) ?? name[0].toUpperCase() + name.slice(1)}:`);
  return labelled.replace(/(the option )?`(\w+)(?:=(\w+))?`/g, (whole, option, name, value) => {
    if (!field(name)) return whole;
    if (!option && !value) return `“${name}”`;
    const choice = form.querySelector(`[name="${name}"] option[value="${value}"]`)?.textContent ?? value;
    return `“${field(name)}”${value ? ` set to “${choice}”` : ""}`;
  });
}

async function signOut(url) {
  try {
    await callApi(url, { method: "POST" });
    location.reload();
  } catch (error) {
    document.getElementById("still-in")?.remove();
    const message = element("p", `You are still signed in. ${error.message}`, "error");
    document.getElementById("main").prepend(Object.assign(message, { id: "still-in", role: "alert" }));
  }
}
