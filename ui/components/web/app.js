// On a phone, Streamlit leaves its menu open over the page that was just chosen.
window.bsscoreMenuListener ??= (event) => {
  if (innerWidth < 768 && event.target.closest('[data-testid="stSidebarNavLink"]'))
    setTimeout(() =>
      document.querySelector('[data-testid="stSidebar"][data-collapsed="false"] [data-testid="stSidebarCollapseButton"] button')?.click(),
    );
};
document.addEventListener("click", window.bsscoreMenuListener, true);
