// A download button for the routes in ui/server/downloads.py.

const ICON_PATH = "M12 4v11m-5-5 5 5 5-5M5 16v3h14v-3";

class DownloadButton {
  constructor() {
    this.label = createElement("span");
    const icon = createSvgElement(
      "svg",
      { viewBox: "0 0 24 24", "aria-hidden": "true" },
      createSvgElement("path", { d: ICON_PATH }),
      createSvgElement("circle", { cx: 12, cy: 12, r: 8 }),
    );
    this.button = createElement("button", { type: "button", onclick: () => this.#startDownload() }, icon, this.label);
    this.error = createElement("p", { role: "alert", hidden: true });
    this.root = createElement("div", { class: "bss-download" }, this.button, this.error);
  }

  update(data) {
    this.data = data;
    this.label.textContent = data.label;
  }

  async #startDownload() {
    this.button.disabled = this.error.hidden = true;
    try {
      await requestDownload(this.data);
    } catch (error) {
      Object.assign(this.error, { textContent: error.message, hidden: false });
    }
    this.button.disabled = false;
  }
}

export default function ({ parentElement, data }) {
  const button = (parentElement.downloadButton ??= new DownloadButton());
  if (!button.root.isConnected) parentElement.append(button.root);
  button.update(data);
}
