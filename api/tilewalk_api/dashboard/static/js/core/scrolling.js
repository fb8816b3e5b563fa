// Back and Forward return to where the page was. The browser would try before it has its content.

const positions = new Map();
let entry;

history.scrollRestoration = "manual";

/** Call it before a page is replaced. It returns the function that scrolls the new one. */
export function leaveScroll() {
  positions.set(entry, scrollY);
  entry = history.state ?? Math.random();
  history.replaceState(entry, "");
  const top = positions.get(entry) ?? 0;
  return (signal) => {
    const observer = new ResizeObserver(() => {
      scrollTo(0, top);
      if (scrollY >= top - 1) stop();
    });
    const stop = () => observer.disconnect();
    observer.observe(document.querySelector("main"));
    signal.addEventListener("abort", stop);
    for (const type of ["wheel", "pointerdown", "keydown"])
      addEventListener(type, stop, { signal });
  };
}
