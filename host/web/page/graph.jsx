// A team's dependencies. Each work stands to the right of all that it needs, and edges go around cards.
import { graphlib, layout } from "@dagrejs/dagre";
import { useMemo, useState } from "preact/hooks";
import { Badge, Empty, Link } from "./parts.jsx";
import { count, stateOf } from "./words.js";

const [WIDTH, HEIGHT] = [176, 52];

function laidOut(ids, needs) {
  const graph = new graphlib.Graph();
  graph.setGraph({ rankdir: "LR", nodesep: 16, edgesep: 12, ranksep: 72, marginx: 2, marginy: 8 });
  // By number, since the library keeps its nodes in plain objects and a work may be named `constructor`.
  const node = (id) => String(ids.indexOf(id));
  for (const id of ids) graph.setNode(node(id), { width: WIDTH, height: HEIGHT });
  for (const { from, to } of needs) graph.setEdge(node(from), node(to), {});
  layout(graph);
  const places = new Map(ids.map((id) => [id, graph.node(node(id))]));
  const columns = new Set([...places.values()].map(({ x }) => x));
  const edges = needs.map((need) => {
    const { points } = graph.edge(node(need.from), node(need.to));
    const lanes = points.slice(1, -1).filter(({ x }) => columns.has(x));
    return { ...need, stops: [places.get(need.from), ...lanes, places.get(need.to)] };
  });
  return { places, edges, width: graph.graph().width, height: graph.graph().height };
}

/** An edge crosses a column level, in the lane that the layout left free, and bends only between columns. */
function Edge({ edge: { stops, requires }, lit }) {
  const steps = stops.slice(1).map(({ x, y }, i) => {
    const [before, left] = [stops[i], x - WIDTH / 2];
    const right = before.x + WIDTH / 2;
    return `H${right}C${(right + left) / 2} ${before.y} ${(right + left) / 2} ${y} ${left} ${y}`;
  });
  const [first, last] = [stops[0], stops.at(-1)];
  return (
    <g class={lit ? "lit" : undefined}>
      <path class={requires} d={`M${first.x + WIDTH / 2} ${first.y}${steps.join("")}`} />
      <path d={`M${last.x - WIDTH / 2 - 6} ${last.y - 4}l6 4l-6 4`} />
    </g>
  );
}

export function Graph({ id, works }) {
  const [chosen, choose] = useState(null);
  const known = new Set(works.map((work) => work.workId));
  // By id, so that a work keeps its place when its state changes.
  const all = works
    .toSorted((a, b) => a.workId.localeCompare(b.workId))
    .flatMap((work) =>
      work.dependencies.map(({ workId, requires }) => ({ from: workId, to: work.workId, requires })),
    );
  const needs = all.filter(({ from }) => known.has(from));
  const ids = [...new Set(all.flatMap(({ from, to }) => [from, to]))].filter((each) => known.has(each));
  const { places, edges, width, height } = useMemo(
    () => (ids.length ? laidOut(ids, needs) : {}),
    [JSON.stringify([ids, needs])],
  );
  if (!ids.length) return <Empty>No work depends on another.</Empty>;
  const lit = edges.filter(({ from, to }) => from === chosen || to === chosen);
  return (
    <>
      <p class="dim">
        A solid line needs an accepted result; a dashed one, only a produced interface. Point at a card to see
        its lines.
        {ids.length < works.length && ` Not drawn: ${count(works.length - ids.length, "independent work")}.`}
        {needs.length < all.length &&
          ` Not drawn: ${count(all.length - needs.length, "line")} from works on other pages.`}
      </p>
      <div class="graph">
        <svg width={width} height={height} aria-hidden="true">
          {edges.map((edge) => (
            <Edge edge={edge} lit={lit.includes(edge)} />
          ))}
        </svg>
        {ids.map((workId) => {
          const work = works.find((each) => each.workId === workId);
          const { x, y } = places.get(workId);
          const needed = work.dependencies.map((each) => each.workId).join(", ");
          return (
            <Link
              key={workId}
              class={lit.some(({ from, to }) => from === workId || to === workId) ? "card lit" : "card"}
              to={["work", id, workId]}
              title={needed ? `${workId} needs ${needed}` : workId}
              style={{
                left: `${x - WIDTH / 2}px`,
                top: `${y - HEIGHT / 2}px`,
                width: `${WIDTH}px`,
                height: `${HEIGHT}px`,
              }}
              onPointerEnter={() => choose(workId)}
              onPointerLeave={() => choose(null)}
              onFocus={() => choose(workId)}
              onBlur={() => choose(null)}
            >
              <b>{workId}</b>
              <small class="dim">
                <Badge state={stateOf(work)} /> {work.owner}
              </small>
            </Link>
          );
        })}
      </div>
    </>
  );
}
