// Light or dark: the system's choice, until the user makes the other.

const KEY = "tilewalk.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

const systemTheme = () => (system.matches ? "dark" : "light");

function apply() {
  root.dataset.theme = localStorage.getItem(KEY) ?? systemTheme();
  window.dispatchEvent(new Event("themechange"));
}

export function startTheme(button) {
  system.addEventListener("change", apply);
  button.addEventListener("click", () => {
    const other = root.dataset.theme === "dark" ? "light" : "dark";
    if (other === systemTheme()) localStorage.removeItem(KEY);
    else localStorage.setItem(KEY, other);
    apply();
  });
  apply();
}

/** A colour of the style sheet as `rgb()` or `rgba()`, which is what Plotly can read. */
export function colour(name, opacity = 1) {
  const probe = document.getElementById("colour-probe");
  probe.style.color = `var(--${name})`;
  const channels = getComputedStyle(probe)
    .color.match(/[\d.]+/g)
    .slice(0, 3);
  return `rgba(${channels}, ${opacity})`;
}
