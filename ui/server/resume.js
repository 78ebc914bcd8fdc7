// Runs before Streamlit's frontend, and adds this tab's token to its WebSocket handshake. See resume.py.
(() => {
  const STATUS_URL = "$status_url";
  const STATUS_INTERVAL_MS = 2000;
  const TOKEN_KEY = `bsscore-token:${STATUS_URL}`;
  const OPEN_KEY = `bsscore-open:${STATUS_URL}`;
  const createToken = () =>
    Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

  let storage = {};
  try {
    storage = sessionStorage;
  } catch {
    // The browser blocks storage, so the token lasts until the page is unloaded.
  }
  let previousToken = storage[TOKEN_KEY] ?? "";
  // OPEN_KEY is still set in a duplicate of an open tab, and after a crash.
  const token = previousToken && !storage[OPEN_KEY] ? previousToken : createToken();
  addEventListener("pageshow", () => (storage[OPEN_KEY] = "1"));
  addEventListener("pagehide", () => delete storage[OPEN_KEY]);

  // Streamlit reconnects without a rerun, so the page would look intact after its workspace is gone.
  let statusTimer;
  async function checkWorkspace() {
    const response = await fetch(STATUS_URL, { headers: { "X-Bsscore-Token": token } }).catch(() => null);
    if ([401, 403, 404].includes(response?.status)) location.reload();
    else if (!response?.ok) scheduleCheck();
  }
  function scheduleCheck() {
    clearTimeout(statusTimer);
    statusTimer = setTimeout(checkWorkspace, STATUS_INTERVAL_MS);
  }

  window.WebSocket = class extends WebSocket {
    constructor(url, [protocol, xsrfToken, sessionId] = []) {
      super(url, [protocol, xsrfToken, [token, previousToken, sessionId ? "reconnect" : "load"].join(".")]);
      this.addEventListener("open", () => {
        storage[TOKEN_KEY] = previousToken = token;
        this.addEventListener("close", scheduleCheck);
      });
    }
  };
})();
