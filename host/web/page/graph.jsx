// A team's dependencies. Each work stands to the right of all that it needs.
import { Badge, Empty, Link } from "./parts.jsx";
import { stateOf } from "./team.jsx";
import { count } from "./words.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [190, 52, 250, 66];

function placesOf(works) {
  const byId = new Map(works.map((work) => [work.workId, work]));
  const [places, filled] = [new Map(), []];
  function place(id) {
    if (!places.has(id)) {
      const needs = byId
        .get(id)
        .dependencies.filter((each) => byId.has(each.workId))
        .map((each) => place(each.workId));
      const column = Math.max(-1, ...needs.map((each) => each.column)) + 1;
      const row = Math.max(
        filled[column] ?? 0,
        needs.length ? Math.min(...needs.map((each) => each.row)) : 0,
      );
      filled[column] = row + 1;
      places.set(id, { column, row, x: column * ACROSS, y: row * DOWN });
    }
    return places.get(id);
  }
  // By id, so that a work keeps its place when its state changes.
  [...byId.keys()].sort().forEach(place);
  return { places, width: filled.length * ACROSS - ACROSS + WIDTH, height: Math.max(...filled) * DOWN };
}

export function Graph({ id, works }) {
  const needed = new Set(works.flatMap((work) => work.dependencies.map((each) => each.workId)));
  const linked = works.filter((work) => work.dependencies.length || needed.has(work.workId));
  if (!linked.length) return <Empty>No work depends on another.</Empty>;
  const { places, width, height } = placesOf(linked);
  const edges = linked.flatMap((work) =>
    work.dependencies
      .filter((each) => places.has(each.workId))
      .map((each) => {
        const [from, to] = [places.get(each.workId), places.get(work.workId)];
        const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
        return (
          <>
            <path class={each.requires} d={`M${x1} ${y1}C${x1 + 35} ${y1} ${x2 - 35} ${y2} ${x2} ${y2}`} />
            <path d={`M${x2 - 6} ${y2 - 4}l6 4l-6 4`} />
          </>
        );
      }),
  );
  return (
    <>
      <p class="dim">
        A solid line needs an accepted result; a dashed one, only a produced interface.
        {linked.length < works.length &&
          ` Not drawn: ${count(works.length - linked.length, "independent work")}.`}
      </p>
      <div class="graph">
        <svg width={width} height={height} aria-hidden="true">
          {edges}
        </svg>
        {linked.map((work) => {
          const { x, y } = places.get(work.workId);
          const needs = work.dependencies.map((each) => each.workId).join(", ");
          return (
            <Link
              key={work.workId}
              class="card"
              to={["work", id, work.workId]}
              title={needs && `Needs ${needs}`}
              style={{ left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` }}
            >
              <b>{work.workId}</b>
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
