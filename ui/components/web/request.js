// The client of ui/server/downloads.py.

const DOWNLOAD_ERROR = "The download failed. Check the connection, and try again.";

/** Generate a file and start its download. Rejects with a message for the user. name, request: optional. */
async function requestDownload({ baseUrl, token }, name, request) {
  const query = name ? `?${new URLSearchParams({ name })}` : "";
  let response, text;
  try {
    response = await fetch(`${baseUrl}/${token}${query}`, { method: "POST", body: JSON.stringify(request) });
    text = await response.text();
  } catch {
    throw new Error(DOWNLOAD_ERROR);
  }
  if (!response.ok) throw new Error(response.status === 422 ? text : DOWNLOAD_ERROR);
  createElement("a", { href: `${baseUrl}/files/${text}`, download: true }).click();
}
