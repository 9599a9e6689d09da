// The pieces that every view is made of. Text from the server is only ever a child or an attribute.
import { useRef, useState } from "preact/hooks";
import { toPageTop, useKept, usePane } from "./layout.js";
import { WhileStatus } from "./notices.jsx";
import { at, useAct, useRead } from "./server.js";
import { Download, shortPath } from "./text.jsx";
import { labelOf, number, toneOf } from "./words.js";

export function Link({ to, ...rest }) {
  return <a href={usePane().href(to)} {...rest} />;
}

export const Badge = ({ state }) => <span class={`badge ${toneOf(state)}`}>{labelOf(state)}</span>;

export const Empty = ({ children }) => <p class="empty">{children}</p>;

export const Notice = ({ tone = "wary", children }) => <div class={`notice ${tone}`}>{children}</div>;

export const Problem = ({ error }) =>
  error && (
    <div class="notice bad" role="alert">
      {error.message}
    </div>
  );

/** Shows what was read, or why there is nothing. A lost connection has its own banner. */
export function Loaded({ read, children }) {
  const gone = read.error?.code.startsWith("UNKNOWN_");
  if (read.data && !gone)
    return (
      <>
        {read.error?.code !== "UNREACHABLE" && <Problem error={read.error} />}
        {children(read.data)}
      </>
    );
  if (!read.error) return <Empty>Loading…</Empty>;
  return (
    <div class="dead-end">
      <Problem error={read.error} />
      {gone && <Link to={["overview"]}>Back to the overview</Link>}
    </div>
  );
}

export const Section = ({ title, aside, children }) => (
  <section class="section">
    <header>
      <h3>{title}</h3>
      {aside && <span class="dim">{aside}</span>}
    </header>
    {children}
  </section>
);

export const Facts = ({ facts }) => (
  <dl class="facts">
    {Object.entries(facts).map(
      ([name, value]) =>
        value != null && (
          <div key={name}>
            <dt>{name}</dt>
            <dd class={value === "unknown" ? "dim" : ""}>{value}</dd>
          </div>
        ),
    )}
  </dl>
);

export const Figure = ({ children }) => (
  <td class={children === "unknown" ? "figure dim" : "figure"}>{children}</td>
);

/** A heading that ends in # stands over figures. If `wide`, a phone shows each cell under its heading. */
export function Table({ heads, children, wide = heads.filter((head) => head.endsWith("#")).length > 2 }) {
  const names = heads.map((head) => head.replace("#", ""));
  function nameCells(body) {
    for (const cell of body?.querySelectorAll("td") ?? []) cell.dataset.head = names[cell.cellIndex];
  }
  return (
    <div class={wide ? "table stacks" : "table"}>
      <table>
        <thead>
          <tr>
            {heads.map((head, i) => (
              <th scope="col" class={head.endsWith("#") ? "figure" : ""}>
                {names[i]}
              </th>
            ))}
          </tr>
        </thead>
        <tbody ref={wide ? nameCells : null}>{children}</tbody>
      </table>
    </div>
  );
}

export const List = ({ items }) => (
  <ul class="plain">
    {items.map((item) => (
      <li>{item}</li>
    ))}
  </ul>
);

/** In a short pane, what a tab shows would be out of sight. */
function makeRoomBelow(tabs) {
  const view = tabs.closest(".view");
  if (view.getBoundingClientRect().bottom - tabs.getBoundingClientRect().bottom > 200) return;
  tabs.scrollIntoView({ block: "start" });
}

/** `tabs` holds [name, label, count]. */
export const Tabs = ({ base, tabs, current }) => (
  <nav class="tabs" aria-label="Views" onClick={(e) => makeRoomBelow(e.currentTarget)}>
    {tabs.map(([name, label, count]) => (
      <Link key={name} to={[...base, name]} aria-current={name === current ? "page" : undefined}>
        {label}
        {count > 0 && <span class="count">{number(count)}</span>}
      </Link>
    ))}
  </nav>
);

export const SearchBox = ({ label, hint, text, narrow }) => (
  <input
    type="search"
    aria-label={label}
    placeholder={hint}
    value={text ?? ""}
    onInput={(e) => narrow({ q: e.target.value })}
  />
);

export function Pager({ page: { page, pages, total }, go }) {
  if (pages < 2 && page < 2) return null;
  const step = (to, label, enabled) => (
    <button onClick={(e) => (toPageTop(e), go(to))} disabled={!enabled}>
      {label}
    </button>
  );
  return (
    <nav class="pager" aria-label="Pages">
      <span class="dim">
        Page {number(page)} of {number(pages)} · {number(total)} in all
      </span>
      {step(1, "First", page > 1)}
      {step(Math.min(page - 1, pages), "Previous", page > 1)}
      {step(page + 1, "Next", page < pages)}
      {step(pages, "Last", page !== pages)}
    </nav>
  );
}

/** Reads a route that gives pages. */
export function Paged({ parts, parameters, empty, children }) {
  const [page, setPage] = useKept(`page of ${at(parts, parameters)}`, 1);
  return (
    <Loaded read={useRead(at(parts, { ...parameters, page }))}>
      {(found) => (
        <>
          {found.total ? children(found.items) : <Empty>{empty}</Empty>}
          <Pager page={found} go={setPage} />
        </>
      )}
    </Loaded>
  );
}

export function Progress({ counts }) {
  const { total, completed, running, failed, cancelled, unverified = 0, batched = 0 } = counts;
  const share = (value) => ({ width: `${total ? (100 * value) / total : 0}%` });
  return (
    <span class="progress">
      <span class="track" aria-hidden="true">
        <span class="good" style={share(completed - unverified)} />
        <span class="wary" style={share(unverified)} />
        <span class="bad" style={share(failed)} />
        <span class="calm" style={share(cancelled)} />
        <span class="busy" style={share(running)} />
      </span>
      <span>
        {number(completed)}/{number(total)}
        {failed > 0 && <span class="failures"> · {number(failed)} failed</span>}
        {batched > 0 && ` · ${number(batched)} in batches`}
        {unverified > 0 && ` · ${number(unverified)} unverified`}
      </span>
    </span>
  );
}

export const Code = ({ children }) => (
  <pre class="code" tabindex="0">
    {children}
  </pre>
);

/** Text of any length, a part at a time. */
export function LongText({ parts, absent, live = false, numbered = false }) {
  const [offset, setOffset] = useState(0);
  return (
    <Loaded read={useRead(at(parts, { offset }), live)}>
      {(part) =>
        part.present === false ? (
          <Empty>{absent}</Empty>
        ) : (
          <>
            <Code>{numbered && !offset ? withLines(part.text) : part.text}</Code>
            <More part={part} offset={offset} go={setOffset}>
              <Download parts={parts} />
            </More>
          </>
        )
      }
    </Loaded>
  );
}

const withLines = (text) => text.split(/(?<=\n)/).map((line) => <span class="line">{line}</span>);

export const More = ({ part, offset, go, children }) =>
  (offset > 0 || part.next !== null) && (
    <nav class="pager" aria-label="Parts">
      <span class="dim">
        Characters {number(offset + 1)} to {number(part.next ?? part.size)} of {number(part.size)}
      </span>
      <button onClick={(e) => (toPageTop(e), go(0))} disabled={!offset}>
        First
      </button>
      <button onClick={(e) => (toPageTop(e), go(part.next))} disabled={part.next === null}>
        Next
      </button>
      {children}
    </nav>
  );

/** With `sure`, it asks that question first, and takes the focus back if the answer is no. */
export function Button({ onClick, sure, children, ...rest }) {
  const [asking, setAsking] = useState(null);
  if (!asking)
    return (
      <button
        class={sure ? "danger" : ""}
        ref={asking === false ? focusOnce : null}
        onClick={sure ? () => setAsking(true) : onClick}
        {...rest}
      >
        {children}
      </button>
    );
  return (
    <span
      class="sure"
      role="group"
      aria-label={sure}
      onKeyDown={(e) => e.key === "Escape" && setAsking(false)}
    >
      {sure}
      <button class="danger solid" onClick={() => (setAsking(null), onClick())}>
        {children}
      </button>
      <button ref={focusOnce} onClick={() => setAsking(false)}>
        Keep it
      </button>
    </span>
  );
}

const focusOnce = (element) => element?.focus();

/** `trail` holds the [route, label] of each view above this one. */
export const Heading = ({ trail = [], title, state, rehearsal, children }) => (
  <header class="heading">
    <div>
      <nav class="trail" aria-label="Breadcrumb">
        {[[["overview"], "Overview"], ...trail].map(([to, label]) => (
          <Link to={to}>{label}</Link>
        ))}
      </nav>
      <h2>
        <span class="name">{title}</span> {state && <Badge state={state} />}{" "}
        {rehearsal && <Badge state="rehearsal" />}
      </h2>
    </div>
    <div class="controls">{children}</div>
  </header>
);

/** A pane's content scrolls above its message box. */
export const View = ({ box, children }) => (
  <>
    <div class="view" tabindex="-1">
      {children}
    </div>
    {box}
  </>
);

/** `to` holds [value, label] for each who can be written to. `post` gives [path, body] for a message. */
export function MessageBox({ to, post, nobody }) {
  const [text, setText] = useKept("message", "");
  const [chosen, choose] = useKept("addressee", null);
  const [sent, setSent] = useState(null);
  const field = useRef();
  const { act, busy, error } = useAct({ once: true });
  // Once a message is begun, its addressee never changes by itself.
  const target = text || to.some(([value]) => value === chosen) ? chosen : to[0]?.[0];
  const label = to.find(([value]) => value === target)?.[1];
  async function submit(event) {
    event.preventDefault();
    if (!text.trim() || !label || busy) return;
    field.current.focus();
    const answer = await act(...post(target, text));
    if (!answer) return;
    // What was typed meanwhile is the next message.
    setText((now) => (now.startsWith(text) ? now.slice(text.length) : now));
    setSent({ label, warnings: answer.warnings, heldBy: answer.heldBy });
  }
  return (
    <form class="box" onSubmit={submit}>
      {sent?.warnings?.length > 0 && (
        <WhileStatus {...sent.heldBy}>
          <Notice>{sent.warnings.join(" ")}</Notice>
        </WhileStatus>
      )}
      <Problem error={error} />
      {(to.length > 1 || (!label && to.length > 0)) && (
        <select aria-label="To" value={label ? target : ""} onChange={(e) => choose(e.target.value)}>
          {!label && <option value="">(ended)</option>}
          {to.map(([value, name]) => (
            <option key={value} value={value} title={name}>
              {shortPath(name)}
            </option>
          ))}
        </select>
      )}
      <textarea
        ref={field}
        rows="1"
        aria-label="Message"
        placeholder={label ? `Message ${shortPath(label)}` : nobody}
        disabled={!label && !text}
        value={text}
        onInput={(e) => (setText(e.target.value), choose(target), setSent(null))}
        onKeyDown={(e) => e.key === "Enter" && !e.shiftKey && !e.isComposing && submit(e)}
      />
      <span class="dim" role="status">
        {sent && `Sent to ${sent.label}`}
      </span>
      <button class="primary" disabled={!label || busy || !text.trim()}>
        Send
      </button>
    </form>
  );
}
