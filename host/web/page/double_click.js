// A double click is one act. After the first click another control may be under the pointer, or have the focus.
import "./double_click.css";

const HOLD_MS = 700;
const NEAR_PX = 24;
const CONTROL = "button, a, summary";
const REPEATABLE = ".pager button, .theme";

/** The click that was just let through, until the person has waited, moved away or typed. */
let last = null;
let timer;

function hold(click) {
  last = click;
  clearTimeout(timer);
  timer = setTimeout(release, HOLD_MS);
  document.body.setAttribute("aria-disabled", "true");
}

function release() {
  last = null;
  document.body.removeAttribute("aria-disabled");
}

function ignore(event) {
  event.preventDefault();
  event.stopPropagation();
}

function clicked(event) {
  const control = event.target.closest(CONTROL);
  if (!control) return;
  const acts = control.matches("button") && !control.matches(REPEATABLE);
  // `detail` counts clicks as the system does, also when the first was on a link.
  if (last || (acts && event.detail > 1)) ignore(event);
  else if (acts) hold(event);
}

function pointed({ clientX, clientY }) {
  if (last && Math.hypot(clientX - last.clientX, clientY - last.clientY) > NEAR_PX) release();
}

function pressed(event) {
  if (event.key !== "Enter" && event.key !== " ") release();
  else if (event.repeat && event.target.closest(`${CONTROL}, input`) && event.key === "Enter") ignore(event);
}

export function ignoreDoubleClicks() {
  addEventListener("click", clicked, true);
  addEventListener("pointermove", pointed, true);
  addEventListener("pointerdown", pointed, true);
  addEventListener("keydown", pressed, true);
  addEventListener("input", release, true);
}
